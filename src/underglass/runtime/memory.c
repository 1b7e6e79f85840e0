/* Reading the program's memory without a fault. */
#include <asm/unistd.h>
#include <linux/errno.h>
#include <linux/futex.h>

#include "runtime.h"

/* The compiler may call these two. A preloaded library has libc's, which it may hook. */
#if !__STDC_HOSTED__
void *memcpy(void *to, const void *from, size_t size)
{
    ug_copy(to, from, size);
    return to;
}

void *memset(void *to, int byte, size_t size)
{
    for (volatile char *next = to; size--; next++)
        *next = byte;
    return to;
}
#endif

/* rt_sigprocmask reads its new mask before it rejects a bad `how`. */
static bool kernel_can_read(uint64_t page_end)
{
    return ug_syscall(__NR_rt_sigprocmask, -1, page_end - 7, 0, 8) == -EINVAL;
}

/* Adds zero to a word, atomically, and wakes nobody. */
static bool kernel_can_write(uint64_t page_end)
{
    uint32_t unused = 0;
    return ug_syscall6(__NR_futex, (uint64_t)&unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, page_end - 3,
                       FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0xfff)) >= 0;
}

/* How many of the bytes, from the start, lie in pages that pass the test. */
static inline uint64_t usable(uint64_t address, uint64_t size, uint64_t *cache, bool (*test)(uint64_t))
{
    uint64_t count = 0;
    while (count < size) {
        uint64_t page_end = (address + count) | (UG_PAGE_SIZE - 1);
        uint64_t *known = &cache[page_end / UG_PAGE_SIZE % UG_PAGE_CACHE_SIZE];
        if (ug_unlikely(*known != page_end || !ug_controlled())) {
            if (!test(page_end))
                return count;
            *known = page_end;
        }
        count = page_end - address + 1;
    }
    return size;
}

bool ug_readable(uint64_t address, uint64_t size)
{
    return usable(address, size, ug_process()->readable, kernel_can_read) == size;
}

bool ug_writable(uint64_t address, uint64_t size)
{
    return usable(address, size, ug_process()->writable, kernel_can_write) == size;
}

size_t ug_read_bytes(void *to, uint64_t from, size_t size)
{
    return ug_copy(to, (const void *)from, usable(from, size, ug_process()->readable, kernel_can_read));
}

size_t ug_read_string(void *to, uint64_t from, size_t size)
{
    size_t count = 0;
    while (count < size) {
        size_t part = UG_PAGE_SIZE - (from + count) % UG_PAGE_SIZE;
        part = usable(from + count, part < size - count ? part : size - count, ug_process()->readable,
                      kernel_can_read);
        part = ug_copy_string((char *)to + count, (const char *)from + count, part);
        count += part;
        if (!part || !((char *)to)[count - 1])
            break;
    }
    return count;
}

int32_t ug_errno(void)
{
    int32_t value = 0;
    int64_t offset = ug_process()->errno_offset;
    if (offset && ug_thread_pointer())
        ug_read_bytes(&value, ug_thread_pointer() + offset, sizeof value);
    return value;
}
