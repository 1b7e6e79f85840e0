/* Keeps what lies below the stack pointer undefined. probes.py does the usual cases in line. */
#include "memcheck.h"

#define SURELY_ONE_STACK 256 /* no two stacks are so near */

static void poison(uint64_t start, uint64_t end)
{
    if (start < end && end - start <= ug_memcheck_settings.largest_frame + 2 * UG_RED_ZONE_SIZE)
        set_shadow(start, end - start, UG_UNDEFINED);
}

void returned(struct ug_guest *guest)
{
    *(loose_word *)ug_shadow(guest->registers[UG_RSP] - 8) = EACH_BYTE * UG_UNDEFINED;
    if (ug_unlikely(checking(guest)->dirty))
        define_registers(guest, 1 << UG_RAX);
}

static bool is_own_stack(const struct ug_checking *state, uint64_t sp)
{
    return sp + UG_PAGE_SIZE >= state->lowest && sp <= state->highest;
}

/* The stack pointer goes from `old` down to `new`. */
static void note_depth(struct ug_checking *state, uint64_t old, uint64_t new)
{
    if (is_own_stack(state, old) && new - UG_RED_ZONE_SIZE < state->lowest)
        state->lowest = new - UG_RED_ZONE_SIZE;
}

/* For the next three, the data are a Run from the stack pointer. */

UG_HELPER(new_frame)
{
    const struct ug_run *run = ug_site_data(site);
    uint64_t start = guest->registers[UG_RSP] + run->start, end = start + run->size;
    note_depth(checking(guest), guest->registers[UG_RSP], start);
    if (run->size <= ug_memcheck_settings.largest_frame)
        set_addressable(start - UG_RED_ZONE_SIZE,
                        end - start + (checking(guest)->used_red_zone ? 0 : UG_RED_ZONE_SIZE), UG_UNDEFINED);
}

UG_HELPER(shrink)
{
    uint64_t start = guest->registers[UG_RSP] - UG_RED_ZONE_SIZE;
    poison(start, start + ((const struct ug_run *)ug_site_data(site))->size);
    checking(guest)->used_red_zone = 1;
}

UG_HELPER(leave_function)
{
    uint64_t sp = guest->registers[UG_RSP];
    poison(sp - (checking(guest)->used_red_zone ? UG_RED_ZONE_SIZE : 0),
           sp + ((const struct ug_run *)ug_site_data(site))->size);
    checking(guest)->used_red_zone = 0;
}

/* These three come after an instruction that has computed the stack pointer. */

UG_HELPER(move_in_stack)
{
    uint64_t old = checking(guest)->old_sp - UG_RED_ZONE_SIZE,
             new = guest->registers[UG_RSP] - UG_RED_ZONE_SIZE;
    poison(old < new ? old : new, old < new ? new : old);
    checking(guest)->used_red_zone |= old < new;
    if (old - new <= ug_memcheck_settings.largest_frame) {
        note_depth(checking(guest), checking(guest)->old_sp, guest->registers[UG_RSP]);
        set_origin(guest->registers[UG_RSP], old - new, frame_origin(guest));
    }
}

/* From a register, as at the end of a variable-length array. The data say whether a computed jump follows, as
 * in longjmp, which leaves nothing in the red zone. */
UG_HELPER(restore_stack_pointer)
{
    const struct ug_checking *state = checking(guest);
    uint64_t new = guest->registers[UG_RSP];
    if (!is_own_stack(state, state->old_sp) || !is_own_stack(state, new) || state->suspended_sp)
        return;
    ug_helper_move_in_stack(guest, site, input);
    if (*(const bool *)ug_site_data(site) && new > state->old_sp)
        poison(new - UG_RED_ZONE_SIZE, new);
}

/* This may be a switch to a coroutine or a signal's handler whose stack lies in one of our frames. Since the
 * frames between may live on, they are left as they are. */
static void leap(struct ug_checking *state, uint64_t old, uint64_t new)
{
    if (is_own_stack(state, new) && new <= state->suspended_sp + SURELY_ONE_STACK)
        state->suspended_sp = 0;
    else if (is_own_stack(state, old) && (!state->suspended_sp || old < state->suspended_sp))
        state->suspended_sp = old;
}

UG_HELPER(switch_stacks)
{
    uint64_t old = checking(guest)->old_sp, new = guest->registers[UG_RSP];
    if (new - old + SURELY_ONE_STACK <= 2 * SURELY_ONE_STACK)
        ug_helper_move_in_stack(guest, site, input);
    else
        leap(checking(guest), old, new);
}

void cross_signal_frame(struct ug_guest *guest, uint64_t frame, bool enters)
{
    struct ug_checking *state = checking(guest);
    uint64_t sp = guest->registers[UG_RSP];
    if (frame > sp && is_own_stack(state, frame) && is_own_stack(state, sp))
        leap(state, enters ? sp : frame, enters ? frame : sp);
}

/* A thread learns how deep its stack is from frames that it finds not wholly undefined, so one bit of each
 * word is made defined. No more, or dead pointers would hide leaks. The memory may be another's by now. */
void give_up_stack(struct ug_guest *guest)
{
    const struct ug_checking *state = checking(guest);
    if (!is_shadowed(state->lowest, state->highest - state->lowest))
        return;
    for (uint8_t *byte = ug_shadow(state->lowest); byte < ug_shadow(state->highest); byte += 8)
        if (*byte == UG_UNDEFINED)
            __sync_bool_compare_and_swap(byte, UG_UNDEFINED, UG_UNDEFINED - 1);
}
