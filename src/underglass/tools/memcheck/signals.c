/* Keeps the shadows of a thread's registers while a handler runs. Only the last few are kept, as a handler
 * need not return; after any other the registers count as defined. */
#include "memcheck.h"

#define LARGEST_FRAME (16 << 10)
#define KEPT (sizeof((struct ug_checking *)0)->interrupted / sizeof(struct ug_interrupted))

static struct ug_interrupted *take(struct ug_checking *state, uint64_t frame)
{
    for (struct ug_interrupted *each = state->interrupted; each < state->interrupted + KEPT; each++)
        if (each->frame == frame) {
            each->frame = 0;
            return each;
        }
    return NULL;
}

void enter_handler(struct ug_guest *guest, uint64_t frame, uint64_t size)
{
    struct ug_checking *state = checking(guest);
    set_shadow(frame, size, 0);
    cross_signal_frame(guest, frame, true);
    take(state, frame);
    if (!state->dirty)
        return;
    struct ug_interrupted *kept = take(state, 0);
    kept = kept ? kept : &state->interrupted[state->signals++ % KEPT];
    kept->frame = frame;
    kept->dirty = state->dirty;
    memcpy(kept->values, guest->registers, sizeof kept->values);
    memcpy(kept->origins, state->origins, sizeof kept->origins);
    memcpy(kept->shadows, ug_shadow_registers(guest), sizeof kept->shadows);
    define_registers(guest, ~0ull);
}

void leave_handler(struct ug_guest *guest, uint64_t frame)
{
    struct ug_checking *state = checking(guest);
    uint64_t size = guest->registers[UG_RSP] - UG_RED_ZONE_SIZE - frame;
    if (size < LARGEST_FRAME)
        set_shadow(frame, size, UG_UNDEFINED);
    cross_signal_frame(guest, frame, false);
    state->used_red_zone = 1;
    define_registers(guest, ~0ull);
    const struct ug_interrupted *kept = take(state, frame);
    if (!kept || kept->values[UG_RSP] != guest->registers[UG_RSP])
        return;
    state->dirty = kept->dirty;
    memcpy(state->origins, kept->origins, sizeof kept->origins);
    memcpy(ug_shadow_registers(guest), kept->shadows, sizeof kept->shadows);
    for (unsigned number = 0; number < 16; number++)
        if (guest->registers[number] != kept->values[number]) /* The handler has set it. */
            define_registers(guest, 1ull << number);
}
