/* stress IMAGE ROUNDS: 32 threads read a newly opened file at once, and must agree with one thread. */
#include <pthread.h>
#include <stdio.h>

#include "everything.h"

enum { THREADS = 32, ENTRIES = 100 };

static struct ug_file file;
static pthread_barrier_t start;

static void *read_all(void *tally)
{
    for (size_t i = 0; i < file.unit_count; i++)
        read_unit(tally, &file, file.extents[i].key, ENTRIES);
    return NULL;
}

static void *race(void *tally)
{
    pthread_barrier_wait(&start);
    return read_all(tally);
}

int main(int argc, char **argv)
{
    static uint8_t image[1 << 24];
    FILE *input = argc == 3 ? fopen(argv[1], "rb") : NULL;
    size_t size = input ? fread(image, 1, sizeof image, input) : 0;
    struct tally alone = {0};
    if (!open_image(&file, image, size))
        return 2;
    read_all(&alone);
    close_image(&file);

    int disagreements = 0;
    pthread_barrier_init(&start, NULL, THREADS);
    for (int round = atoi(argv[2]); round > 0; round--) {
        pthread_t threads[THREADS];
        struct tally tallies[THREADS] = {0};
        open_image(&file, image, size);
        for (int i = 0; i < THREADS; i++)
            pthread_create(&threads[i], NULL, race, &tallies[i]);
        for (int i = 0; i < THREADS; i++) {
            pthread_join(threads[i], NULL);
            disagreements += memcmp(&tallies[i], &alone, sizeof alone) != 0;
        }
        close_image(&file);
    }
    printf("%lu %lu %d\n", alone.answers, alone.faults, disagreements);
}
