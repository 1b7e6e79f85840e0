// Overruns, reads before setting and reuses after release the pieces of an annotated pool.
#include <stdlib.h>
#include <valgrind/memcheck.h>

enum { ARENA = 1024, REDZONE = 8 };

static char *arena;
static size_t used;
static volatile int sink;

static char *pool_alloc(size_t size)
{
    char *piece = arena + used + REDZONE;
    used += size + 2 * REDZONE;
    VALGRIND_MEMPOOL_ALLOC(arena, piece, size);
    return piece;
}

int main(void)
{
    arena = calloc(1, ARENA);
    VALGRIND_MAKE_MEM_NOACCESS(arena, ARENA);
    VALGRIND_CREATE_MEMPOOL(arena, REDZONE, 0);

    char *first = pool_alloc(24);
    char *second = pool_alloc(24);
    first[23] = 1;
    first[24] = 1;      // expect: InvalidWrite
    if (second[0] == 0) // expect: UninitCondition
        sink++;
    VALGRIND_MEMPOOL_FREE(arena, first);
    sink = first[23]; // expect: InvalidRead

    VALGRIND_MEMPOOL_FREE(arena, second);
    VALGRIND_DESTROY_MEMPOOL(arena);
    free(arena);
    return 0;
}
