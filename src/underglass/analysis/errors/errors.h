/* Stacks by number, and errors that are counted in the target. The Python side is `Errors`, in errors.py.
 *
 * Link the meson dependency `error_tracking`. The first UG_LOCAL_SIZE bytes of each thread's storage are
 * ours. Any thread may call these. Those that take a Guest may wait for the controller, so hold no lock. */
#pragma once

#include "engine.h"
#include "errors_layouts.h"
#include "unwind_table.h"

#pragma GCC visibility push(hidden)

/* Give this the events in Errors.helper_events; ug_heap_handle does so for you. True for a client request
 * that it has served. At UG_EVENT_FORKING it takes its locks, so take yours before. */
bool ug_errors_handle(struct ug_guest *guest, const struct ug_event *event);

/* Stacks. Equal stacks have one id, which is never 0 and lasts as long as the process. */

/* That of the thread now. A stack that the thread has had lately costs a load for each frame. */
uint32_t ug_stack_id(struct ug_guest *guest);

/* The same at the first instruction of a function, which then needs no unwind information. */
uint32_t ug_entry_stack_id(struct ug_guest *guest);

uint32_t ug_intern_stack(const uint64_t *frames, size_t count);

static inline struct ug_stored_stack *ug_stored_stack(uint32_t id)
{
    return (struct ug_stored_stack *)(UG_STACK_ZONE + 8ull * id);
}

static inline uint64_t *ug_stored_frames(uint32_t id)
{
    return (uint64_t *)(ug_stored_stack(id) + 1);
}

/* Errors */

/* Counts an error at the thread's pc, unless the program has turned errors off. The first of its sort goes to
 * the function that Errors.kinds has for its kind. */
void ug_report(struct ug_guest *guest, const struct ug_error *error);

/* Threads and their stacks */

struct ug_shared_local {
    uint64_t stack_top; /* the stack pointer that the thread started with */
    uint64_t muted;     /* how often it has disabled errors */
    struct ug_stack_memo *memo;
    struct ug_heap_thread *heap;
};
_Static_assert(sizeof(struct ug_shared_local) <= UG_LOCAL_SIZE, "layout");

static inline struct ug_shared_local *ug_shared_local(struct ug_guest *guest)
{
    return ug_local(guest);
}

/* The stack from STACK_REGISTER that holds an address, or NULL. It searches them all. */
const struct ug_registered_stack *ug_registered_stack(uint64_t address);

/* Tables */

/* Adds zeroed bytes to the zone at `base`, which the caller has locked. The run ends if there are none. */
void *ug_extend_zone(struct ug_zone *zone, uint64_t base, size_t size);

static inline uint64_t ug_mix(uint64_t hash, uint64_t word)
{
    return ((hash << 23 | hash >> 41) ^ word) * 0x9e3779b97f4a7c15;
}

static inline void ug_set_lock(uint32_t *lock, bool locked)
{
    (locked ? ug_lock : ug_unlock)(lock);
}

#pragma GCC visibility pop
