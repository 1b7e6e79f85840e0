/* The lockset algorithm (Savage and others, "Eraser", 1997). Locks order nothing here, but all else does:
 * memory is exclusive again once all its earlier accesses are ordered before the present one.
 *
 * A set of locks is stored as a stack is, and 0 is the empty one. */
#include "helgrind.h"

static bool contains(uint32_t set, uint64_t lock)
{
    for (uint32_t index = 0; set && index < ug_stored_stack(set)->count; index++)
        if (ug_stored_frames(set)[index] == lock)
            return true;
    return false;
}

void refine(const struct thread *self, struct context *context, const uint64_t *cells, uint64_t bytes)
{
    const struct context *shared[UG_PLANES];
    unsigned shared_count = 0, state = context->does & UG_WRITES ? SHARED_MODIFIED : SHARED;
    bool is_exclusive = true;
    for (unsigned plane = 0; plane < UG_PLANES; plane++) {
        if (!(cells[plane] & bytes) || !slot_of(cells[plane]))
            continue;
        const struct context *earlier = &contexts[cells[plane] % CONTEXTS];
        bool is_past = is_ordered(self, cells[plane]);
        is_exclusive &= is_past;
        if (earlier->state != EXCLUSIVE && (!is_past || slot_of(cells[plane]) == self->slot)) {
            shared[shared_count++] = earlier;
            state = earlier->state > state ? earlier->state : state;
        }
    }
    if (is_exclusive)
        return;
    uint64_t locks[UG_MOST_HELD];
    uint32_t count = 0;
    for (const struct held *held = self->held; held < self->held + self->held_count; held++) {
        bool protects = !(held->is_shared && context->does & UG_WRITES);
        for (unsigned index = 0; index < shared_count; index++)
            protects &= contains(shared[index]->candidates, held->address);
        if (protects)
            locks[count++] = held->address;
    }
    context->state = state;
    context->candidates = count ? ug_intern_stack(locks, count) : 0;
}
