/* The steps that move shadow between memory and the register file. */
#pragma once

#include "machine.h"

/* `extra` is what an irregular index adds. */
UG_INLINE uint64_t ug_address(const struct ug_machine *machine, const struct ug_transfer_step *step,
                              uint64_t extra)
{
    uint64_t address = step->displacement + extra;
    if (step->base != UG_NO_REGISTER)
        address += machine->registers[step->base];
    if (step->index != UG_NO_REGISTER)
        address += machine->registers[step->index] << step->shift;
    if (!(step->form & (UG_FORM_RELATIVE | UG_FORM_NARROW | UG_FORM_FS | UG_FORM_GS)))
        return address;
    if (step->form & UG_FORM_RELATIVE)
        address += machine->guest->pc;
    if (step->form & UG_FORM_NARROW)
        address = (uint32_t)address;
    uint64_t segment = step->form & UG_FORM_GS ? machine->guest->gs_base : 0;
    if (step->form & UG_FORM_FS)
        __asm__ volatile("rdfsbase %0" : "=r"(segment));
    return address + segment;
}

/* Data that cannot be read counts as zeros: the instruction itself is about to fault. */
UG_APART void ug_move_run(struct ug_machine *machine, unsigned form, uint64_t address, unsigned size,
                          unsigned buffer)
{
    typedef uint64_t __attribute__((aligned(1), may_alias)) loose_word;
    uint8_t *shadow = (uint8_t *)machine->shadow + buffer, *values = (uint8_t *)machine->values + buffer;
    if (form & UG_FORM_STORES) {
        ug_store_shadow(machine->guest, address, size, shadow);
        return;
    }
    bool readable = ug_load_shadow(machine->guest, address, size, shadow);
    if (!(form & UG_FORM_VALUES))
        return;
    unsigned done = 0;
    for (; done + 8 <= size; done += 8)
        *(loose_word *)(values + done) = readable ? *(const loose_word *)(address + done) : 0;
    for (; done < size; done++)
        values[done] = readable ? *(const uint8_t *)(address + done) : 0;
}

UG_INLINE void ug_move_scalar(struct ug_machine *machine, const struct ug_transfer_step *step,
                              uint64_t address, unsigned size, bool stores)
{
    uint64_t shadow = 0, value = 0;
    if (stores) {
        shadow = ug_get(machine->shadow, step->buffer, size);
        ug_store_shadow(machine->guest, address, size, &shadow);
        return;
    }
    if (ug_load_shadow(machine->guest, address, size, &shadow) && step->form & UG_FORM_VALUES)
        __builtin_memcpy(&value, (const void *)address, size);
    machine->shadow[step->buffer / 8] = shadow;
    machine->values[step->buffer / 8] = value;
}

/* Where 1, 2 or 4 bytes are loaded, the rest of the buffer's word is cleared. */
UG_INLINE void ug_transfer(struct ug_machine *machine, const struct ug_transfer_step *step, bool stores)
{
    uint64_t address = ug_address(machine, step, 0);
    if (step->size == 8)
        ug_move_scalar(machine, step, address, 8, stores);
    else if (step->size == 4)
        ug_move_scalar(machine, step, address, 4, stores);
    else if (step->size == 1)
        ug_move_scalar(machine, step, address, 1, stores);
    else if (step->size == 2)
        ug_move_scalar(machine, step, address, 2, stores);
    else
        ug_move_run(machine, step->form, address, step->size, step->buffer);
}

/* An undefined bit in the mask of a plain load only makes its lane undefined. Elsewhere it is reported. */
static uint64_t ug_active_lanes(struct ug_machine *machine, const struct ug_transfer_step *step,
                                unsigned count)
{
    struct ug_shadow_operand place = step->mask;
    bool reports = step->form & UG_FORM_STORES || step->lanes_kind != UG_LANES_MASKED;
    uint64_t mask = 0, undefined = 0, active = 0;
    for (unsigned lane = 0; lane < (place.stride ? count : 1); lane++) {
        struct ug_bits part = ug_lane(machine, step, place, lane);
        uint64_t used = place.stride ? 1ull << (8 * place.size - 1) : ug_low_bits(step->mask_bits);
        mask |= place.stride ? (uint64_t)!!(part.value & used) << lane : part.value & used;
        undefined |= part.undefined & used;
        if (reports)
            ug_put(machine->shadow, place.at + lane * place.stride, place.size, part.undefined & ~used);
    }
    if (undefined && reports) {
        machine->reported = true;
        ug_report_condition(machine->guest);
    }
    for (unsigned first = 0; first < step->mask_bits; first += count)
        active |= mask >> first;
    return active & ug_low_bits(count);
}

