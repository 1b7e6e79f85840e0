/* Checks of the concurrent table. It includes the table's source, to stop a resize half way. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "reader.h"
#include "table.c"

enum { THREADS = 32, KEYS = 20000, FULL = 2048 /* items that fill 4096 slots */ };

static struct ug_file file;
static struct ug_table table;
static pthread_barrier_t start;
static _Thread_local void *inserted;

static void insert_query(struct ug_task *task, const struct ug_request *request)
{
    uint64_t *item = ug_allocate(task, sizeof *item);
    *item = request->offset;
    inserted = ug_table_insert(task, &table, item);
}

static void run(ug_query *query, uint64_t key)
{
    struct ug_task task;
    if (!ug_run(&task, &file, query, &(struct ug_request){.offset = key}))
        abort();
    ug_finish(&task);
}

static int count_found(uint64_t keys)
{
    int found = 0;
    for (uint64_t key = 0; key < keys; key++)
        found += ug_table_find(&table, key) != NULL;
    return found;
}

static void start_query(struct ug_task *task, const struct ug_request *request)
{
    (void)request;
    start_resize(task, table.slots);
}

static void *insert_one(void *key)
{
    run(insert_query, (uintptr_t)key);
    return NULL;
}

/* The thread that starts a resize claims one chunk of each phase and stalls. Others must do the rest. */
static void helping(void)
{
    for (uint64_t key = 0; key < FULL; key++)
        run(insert_query, key);
    struct ug_slots *old = table.slots;
    run(start_query, 0);
    struct ug_slots *larger = old->larger;
    size_t my_clearing = larger->clearing.claimed++, my_copying = old->copying.claimed++;

    pthread_t helpers[3];
    for (uintptr_t i = 0; i < 3; i++)
        pthread_create(&helpers[i], NULL, insert_one, (void *)(FULL + i));
    while (larger->clearing.done < (larger->mask + 1) / CHUNK - 1)
        sched_yield();
    printf("others cleared %zu and copied %zu; %d found\n", larger->clearing.done, old->copying.done,
           count_found(FULL + 3));
    clear_chunk(larger, my_clearing);
    larger->clearing.done++;

    while (old->copying.done < (old->mask + 1) / CHUNK - 1)
        sched_yield();
    printf("others copied %zu; %d found\n", old->copying.done, count_found(FULL + 3));
    copy_chunk(old, my_copying);
    old->copying.done++;

    for (int i = 0; i < 3; i++)
        pthread_join(helpers[i], NULL);
    printf("%zu slots; %d found\n", table.slots->mask + 1, count_found(FULL + 3));
}

static void *insert_all(void *answers)
{
    pthread_barrier_wait(&start);
    for (uint64_t i = 0; i < KEYS; i++) {
        uint64_t key = (i + (uintptr_t)answers / 64 % 4 * (KEYS / 4)) % KEYS;
        run(insert_query, key);
        ((void **)answers)[key] = ug_table_find(&table, key) == inserted ? inserted : NULL;
    }
    return NULL;
}

/* All threads insert all keys, and must be given the same item for each. */
static void racing(void)
{
    static void *answers[THREADS][KEYS + 8];
    pthread_t threads[THREADS];
    pthread_barrier_init(&start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, insert_all, answers[i]);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    int wrong = 0;
    for (int i = 0; i < THREADS; i++) {
        for (uint64_t key = 0; key < KEYS; key++)
            wrong += answers[i][key] != ug_table_find(&table, key);
    }
    printf("%d found, %d wrong\n", count_found(KEYS + 100), wrong);
}

int main(int argc, char **argv)
{
    file.memory.limit = 1 << 30;
    if (argc > 1 && !strcmp(argv[1], "helping"))
        helping();
    else
        racing();
    ug_close(&file);
}
