/* An allocator that never reuses memory: quick for a short run, and a poor choice for a long one. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <underglass.h>

#define ARENA_SIZE (1ull << 36)

static uint64_t arena, used;

/* The size is kept just before the block. */
static void *allocate(size_t alignment, size_t size)
{
    if (!arena) { /* the first call comes before there is a second thread */
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        int64_t start = ug_syscall6(SYS_mmap, 0, ARENA_SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
        if (start < 0)
            return NULL;
        arena = start;
    }
    if (size > ARENA_SIZE || alignment > ARENA_SIZE)
        return NULL;
    alignment = alignment < 16 ? 16 : alignment;
    uint64_t room = size + 2 * alignment, offset = __atomic_fetch_add(&used, room, __ATOMIC_RELAXED);
    if (offset + room > ARENA_SIZE)
        return NULL;
    size_t *block = (size_t *)((arena + offset + 2 * alignment - 1) & -alignment);
    block[-1] = size;
    return block;
}

UG_HOOK(void *, malloc, size_t size)
{
    return allocate(0, size);
}

UG_HOOK(void *, calloc, size_t count, size_t size)
{
    return __builtin_mul_overflow(count, size, &size) ? NULL : allocate(0, size);
}

UG_HOOK(void *, realloc, char *block, size_t size)
{
    char *moved = allocate(0, size);
    size_t old_size = block && moved ? ((size_t *)block)[-1] : 0;
    __builtin_memcpy(moved, block, old_size < size ? old_size : size);
    return moved;
}

UG_HOOK(void *, aligned_alloc, size_t alignment, size_t size)
{
    return allocate(alignment, size);
}

UG_HOOK(void *, memalign, size_t alignment, size_t size)
{
    return allocate(alignment, size);
}

UG_HOOK(int, posix_memalign, void **block, size_t alignment, size_t size)
{
    return (*block = allocate(alignment, size)) ? 0 : 12; /* ENOMEM */
}

UG_HOOK(size_t, malloc_usable_size, size_t *block)
{
    return block ? block[-1] : 0;
}

UG_HOOK(void, free, void *block)
{
    (void)block;
}
