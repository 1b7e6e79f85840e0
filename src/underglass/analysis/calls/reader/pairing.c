/* Pairs returns with calls by stack address, which stays right through longjmp, exceptions and coroutines. */
#include <stdio.h>

#include "reader.h"

/* A return that was not captured in the target is captured here, from its registers alone. */
static inline size_t ug_read_some(void *to, uint64_t from, size_t size)
{
    (void)to, (void)from, (void)size;
    return 0;
}

#include "capture.h"

#define MOST_DEPTH (1 << 20)

void *ug_resize(void *memory, size_t count, size_t size)
{
    if (!(memory = reallocarray(memory, count ? count : 1, size))) {
        fputs("underglass: out of memory while reading the trace; trace fewer functions\n", stderr);
        _Exit(1);
    }
    return memory;
}

struct thread *ug_thread_by_id(struct reader *reader, uint32_t tid)
{
    struct thread **link = &reader->threads[tid % THREAD_BUCKETS];
    while (*link && (*link)->tid != tid)
        link = &(*link)->same_bucket;
    if (!*link) {
        *link = ug_resize(NULL, 1, sizeof **link);
        **link = (struct thread){.tid = tid, .pid = tid};
        reader->thread_count++;
    }
    return *link;
}

static struct call *new_call(struct reader *reader, size_t values_size)
{
    struct call *call = reader->spare_calls;
    if (values_size > SMALL_VALUES || !call)
        return ug_resize(NULL, 1, sizeof *call + (values_size > SMALL_VALUES ? values_size : SMALL_VALUES));
    reader->spare_calls = call->tail_caller;
    return call;
}

static size_t size_of_values(const struct call *call)
{
    return call->values_size + 8 * call->stack_words;
}

/* Gives the call's tail caller. */
static struct call *free_call(struct reader *reader, struct call *call)
{
    struct call *tail_caller = call->tail_caller;
    if (size_of_values(call) > SMALL_VALUES) {
        free(call);
    } else {
        call->tail_caller = reader->spare_calls;
        reader->spare_calls = call;
    }
    return tail_caller;
}

static struct call **bucket(const struct thread *thread, uint64_t stack)
{
    return &thread->buckets[(stack * UG_MAP_MULTIPLIER >> 20) & (thread->bucket_count - 1)];
}

static void store(struct thread *thread, struct call *call)
{
    if (thread->call_count++ == thread->bucket_count) {
        struct call **old = thread->buckets;
        size_t old_count = thread->bucket_count;
        thread->bucket_count = old_count ? 2 * old_count : 16;
        thread->buckets = ug_resize(NULL, thread->bucket_count, sizeof *old);
        memset(thread->buckets, 0, thread->bucket_count * sizeof *old);
        for (size_t index = 0; index < old_count; index++) {
            for (struct call *each = old[index], *next; each; each = next) {
                next = each->same_bucket;
                each->same_bucket = *bucket(thread, each->stack);
                *bucket(thread, each->stack) = each;
            }
        }
        free(old);
    }
    call->same_bucket = *bucket(thread, call->stack);
    *bucket(thread, call->stack) = call;
}

static void store_newest(struct thread *thread)
{
    if (thread->newest)
        store(thread, thread->newest);
    thread->newest = NULL;
}

/* Takes the open call with a stack address out of the thread, if there is one. */
static inline struct call *withdraw(struct thread *thread, uint64_t stack)
{
    struct call *call = thread->newest;
    if (call && call->stack == stack) {
        thread->newest = NULL;
        return call;
    }
    if (!thread->call_count)
        return NULL;
    struct call **link = bucket(thread, stack);
    while (*link && (*link)->stack != stack)
        link = &(*link)->same_bucket;
    if ((call = *link)) {
        *link = call->same_bucket;
        thread->call_count--;
    }
    return call;
}

static void abandon(struct reader *reader, const struct thread *thread, struct call *call)
{
    for (; call; call = free_call(reader, call))
        ug_write_abandoned(reader, thread, call);
}

/* A call at the same stack address and from the same site has either jumped here or was left by a
 * longjmp or an exception. If it is to the same function, the site has simply run again. */
static bool is_tail_caller(const struct call *earlier, const struct call *call)
{
    if (earlier->return_address != call->return_address)
        return false;
    for (; earlier; earlier = earlier->tail_caller)
        if (earlier->callee == call->callee)
            return false;
    return true;
}

