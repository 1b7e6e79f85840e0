/* Small blocks, in sizes that are powers of two. Those given back serve again. */
#include "helgrind.h"

#define CHUNK (1 << 20)

uint32_t pool_lock;
static void *unused[20];
static char *next, *end;

static unsigned class_of(size_t size)
{
    return 64 - __builtin_clzll((size - 1) | 15);
}

void *take_block(size_t size)
{
    unsigned class = class_of(size);
    ug_lock(&pool_lock);
    void *block = unused[class];
    if (block) {
        unused[class] = *(void **)block;
    } else {
        if (end - next < 1 << class)
            end = (next = ug_allocate(CHUNK)) + CHUNK;
        block = next;
        next += 1 << class;
    }
    ug_unlock(&pool_lock);
    return memset(block, 0, size);
}

void give_block(void *block, size_t size)
{
    ug_lock(&pool_lock);
    *(void **)block = unused[class_of(size)];
    unused[class_of(size)] = block;
    ug_unlock(&pool_lock);
}
