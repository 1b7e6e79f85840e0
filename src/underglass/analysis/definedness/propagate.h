/* Runs the program of one instruction on the shadows, before the instruction itself runs.
 *
 * For freestanding code built with -mgeneral-regs-only: it needs no relocation, changes no vector, opmask or
 * x87 register's contents, and takes about 4 KiB of stack. machine.h says what the includer defines. */
#pragma once

#include "lanes.h"
#include "rules.h"
#include "search.h"
#include "transfers.h"

UG_INLINE void ug_write_status(struct ug_machine *machine, const struct ug_rule_step *step, uint64_t status)
{
    uint64_t *flags = &machine->shadow[UG_SHADOW_FLAGS / 8];
    if (step->status == 0x3f) {
        *flags = status;
    } else if (step->status) {
        uint64_t written = step->status * 0x0810204081ull & UG_ALL_FLAGS; /* a bit to each byte */
        *flags = (*flags & UG_ALL_FLAGS & ~written) | (status & written);
    }
}

UG_INLINE void ug_write_outcome(struct ug_machine *machine, const struct ug_rule_step *step,
                                struct ug_outcome outcome)
{
    ug_write_status(machine, step, outcome.status);
    if (step->to.size)
        ug_put(machine->shadow, step->to.at, step->to.size, outcome.undefined & ug_ones(step->width));
}

UG_APART void ug_run_rare_rule(struct ug_machine *machine, const struct ug_rule_step *step)
{
    ug_write_outcome(machine, step, ug_apply(machine, step, step->rule, 0));
}

UG_APART void ug_run_search(struct ug_machine *machine, const struct ug_rule_step *step)
{
    bool gives_index = step->width < 16;
    struct ug_outcome outcome = ug_search(machine, step, gives_index);
    if (gives_index) {
        ug_write_outcome(machine, step, outcome);
        return;
    }
    unsigned size = 1 + (step->detail & 1);
    uint64_t words[2] = {outcome.undefined, 0};
    for (unsigned n = 0; step->detail & 0x40 && n < 16 / size; n++)
        ug_put(words, n * size, size, ug_all_if(outcome.undefined >> n & 1));
    ug_write_status(machine, step, outcome.status);
    ug_write_vector(machine, step->to.at, 16, words);
}

/* The x87 stack is moved over itself, in either direction. */
UG_INLINE void ug_run_copy(struct ug_machine *machine, const struct ug_rule_step *step)
{
    unsigned to = step->to.at, from = step->sources[0].at, size = step->width;
    uint64_t *shadow = machine->shadow;
    if ((to | from) % 8) {
        for (unsigned n = 0; n < size; n++)
            ((uint8_t *)shadow)[to + n] = ((uint8_t *)shadow)[from + n];
    } else if (to > from && to < from + size) {
        for (unsigned n = size / 8; n--;)
            shadow[to / 8 + n] = shadow[from / 8 + n];
    } else {
        ug_write_vector(machine, to, size, &shadow[from / 8]);
    }
}

/* What has been reported is defined from then on. */
UG_APART void ug_report_step(struct ug_machine *machine, const struct ug_rule_step *step)
{
    for (unsigned n = 0; n < step->source_count; n++)
        ug_put(machine->shadow, step->sources[n].at, step->sources[n].size, 0);
    machine->reported = true;
    if (step->rule == UG_RULE_BRANCH)
        ug_report_condition(machine->guest);
    else
        ug_report_address(machine->guest, step->sources[0].size);
}

UG_INLINE void ug_decide(struct ug_machine *machine, const struct ug_rule_step *step)
{
    if (!ug_sources_undefined(machine, step, 0, 1))
        return;
    bool by_table = step->rule == UG_RULE_BRANCH && step->detail && step->sources[0].size > 1;
    if (!by_table || ug_condition(machine, step).undefined)
        ug_report_step(machine, step);
}

