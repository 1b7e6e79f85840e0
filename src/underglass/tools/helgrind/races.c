/* Two accesses that nothing orders. The controller says, once for each pair of places, what they are. */
#include "helgrind.h"

#define VERDICT_BITS 16

static uint64_t verdicts[1 << VERDICT_BITS]; /* two contexts, and the verdict in the low two bits */

static void describe(struct ug_side *side, uint64_t cell)
{
    const struct context *context = &contexts[cell % CONTEXTS];
    *side = (struct ug_side){
        .stack = stack_of_context(cell % CONTEXTS), .size = context->size, .does = context->does};
    recall_epoch(side, slot_of(cell), clock_of(cell));
}

bool judge(struct ug_guest *guest, struct thread *self, uint64_t address, uint64_t now, uint64_t earlier)
{
    /* Another thread may just have found that a word which this one has loaded is atomic. */
    if (self->owed_count != self->paid_count && !self->is_spent && is_ordered(settle(guest, self), earlier))
        return false;
    if (self->lent_mutex) { /* A wait was cancelled, and the handlers have its mutex again. */
        acquire(self, self->lent_mutex);
        if (is_ordered(self, earlier))
            return false;
    }
    uint64_t pair = (now % CONTEXTS * CONTEXTS + earlier % CONTEXTS) * 4;
    uint64_t *kept = &verdicts[ug_mix(0, pair) >> (64 - VERDICT_BITS)];
    uint64_t verdict = __atomic_load_n(kept, __ATOMIC_RELAXED) ^ pair;
    if (verdict == UG_IS_INTERNAL || verdict == UG_IS_ATOMIC)
        return verdict == UG_IS_ATOMIC;
    struct ug_race race = {.address = address};
    describe(&race.now, now);
    describe(&race.earlier, earlier);
    if (verdict != UG_IS_RACE) {
        verdict = ug_message(guest, UG_ASK_VERDICT, (uint64_t)&race, 0);
        __atomic_store_n(kept, pair | verdict, __ATOMIC_RELAXED);
    }
    const struct context *context = &contexts[now % CONTEXTS];
    bool is_excused = ug_helgrind_settings.algorithm == UG_ERASER &&
                      (context->state != SHARED_MODIFIED || context->candidates);
    if (verdict == UG_IS_RACE && !is_excused)
        ug_report(guest, &(struct ug_error){.kind = UG_RACE,
                                            .size = race.now.does & UG_WRITES,
                                            .address = address,
                                            .values = {(uint64_t)&race},
                                            .stack = race.now.stack});
    return verdict == UG_IS_ATOMIC;
}
