/* Each thread's part of the heap, which passes to the next thread in its place; and forks. */
#include "heap_internal.h"

static struct ug_heap_thread *threads;

struct ug_heap_thread *new_heap_thread(struct ug_guest *guest)
{
    struct ug_heap_thread *thread = ug_allocate(sizeof *thread);
    while (!__atomic_compare_exchange_n(&threads, &thread->next, thread, false, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED))
        ;
    return ug_shared_local(guest)->heap = thread;
}

struct ug_heap_totals ug_heap_totals(void)
{
    struct ug_heap_totals sum = {0};
    for (struct ug_heap_thread *each = __atomic_load_n(&threads, __ATOMIC_ACQUIRE); each; each = each->next) {
        sum.allocations += each->totals.allocations;
        sum.releases += each->totals.releases;
        sum.bytes_allocated += each->totals.bytes_allocated;
        sum.bytes_released += each->totals.bytes_released;
    }
    return sum;
}

/* In the child of a fork. Another thread may have been half way through a change to its own part. */
static void abandon_others(struct ug_guest *guest)
{
    for (struct ug_heap_thread *each = threads; each; each = each->next)
        if (each != ug_shared_local(guest)->heap) {
            each->batch = NULL;
            memset(each->counts, 0, sizeof each->counts);
        }
}

bool ug_heap_handle(struct ug_guest *guest, const struct ug_event *event)
{
    if (event->kind == UG_EVENT_FORKING || event->kind == UG_EVENT_FORKED) {
        bool locked = event->kind == UG_EVENT_FORKING;
        if (!locked && event->detail == 0)
            abandon_others(guest);
        ug_set_lock(&custom_lock, locked);
        ug_set_lock(&quarantine_lock, locked);
        lock_slots(locked);
        ug_set_lock(&extents_lock, locked);
    }
    return ug_errors_handle(guest, event) ||
           (event->kind == UG_EVENT_REQUEST && serve_custom(guest, event->detail, event->address));
}
