#include <pthread.h>
#include <stdlib.h>

#include "arena.h"

/* With 0, each object has a block of its own, and a sanitizer sees where it ends. */
#ifndef UG_LARGEST_BLOCK
#define UG_LARGEST_BLOCK (1 << 20)
#endif

struct block {
    struct block *below;
    char bytes[];
};

struct ug_arena {
    uint64_t thread_id; /* a later thread that gets the same id takes the arena over */
    struct ug_arena *older;
    struct block *top;
    char *free;
    size_t left, spent, limit;
};

void ug_enter_arena(struct ug_task *task, struct ug_memory *memory)
{
    uint64_t thread_id = (uintptr_t)pthread_self();
    if ((task->arena = ug_table_find(&memory->by_thread, thread_id)))
        return;
    /* A cache line of its own, so that threads do not slow each other by allocating. */
    _Static_assert(sizeof(struct ug_arena) <= 64, "an arena fits a cache line");
    struct ug_arena *arena = task->arena = aligned_alloc(64, 64);
    if (!arena)
        ug_fail(task, NULL, 0, NULL);
    *arena = (struct ug_arena){.thread_id = thread_id, .limit = memory->limit};
    arena->older = atomic_exchange(&memory->newest, arena);
    ug_table_insert(task, &memory->by_thread, arena);
}

static char *add_block(struct ug_task *task, size_t size)
{
    struct ug_arena *arena = task->arena;
    struct block *block = size <= arena->limit - arena->spent ? malloc(sizeof *block + size) : NULL;
    if (!block)
        ug_fail(task, NULL, 0, NULL);
    arena->spent += size;
    block->below = arena->top;
    arena->top = block;
    return block->bytes;
}

void *ug_allocate(struct ug_task *task, size_t size)
{
    struct ug_arena *arena = task->arena;
    size = (size + 7) & ~(size_t)7;
    if (size >= arena->left) {
        size_t block_size = arena->spent + 4096;
        if (block_size > UG_LARGEST_BLOCK)
            block_size = UG_LARGEST_BLOCK;
        if (size >= block_size / 4)
            return add_block(task, size);
        arena->free = add_block(task, block_size);
        arena->left = block_size;
    }
    arena->left -= size;
    arena->free += size;
    return arena->free - size;
}

void ug_free_arenas(struct ug_memory *memory)
{
    for (struct ug_arena *arena = atomic_load(&memory->newest), *older; arena; arena = older) {
        for (struct block *block = arena->top, *below; block; block = below) {
            below = block->below;
            free(block);
        }
        older = arena->older;
        free(arena);
    }
}