/* Leaves the calls at lower stack addresses than the given one. */
static void unwind(struct thread *thread, uint64_t stack)
{
    while (thread->depth && thread->enclosing[thread->depth - 1] < stack)
        thread->depth--;
}

static void take_call(struct reader *reader, struct thread *thread, const struct ug_call_record *record,
                      size_t size)
{
    uint32_t callee = *(const volatile uint32_t *)&record->callee;
    size_t stack_words = *(const volatile uint32_t *)&record->stack_words;
    if (callee >= reader->callee_count || 8 * stack_words > size) {
        reader->damaged++;
        return;
    }
    struct call *call = new_call(reader, size);
    call->stack = record->stack;
    call->return_address = record->return_address;
    call->time = record->record.time;
    call->stalled = thread->stalled;
    call->callee = callee;
    call->values_size = size - 8 * stack_words;
    call->stack_words = stack_words;
    reader->callees[callee].calls++;
    if ((call->tail_caller = withdraw(thread, call->stack)) && !is_tail_caller(call->tail_caller, call)) {
        abandon(reader, thread, call->tail_caller);
        call->tail_caller = NULL;
    }
    store_newest(thread);
    thread->newest = call;
    if (reader->format.output == OUTPUT_COUNTS)
        return;

    memcpy(call->values, record + 1, size);
    unwind(thread, call->stack + !call->tail_caller);
    call->depth = thread->depth;
    if (thread->depth == thread->most_depth && thread->depth < MOST_DEPTH) {
        thread->most_depth = 2 * thread->most_depth + 16;
        thread->enclosing = ug_resize(thread->enclosing, thread->most_depth, sizeof *thread->enclosing);
    }
    if (thread->depth < thread->most_depth)
        thread->enclosing[thread->depth++] = call->stack;
    if (stack_words)
        ug_learn_stack(reader, call);
    ug_write_call(reader, thread, call);
}

static bool find_capture(const struct ug_return_record *record, size_t size, uint32_t callee,
                         struct ending *ending)
{
    struct ug_capture_head head;
    for (size_t at = sizeof *record; at + sizeof head <= size; at += sizeof head + head.size) {
        memcpy(&head, (const char *)record + at, sizeof head);
        if (head.callee == callee && head.size <= size - at - sizeof head) {
            ending->values = (const uint8_t *)record + at + sizeof head;
            ending->values_size = head.size;
            return true;
        }
    }
    return false;
}

static void show_return(struct reader *reader, const struct thread *thread, const struct call *call,
                        const struct ug_return_record *record, size_t size, uint64_t ticks)
{
    const struct ug_program *program = reader->callees[call->callee].program;
    struct ending ending = {.time = record->record.time, .ticks = ticks};
    uint64_t small[16], *captured = small;
    if (!find_capture(record, size, call->callee, &ending) && !(program->flags & UG_FLOATS_AT_RETURN)) {
        struct ug_values values = {.result = {record->rax, record->rdx}, .error = record->error};
        if (program->return_size > sizeof small)
            captured = ug_resize(NULL, 1, program->return_size);
        ending.values = (uint8_t *)captured;
        ending.values_size = ug_capture_return(program, &values, (uint8_t *)captured);
    }
    ug_write_return(reader, thread, call, &ending);
    if (captured != small)
        free(captured);
}

/* A coroutine or a goroutine may go on in another thread. */
static struct call *withdraw_from_others(struct reader *reader, const struct thread *thread, uint64_t stack)
{
    for (size_t index = 0; index < THREAD_BUCKETS; index++) {
        for (struct thread *other = reader->threads[index]; other; other = other->same_bucket) {
            struct call *call = other->pid == thread->pid ? withdraw(other, stack) : NULL;
            for (struct call *each = call; each; each = each->tail_caller)
                each->stalled = thread->stalled;
            if (call)
                return call;
        }
    }
    return NULL;
}

