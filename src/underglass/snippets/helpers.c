/* What snippets call. Any thread may call these, in a signal handler too. A negative result says why the
 * snippet must be abandoned. Frames are small, since a goroutine has only a few hundred bytes to spare. */
#include <asm/unistd.h>
#include <linux/time.h>

#include "runtime.h"
#include "snippet_layouts.h"

#define CHUNK 64

/* The controller may set this while just one thread, of any process, can reach the snippets' state.
 * Counters and histograms then take no lock. */
uint64_t ug_snippet_alone;

/* The controller gives lanes to threads here, and notes the highest that it has ever given. */
uint64_t ug_snippet_lanes[1 << UG_LANE_TABLE_BITS];
uint64_t ug_snippet_last_lane;

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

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

int64_t ug_snippet_length(uint64_t string)
{
    char chunk[CHUNK];
    for (uint64_t length = 0;; length += CHUNK) {
        size_t count = ug_read_string(chunk, string + length, CHUNK);
        if (count && !chunk[count - 1])
            return length + count - 1;
        if (count < CHUNK)
            return UG_BAD_ADDRESS;
    }
}

/* 1 if the string starts with these bytes, of which only the last may be zero; else 0. */
int64_t ug_snippet_starts_with(uint64_t string, const char *prefix, uint64_t size)
{
    char chunk[CHUNK];
    for (uint64_t done = 0; done < size; done += CHUNK) {
        size_t wanted = smaller(size - done, CHUNK), count = ug_read_string(chunk, string + done, wanted);
        for (size_t index = 0; index < count; index++)
            if (chunk[index] != prefix[done + index])
                return 0;
        if (count < wanted)
            return UG_BAD_ADDRESS;
    }
    return 1;
}

/* 1 if the string holds these bytes, of which only the last may be zero; else 0. */
int64_t ug_snippet_contains(uint64_t string, const char *part, uint64_t size)
{
    int64_t length = ug_snippet_length(string);
    if (length < 0)
        return length;
    for (uint64_t start = 0; start + size <= (uint64_t)length + 1; start++) {
        uint64_t matched = 0;
        for (char byte; matched < size; matched++) {
            if (!ug_copy(&byte, (const char *)string + start + matched, 1))
                return UG_BAD_ADDRESS;
            if (byte != part[matched])
                break;
        }
        if (matched == size)
            return 1;
    }
    return 0;
}

int64_t ug_snippet_thread_id(void)
{
    struct ug_thread *thread = ug_current_thread();
    return thread ? thread->tid : ug_syscall(__NR_gettid, 0, 0, 0, 0);
}

/* The vDSO, like the kernel, is built to leave the vector registers alone. */
int64_t ug_snippet_clock(int (*vdso)(int, int64_t *))
{
    int64_t time[2] = {0};
    if (vdso)
        vdso(CLOCK_MONOTONIC, time);
    else
        ug_syscall(__NR_clock_gettime, CLOCK_MONOTONIC, (uint64_t)time, 0, 0);
    return time[0] * 1000000000 + time[1];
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
    uint64_t most = sizeof(struct ug_record) + 8;
    for (uint64_t index = 0; index < count; index++)
        most += 8 + (fields[index].limit + 7) / 8 * 8;
    if (most > thread->ring_size / 2)
        return UG_TOO_LARGE;
    struct ug_record *record = ug_reserve(thread, most);
    if (!record)
        return UG_NO_CONTROLLER;

    uint64_t *next = (uint64_t *)(record + 1);
    *next++ = emitter;
    for (const struct ug_event_field *field = fields; field < fields + count; field++) {
        if (field->kind == UG_FIELD_NUMBER) {
            *next++ = field->value;
            continue;
        }
        char *data = (char *)(next + 1);
        bool is_string = field->kind == UG_FIELD_STRING;
        size_t size = (is_string ? ug_read_string : ug_read_bytes)(data, field->value, field->limit);
        if (is_string && size && !data[size - 1])
            size--;
        else if (size < field->limit)
            return UG_BAD_ADDRESS;
        *next = size;
        next += 1 + (size + 7) / 8;
    }
    record->kind = UG_EVENT_RECORD;
    record->time = ug_ticks();
    ug_commit(thread, record, (char *)next - (char *)record);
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
