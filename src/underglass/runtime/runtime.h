/* The runtime, for freestanding code that runs in a target.
 *
 * It uses no libc, no thread-local storage and no vector register. Everything here may be called from any
 * thread. While a controller is attached, a signal that arrives in a hook waits until the hook returns,
 * so a thread's ring and scratch space have one user at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "runtime_layouts.h"
#include "x86.h"

void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);

#pragma GCC visibility push(hidden)

#define ug_likely(condition) __builtin_expect(!!(condition), 1)
#define ug_unlikely(condition) __builtin_expect(!!(condition), 0)

/* All images in a process use the state of the first: the controller stores the distance to it. */
extern struct ug_process ug_own_process;
extern int64_t ug_process_distance;

static inline struct ug_process *ug_process(void)
{
    return (struct ug_process *)((uintptr_t)&ug_own_process + ug_process_distance);
}

static inline bool ug_controlled(void)
{
    return __atomic_load_n(&ug_process()->threads, __ATOMIC_RELAXED);
}

/* Stops this thread until the controller has answered. Gives 0 where there is no controller. */
uint64_t ug_ask(uint64_t request, uint64_t first, uint64_t second);

/* Gives 0 for a key that is absent. */
static inline uint64_t ug_look_up(uint64_t map, uint64_t key, uint64_t tag)
{
    const struct ug_map *head = (const struct ug_map *)map;
    const volatile struct ug_map_entry *entries = (const void *)(head + 1);
    for (uint64_t index = (key + (tag << 4)) * UG_MAP_MULTIPLIER >> 24;; index++) {
        const volatile struct ug_map_entry *entry = &entries[index & head->mask];
        uint64_t found = entry->tag;
        if (ug_likely(found == tag && entry->key == key))
            return entry->value;
        if (!found)
            return 0;
    }
}

struct ug_thread *ug_find_thread(uint64_t threads, uint64_t known);

/* NULL where there is no controller, or in a child that it does not follow. */
static inline struct ug_thread *ug_current_thread(void)
{
    uint64_t threads = __atomic_load_n(&ug_process()->threads, __ATOMIC_RELAXED);
    if (ug_unlikely(!threads))
        return NULL;
    uint64_t known = ug_look_up(threads, ug_thread_pointer(), 1);
    return ug_likely(known > UG_THREAD_BY_ID) ? (struct ug_thread *)known : ug_find_thread(threads, known);
}

/* UG_THREAD_SCRATCH_SIZE bytes, zero when the thread starts. */
static inline void *ug_scratch(struct ug_thread *thread)
{
    return (char *)thread + UG_PAGE_SIZE;
}

/* An empty ring always has, so a writer cannot wait for ever on figures that the program has written over. */
static inline bool ug_has_room(struct ug_thread *thread, uint64_t size)
{
    uint64_t tail = __atomic_load_n(&thread->tail, __ATOMIC_SEQ_CST);
    thread->limit = tail + thread->ring_size;
    return thread->head + size <= thread->limit || thread->head == tail;
}

bool ug_wait_for_room(struct ug_thread *thread, uint64_t size);

/* Room for a record of at most `size` bytes. A full ring waits; NULL means that the controller has gone. */
static inline void *ug_reserve(struct ug_thread *thread, uint64_t size)
{
    if (ug_unlikely(thread->head + size > thread->limit) && !ug_wait_for_room(thread, size))
        return NULL;
    return (char *)ug_scratch(thread) + UG_THREAD_SCRATCH_SIZE + (thread->head & (thread->ring_size - 1));
}

/* Hands the reserved record to the controller. From here on it outlives any crash. */
static inline void ug_commit(struct ug_thread *thread, struct ug_record *record, uint32_t size)
{
    uint64_t end = thread->head + size, lap_end = (thread->head | (thread->ring_size - 1)) + 1;
    record->size = size;
    __atomic_store_n(&thread->head, end < lap_end ? end : lap_end, __ATOMIC_RELEASE);
}

/* These ask the kernel about a page. Under a controller a yes is remembered, and should the page go away,
 * the controller turns a fault in ug_copy or ug_copy_string into a short count. */
bool ug_readable(uint64_t address, uint64_t size);
bool ug_writable(uint64_t address, uint64_t size);

/* Each gives the number of bytes copied. ug_copy_string stops after a zero byte. */
size_t ug_copy(void *to, const void *from, size_t size);
size_t ug_copy_string(void *to, const void *from, size_t size);

/* Copy as much as can be read, from the start, and give the count. They never fault. */
size_t ug_read_bytes(void *to, uint64_t from, size_t size);
size_t ug_read_string(void *to, uint64_t from, size_t size);

/* The thread's errno, or 0 if it is unknown. */
int32_t ug_errno(void);

#pragma GCC visibility pop