static void take_return(struct reader *reader, struct thread *thread, const struct ug_return_record *record,
                        size_t size)
{
    struct call *call = withdraw(thread, record->stack);
    if (!call && reader->thread_count > 1)
        call = withdraw_from_others(reader, thread, record->stack);
    if (call && (uint32_t)call->return_address != record->site) {
        abandon(reader, thread, call);
        return;
    }
    if (call)
        unwind(thread, call->stack + 1);
    for (; call; call = free_call(reader, call)) {
        int64_t ticks = record->record.time - call->time - (thread->stalled - call->stalled);
        ticks = ticks > 0 ? ticks : 0;
        reader->callees[call->callee].ticks += ticks;
        if (reader->format.output != OUTPUT_COUNTS)
            show_return(reader, thread, call, record, size, ticks);
    }
}

static struct call *copy_calls(struct reader *reader, const struct call *call)
{
    if (!call)
        return NULL;
    struct call *copy =
        memcpy(new_call(reader, size_of_values(call)), call, sizeof *call + size_of_values(call));
    copy->tail_caller = copy_calls(reader, call->tail_caller);
    return copy;
}

/* A child returns from the calls that were open at the fork, as its parent does. */
static void inherit(struct reader *reader, struct thread *child, struct thread *parent)
{
    store_newest(parent);
    for (size_t index = 0; index < parent->bucket_count; index++)
        for (const struct call *call = parent->buckets[index]; call; call = call->same_bucket)
            store(child, copy_calls(reader, call));
    child->stalled = parent->stalled;
    child->depth = child->most_depth = parent->depth;
    child->enclosing = ug_resize(child->enclosing, child->depth, sizeof *child->enclosing);
    for (size_t index = 0; index < child->depth; index++)
        child->enclosing[index] = parent->enclosing[index];
}

static int newest_first(const void *left, const void *right)
{
    uint64_t first = (*(struct call *const *)left)->time, second = (*(struct call *const *)right)->time;
    return (first < second) - (first > second);
}

static void abandon_all(struct reader *reader, struct thread *thread)
{
    store_newest(thread);
    struct call **calls = ug_resize(NULL, thread->call_count, sizeof *calls);
    size_t count = 0;
    for (size_t index = 0; index < thread->bucket_count; index++)
        for (struct call *call = thread->buckets[index]; call; call = call->same_bucket)
            calls[count++] = call;
    qsort(calls, count, sizeof *calls, newest_first);
    for (size_t index = 0; index < count; index++)
        abandon(reader, thread, calls[index]);
    free(calls);
    free(thread->buckets);
    free(thread->enclosing);
    *thread = (struct thread){.tid = thread->tid, .pid = thread->pid, .same_bucket = thread->same_bucket};
}

static void forget(struct reader *reader, struct thread *thread)
{
    struct thread **link = &reader->threads[thread->tid % THREAD_BUCKETS];
    while (*link != thread)
        link = &(*link)->same_bucket;
    *link = thread->same_bucket;
    reader->thread_count--;
    free(thread);
}

void ug_end_all_threads(struct reader *reader)
{
    for (size_t index = 0; index < THREAD_BUCKETS; index++) {
        while (reader->threads[index]) {
            abandon_all(reader, reader->threads[index]);
            forget(reader, reader->threads[index]);
        }
    }
}

/* These come from the controller alone. */
void ug_take_event(struct reader *reader, struct thread *thread, const struct ug_event_record *event)
{
    if (event->record.kind == UG_RECORD_BIRTH) {
        thread->pid = event->pid;
        reader->first_tid = reader->first_tid ? reader->first_tid : thread->tid;
        if (event->parent)
            inherit(reader, thread, ug_thread_by_id(reader, event->parent));
        return;
    }
    if (event->record.kind == UG_RECORD_END)
        abandon_all(reader, thread);
    if (event->text_size && reader->format.output != OUTPUT_COUNTS)
        ug_write_event(reader, thread, event);
    if (event->record.kind == UG_RECORD_END)
        forget(reader, thread);
}

void ug_take_record(struct reader *reader, struct thread *thread, const struct ug_record *record, size_t size)
{
    uint32_t kind = record->kind;
    if (kind == UG_RECORD_CALL && size >= sizeof(struct ug_call_record))
        take_call(reader, thread, (const void *)record, size - sizeof(struct ug_call_record));
    else if (kind == UG_RECORD_RETURN && size >= sizeof(struct ug_return_record))
        take_return(reader, thread, (const void *)record, size);
    else if (kind == UG_RECORD_STALL && size == sizeof(struct ug_stall_record))
        thread->stalled += ((const struct ug_stall_record *)record)->ticks;
    else
        reader->damaged++;
}