UG_INLINE bool ug_register_undefined(uint64_t *shadow, unsigned bit)
{
    if (bit < UG_DIRTY_FLAGS)
        return shadow[bit];
    if (bit == UG_DIRTY_FLAGS) {
        uint64_t *flags = &shadow[UG_SHADOW_FLAGS / 8];
        *flags &= *flags & UG_ALL_FLAGS ? UG_ALL_FLAGS | 0xffull << 48 : 0;
        return *flags;
    }
    if (bit >= UG_DIRTY_VECTORS) {
        const uint64_t *words = &shadow[UG_SHADOW_VECTORS / 8 + 8 * (bit - UG_DIRTY_VECTORS)];
        return words[0] | words[1] | words[2] | words[3] | words[4] | words[5] | words[6] | words[7];
    }
    if (bit == UG_DIRTY_X87)
        return ug_any_undefined(shadow, UG_SHADOW_X87_CODES, 1) ||
               ug_any_undefined(shadow, UG_SHADOW_X87, 128);
    return shadow[UG_SHADOW_OPMASKS / 8 + bit - UG_DIRTY_OPMASKS];
}

UG_INLINE void ug_run_steps(struct ug_machine *machine, const uint8_t *at)
{
#define UG_COMMON_RULE(rule)                                                                                 \
    case rule:                                                                                               \
        ug_write_outcome(machine, step, ug_apply(machine, step, rule, 0));                                   \
        break
    for (;;) {
        const struct ug_rule_step *step = (const void *)at;
        const struct ug_transfer_step *transfer = (const void *)at;
        switch (step->kind) {
        case UG_STEP_END:
            return;
        case UG_STEP_LOAD:
            ug_transfer(machine, transfer, false);
            at += offsetof(struct ug_transfer_step, lanes_kind);
            continue;
        case UG_STEP_STORE:
            ug_transfer(machine, transfer, true);
            at += offsetof(struct ug_transfer_step, lanes_kind);
            continue;
        case UG_STEP_IRREGULAR:
            ug_transfer_irregular(machine, transfer);
            at += sizeof *transfer;
            continue;
        case UG_STEP_FETCH:
            ug_fetch(machine, step->detail, step->to.at);
            break;
        case UG_STEP_REPEAT:
            ug_decide(machine, step);
            if (!ug_lane(machine, step, step->sources[0], 0).value)
                return;
            break;
        case UG_RULE_ADDRESS:
        case UG_RULE_BRANCH:
        case UG_RULE_TARGET:
            ug_decide(machine, step);
            break;
        case UG_RULE_CONSTANT:
            ug_fill(machine->shadow, step->to.at, step->to.size, 0);
            break;
        case UG_STEP_COPY:
            ug_run_copy(machine, step);
            break;
        case UG_STEP_LANES:
            ug_run_lanes(machine, step);
            break;
        case UG_RULE_ALL:
            ug_run_all(machine, step);
            break;
        case UG_RULE_SHUFFLE:
            ug_run_shuffle(machine, step);
            break;
        case UG_RULE_TOP_BITS:
            ug_run_top_bits(machine, step);
            break;
        case UG_RULE_SEARCH:
            ug_run_search(machine, step);
            break;
            UG_COMMON_RULE(UG_RULE_COPY);
            UG_COMMON_RULE(UG_RULE_AND);
            UG_COMMON_RULE(UG_RULE_OR);
            UG_COMMON_RULE(UG_RULE_XOR);
            UG_COMMON_RULE(UG_RULE_ADD);
            UG_COMMON_RULE(UG_RULE_SUBTRACT);
        default:
            ug_run_rare_rule(machine, step);
        }
        at += 8 * step->words;
    }
#undef UG_COMMON_RULE
}

/* Any thread, for its own registers. The dirty mask must have a bit for each register that is not wholly
 * defined; afterwards it is exact for those that the instruction writes or has reported. */
static inline void ug_propagate(const struct ug_stepper *guest, const void *program)
{
    const struct ug_shadow_program *head = program;
    struct ug_machine machine;
    machine.guest = guest, machine.shadow = guest->shadow, machine.registers = guest->registers;
    machine.reported = false;
    uint64_t *shadow = guest->shadow, dirty = *guest->dirty;
    if (head->written >> UG_DIRTY_FLAGS & 1)
        shadow[UG_SHADOW_FLAGS / 8] &= UG_ALL_FLAGS;
    ug_run_steps(&machine, (const uint8_t *)(head + 1) + (dirty & head->addressing ? 0 : head->checks_size));
    uint64_t changed = machine.reported ? head->touched : head->written;
    for (dirty &= ~changed; changed; changed &= changed - 1) {
        unsigned bit = __builtin_ctzll(changed);
        dirty |= (uint64_t)ug_register_undefined(shadow, bit) << bit;
    }
    *guest->dirty = dirty;
}
