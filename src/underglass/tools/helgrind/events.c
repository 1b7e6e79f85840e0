/* Threads, mappings, the heap and client requests. */
#include <linux/sched.h>

#include "helgrind.h"

#define HELGRIND_REQUESTS 0x48470000

enum request {
    CLEAN_MEMORY = 0,
    MUTEX_UNLOCKING = 0x105,
    MUTEX_LOCKED = 0x108,
    RWLOCK_ACQUIRED = 0x111,
    RWLOCK_RELEASED,
    SEMAPHORE_POSTING = 0x116,
    SEMAPHORE_PASSED,
    HAPPENS_BEFORE = 0x121,
    HAPPENS_AFTER,
    FORGET_TAG,
    DISABLE_CHECKING = 0x127,
    ENABLE_CHECKING,
    CLEAN_HEAP_BLOCK = 0x12a,
};

static void serve(struct ug_guest *guest, uint64_t number, uint64_t words)
{
    struct thread *self = thread_of(guest);
    uint64_t arguments[2];
    struct ug_heap_block block;
    if (!self || ug_peek(arguments, words, sizeof arguments) != sizeof arguments)
        return;
    switch (number - HELGRIND_REQUESTS) {
    case CLEAN_MEMORY:
    case ENABLE_CHECKING:
        return forget_range(NULL, arguments[0], arguments[1]);
    case CLEAN_HEAP_BLOCK:
        guest->registers[UG_RDX] = -1;
        if (ug_heap_find(arguments[0], &block) && block.is_live) {
            forget_range(NULL, block.address, block.size);
            guest->registers[UG_RDX] = block.size;
        }
        return;
    case DISABLE_CHECKING:
        return set_unchecked(arguments[0], arguments[1]);
    case MUTEX_UNLOCKING:
    case RWLOCK_RELEASED:
    case SEMAPHORE_POSTING:
    case HAPPENS_BEFORE:
        return release(guest, self, arguments[0] | NOT_MEMORY);
    case MUTEX_LOCKED:
    case RWLOCK_ACQUIRED:
    case SEMAPHORE_PASSED:
    case HAPPENS_AFTER:
        return acquire(self, arguments[0] | NOT_MEMORY);
    case FORGET_TAG:
        return remove_sync(arguments[0] | NOT_MEMORY);
    }
}

void ug_on_heap_allocate(struct ug_guest *guest, const struct ug_heap_block *block)
{
    if (watch_of(guest)->is_on)
        forget_range(NULL, block->address, block->size);
}

void ug_on_heap_release(struct ug_guest *guest, const struct ug_heap_block *block)
{
    watch_of(guest)->callers = 0;
    forget_range(block->family < UG_FAMILY_CUSTOM ? guest : NULL, block->address, block->size);
    watch_of(guest)->callers = 0;
}

void ug_on_heap_resize(struct ug_guest *guest, const struct ug_heap_block *from,
                       const struct ug_heap_block *to)
{
    (void)guest;
    if (to->size < from->size && to->address == from->address)
        forget_range(NULL, to->address + to->size, from->size - to->size);
}

void ug_on_heap_return(struct ug_guest *guest)
{
    watch_of(guest)->callers = 0;
}

void ug_on_event(struct ug_guest *guest, const struct ug_event *event)
{
    switch (event->kind) {
    case UG_EVENT_CALL:
    case UG_EVENT_CALL_READS:
    case UG_EVENT_CALL_WROTE:
    case UG_EVENT_CALL_RETURN:
        return on_system_call(guest, event);
    case UG_EVENT_MAP:
    case UG_EVENT_UNMAP:
    case UG_EVENT_REMAP:
        return forget_range(NULL, event->address, event->size);
    case UG_EVENT_SIGNAL:
        return on_signal(guest);
    case UG_EVENT_THREAD_CREATE:
        return create_thread(guest, (struct ug_guest *)event->address, event->detail & CLONE_THREAD);
    case UG_EVENT_THREAD_EXIT:
        return end_thread(guest, (struct ug_guest *)event->address);
    case UG_EVENT_EXIT:
        if (thread_of(guest))
            report_held(guest, thread_of(guest));
        return;
    case UG_EVENT_THREAD_START:
        begin_thread(guest);
        break;
    case UG_EVENT_FORKING:
    case UG_EVENT_FORKED:
        ug_set_lock(&threads_lock, event->kind == UG_EVENT_FORKING);
        set_sync_locks(event->kind == UG_EVENT_FORKING);
        ug_set_lock(&graph_lock, event->kind == UG_EVENT_FORKING);
        ug_set_lock(&contexts_lock, event->kind == UG_EVENT_FORKING);
        ug_set_lock(&pool_lock, event->kind == UG_EVENT_FORKING);
        if (event->kind == UG_EVENT_FORKED && !event->detail)
            become_only_thread(guest);
        break;
    case UG_EVENT_REQUEST:
        serve(guest, event->detail, event->address);
    }
    ug_heap_handle(guest, event);
}
