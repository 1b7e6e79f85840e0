/* What snippets call. Any thread may call these, in a signal handler too. A negative result says why the
 * snippet must be abandoned. Frames are small, since a goroutine has only a few hundred bytes to spare. */
#include <asm/unistd.h>

#include "event.h"

/* The controller may set this while just one thread, of any process, can reach the snippets' state.
 * Counters and histograms then take no lock. */
uint64_t ug_snippet_alone;

/* The controller gives lanes to threads here, and notes the highest that it has ever given. */
uint64_t ug_snippet_lanes[1 << UG_LANE_TABLE_BITS];
uint64_t ug_snippet_last_lane;

int64_t ug_snippet_read(void *to, uint64_t from, uint64_t size)
{
    return ug_read_bytes(to, from, size) == size ? 0 : UG_BAD_ADDRESS;
}

/* A page that was writable once may be so no longer. Unless a fault would be recovered from, ask anew. */
int64_t ug_snippet_can_write(uint64_t address, uint64_t size, bool recovers)
{
    if (!recovers) {
        ug_process()->writable[address / UG_PAGE_SIZE % UG_PAGE_CACHE_SIZE] = 0;
        ug_process()->writable[(address + size - 1) / UG_PAGE_SIZE % UG_PAGE_CACHE_SIZE] = 0;
    }
    return ug_writable(address, size) ? 0 : UG_BAD_ADDRESS;
}

int64_t ug_snippet_thread_id(void)
{
    struct ug_thread *thread = ug_current_thread();
    return thread ? thread->tid : ug_syscall(__NR_gettid, 0, 0, 0, 0);
}

void ug_snippet_stop(uint64_t snapshot)
{
    ug_ask(UG_ASK_STOP, snapshot, 0);
}

int64_t ug_snippet_emit(uint64_t emitter, const struct ug_event_field *fields, uint64_t count)
{
    struct ug_thread *thread = ug_current_thread();
    if (!thread)
        return UG_NO_CONTROLLER;
    uint64_t most = sizeof(struct ug_record) + ug_largest_event(fields, count);
    if (most > thread->ring_size / 2)
        return UG_TOO_LARGE;
    struct ug_record *record = ug_reserve(thread, most);
    if (!record)
        return UG_NO_CONTROLLER;

    char *end = ug_write_event((uint64_t *)(record + 1), emitter, fields, count);
    if (!end)
        return UG_BAD_ADDRESS;
    record->kind = UG_EVENT_RECORD;
    record->time = ug_ordered_ticks();
    ug_commit(thread, record, end - (char *)record);
    return 0;
}

/* The threads that are inside a call made by a snippet. Every hook tests the count, and looks further
 * only if it is not zero. The controller finds a thread's hook by its call, which is on the stack. */
uint64_t ug_snippet_callers;
uint32_t ug_snippet_caller_ids[UG_MOST_CALLERS];
struct ug_foreign_call *ug_snippet_calls[UG_MOST_CALLERS];
static uint32_t callers_used;

int64_t ug_snippet_is_nested(void)
{
    uint32_t id = ug_snippet_thread_id();
    for (uint32_t index = __atomic_load_n(&callers_used, __ATOMIC_RELAXED); index--;)
        if (__atomic_load_n(&ug_snippet_caller_ids[index], __ATOMIC_RELAXED) == id)
            return 1;
    return 0;
}

static uint32_t *become_caller(struct ug_foreign_call *call)
{
    uint32_t id = ug_snippet_thread_id();
    for (uint32_t index = 0; index < UG_MOST_CALLERS; index++) {
        if (!__sync_bool_compare_and_swap(&ug_snippet_caller_ids[index], 0, id))
            continue;
        ug_snippet_calls[index] = call;
        for (uint32_t used; (used = __atomic_load_n(&callers_used, __ATOMIC_RELAXED)) <= index;)
            __sync_bool_compare_and_swap(&callers_used, used, index + 1);
        return &ug_snippet_caller_ids[index];
    }
    return NULL;
}

void ug_snippet_keep_vectors(struct ug_foreign_call *call, void (*body)(struct ug_foreign_call *));
void ug_snippet_enter(struct ug_foreign_call *call);

static void call_keeping_errno(struct ug_foreign_call *call)
{
    int none = 0, *error = call->errno_location ? ((int *(*)(void))call->errno_location)() : &none;
    int before = *error;
    ug_snippet_enter(call);
    *error = before;
}

int64_t ug_snippet_call(struct ug_foreign_call *call)
{
    if (!call->function)
        return UG_BAD_ADDRESS;
    uint32_t *caller = become_caller(call);
    if (!caller)
        return UG_TOO_MANY_CALLERS;
    __atomic_fetch_add(&ug_snippet_callers, 1, __ATOMIC_SEQ_CST);
    ug_snippet_keep_vectors(call, call_keeping_errno);
    __atomic_fetch_sub(&ug_snippet_callers, 1, __ATOMIC_SEQ_CST);
    ug_snippet_calls[caller - ug_snippet_caller_ids] = NULL;
    __atomic_store_n(caller, 0, __ATOMIC_RELEASE);
    return 0;
}

/* For the controller, which then puts the thread back as it was. */
void ug_snippet_call_once(struct ug_foreign_call *call)
{
    ug_ask(UG_ASK_RETURNED, ug_snippet_call(call), 0);
}

/* The library's handle, or minus the address of the reason, which only the same thread can ask for. */
int64_t ug_snippet_load(int64_t (*open)(const char *, int), int64_t (*reason)(void), const char *path,
                        int mode)
{
    int64_t handle = open(path, mode);
    return handle || !reason ? handle : -reason();
}