static void ug_move_lanes(struct ug_machine *machine, const struct ug_transfer_step *step)
{
    unsigned size = step->lane_size, count = step->size / size;
    uint64_t active = ug_active_lanes(machine, step, count), packed = 0;
    if (!(step->form & UG_FORM_STORES)) {
        ug_fill(machine->shadow, step->buffer, step->size, 0);
        ug_fill(machine->values, step->buffer, step->size, 0);
    }
    while (active) {
        unsigned lane = __builtin_ctzll(active), run = 1;
        uint64_t offset = step->lanes_kind == UG_LANES_PACKED ? packed : lane * size;
        if (step->lanes_kind == UG_LANES_GATHERED) {
            struct ug_shadow_operand place = step->lane_index;
            struct ug_bits index = ug_lane(machine, step, place, lane);
            if (index.undefined) {
                ug_put(machine->shadow, place.at + lane * place.stride, place.size, 0);
                machine->reported = true;
                ug_report_address(machine->guest, 8);
            }
            offset = (uint64_t)ug_signed(index.value, place.size) << step->shift;
        } else {
            run = ~(active >> lane) ? __builtin_ctzll(~(active >> lane)) : 64;
        }
        ug_move_run(machine, step->form, ug_address(machine, step, offset), run * size,
                    step->buffer + lane * size);
        packed += run * size;
        active &= ~ug_low_bits(lane + run);
    }
}

/* A piece of the area of xsave or xrstor (Intel SDM vol. 1, 13.4). */
static void ug_move_state(struct ug_machine *machine, const struct ug_transfer_step *step)
{
    enum { HEADER = 512, EXTENDED = 576, FIRST_EXTENDED = 2 };
    static const uint16_t sizes[] = {[2] = 256, 64, 64, 64, 512, 1024};
    uint64_t area = ug_address(machine, step, 0), header[2];
    uint32_t enabled, unused;
    if (step->components && !(step->components & machine->registers[0]))
        return;
    bool compacted = step->form & UG_FORM_COMPACTS;
    uint64_t present = machine->registers[0];
    if (compacted) {
        __asm__("xgetbv" : "=a"(enabled), "=d"(unused) : "c"(0));
        present &= enabled;
    } else if (!(step->form & UG_FORM_STORES)) {
        if (!ug_load_shadow(machine->guest, area + HEADER, sizeof header, header))
            return;
        __builtin_memcpy(header, (const void *)(area + HEADER), sizeof header);
        if (!(header[0] & step->components)) {
            ug_fill(machine->shadow, step->buffer, step->size, 0); /* it is set to its initial state */
            return;
        }
        compacted = header[1] >> 63, present = header[1];
    }
    uint64_t offset = step->within;
    if (compacted && step->component_start) {
        offset += EXTENDED - step->component_start;
        for (unsigned bit = FIRST_EXTENDED; !(step->components >> bit & 1); bit++)
            offset += sizes[bit] * (present >> bit & 1);
    }
    ug_move_run(machine, step->form, area + offset, step->size, step->buffer);
}

UG_APART void ug_transfer_irregular(struct ug_machine *machine, const struct ug_transfer_step *step)
{
    uint64_t index = ug_lane(machine, step, step->lane_index, 0).value, address;
    switch (step->lanes_kind) {
    case UG_LANES_STATE:
        ug_move_state(machine, step);
        return;
    case UG_LANES_BIT_STRING:
        address = ug_address(machine, step, ug_signed(index, step->size) >> 3 & -(int64_t)step->size);
        break;
    case UG_LANES_TABLE:
        address = ug_address(machine, step, index);
        break;
    case UG_LANES_LINE:
        address = ug_address(machine, step, 0) & -(uint64_t)step->size;
        break;
    default:
        ug_move_lanes(machine, step);
        return;
    }
    ug_move_run(machine, step->form, address, step->size, step->buffer);
}
