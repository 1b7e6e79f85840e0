/* The steps that work on whole vectors. */
#pragma once

#include "rules.h"

/* The destination may be a source too, so it is written last. */
UG_INLINE void ug_write_vector(struct ug_machine *machine, unsigned offset, unsigned size,
                               const uint64_t *words)
{
    for (; size > 8; size -= 8, offset += 8)
        machine->shadow[offset / 8] = *words++;
    ug_put(machine->shadow, offset, size, *words);
}

UG_INLINE bool ug_sources_undefined(const struct ug_machine *machine, const struct ug_rule_step *step,
                                    unsigned first, unsigned lanes)
{
    for (unsigned n = 0; n < step->source_count; n++) {
        struct ug_shadow_operand source = step->sources[n];
        if (ug_any_undefined(machine->shadow, source.at + first * source.stride,
                             source.size + (lanes - 1) * source.stride))
            return true;
    }
    return false;
}

/* A 1 in each lane of a word. */
UG_INLINE uint64_t ug_units(unsigned size)
{
    static const uint64_t units[] = {
        [1] = 0x0101010101010101, [2] = 0x0001000100010001, [4] = 0x100000001, [8] = 1};
    return units[size];
}

UG_INLINE uint64_t ug_lanes_with_top_bit(uint64_t word, unsigned size)
{
    return (word >> (8 * size - 1) & ug_units(size)) * ug_ones(size);
}

UG_INLINE uint64_t ug_nonzero_lanes(uint64_t word, unsigned size)
{
    uint64_t low = ~(ug_units(size) << (8 * size - 1));
    return ug_lanes_with_top_bit(((word & low) + low) | word, size);
}

/* The lanes of a word that the low bits of a mask stand for. */
UG_INLINE uint64_t ug_lanes_of_mask(uint64_t mask, unsigned size)
{
    static const uint64_t diagonals[] = {
        [1] = 0x8040201008040201, [2] = 0x0008000400020001, [4] = 0x200000001, [8] = 1};
    return ug_nonzero_lanes((mask & 0xff) * ug_units(size) & diagonals[size], size);
}

UG_INLINE struct ug_bits ug_word(const struct ug_machine *machine, const struct ug_rule_step *step,
                                 unsigned source, unsigned n)
{
    struct ug_shadow_operand operand = step->sources[source];
    if (operand.stride)
        return ug_bits_at(machine, step, operand.at + 8 * n, 8);
    struct ug_bits lane = ug_lane(machine, step, operand, 0);
    return (struct ug_bits){lane.value * ug_units(operand.size), lane.undefined * ug_units(operand.size)};
}

UG_INLINE void ug_each_lane(struct ug_machine *machine, const struct ug_rule_step *step, unsigned rule)
{
    uint64_t words[8], lane_mask = ug_ones(step->width);
    unsigned bits = 8 * step->width, lane = 0;
    for (unsigned n = 0; !n || lane < step->lanes; n++) {
        uint64_t word = 0;
        if (rule == UG_RULE_MINIMUM &&
            !(ug_word(machine, step, 0, n).undefined | ug_word(machine, step, 1, n).undefined)) {
            words[n] = 0;
            lane += 8 >> __builtin_ctz(step->width);
            continue;
        }
        for (unsigned at = 0; at < 64 && lane < step->lanes; at += bits)
            word |= (ug_apply(machine, step, rule, lane++).undefined & lane_mask) << at;
        words[n] = word;
    }
    ug_write_vector(machine, step->to.at, step->lanes * step->width, words);
}

/* For the rules that can take all the lanes of a word at once. */
UG_INLINE void ug_each_word(struct ug_machine *machine, const struct ug_rule_step *step, unsigned rule)
{
    unsigned size = step->width, total = step->lanes * size, per_word = 8 >> __builtin_ctz(size);
    unsigned table = ug_table(step, step->rule);
    uint64_t words[8];
    for (unsigned n = 0; !n || 8 * n < total; n++) {
        struct ug_bits a, b = ug_word(machine, step, 1, n), c = ug_word(machine, step, 2, n);
        if (rule == UG_RULE_SELECT) {
            a = ug_lane(machine, step, step->sources[0], 0);
            a.value = ug_lanes_of_mask(a.value >> n * per_word, size);
            a.undefined = ug_lanes_of_mask(a.undefined >> n * per_word, size);
        } else {
            a = ug_word(machine, step, 0, n);
        }
        if (rule == UG_RULE_BLEND)
            a = (struct ug_bits){ug_lanes_with_top_bit(a.value, size),
                                 ug_lanes_with_top_bit(a.undefined, size)};
        if (rule == UG_RULE_SELECT || rule == UG_RULE_BLEND) {
            words[n] = a.undefined | (a.value & b.undefined) | (~a.value & c.undefined);
            continue;
        }
        a = ug_logic(table, a, b, c);
        words[n] = rule == UG_RULE_TEST
                       ? ug_nonzero_lanes(a.undefined, size) & ~ug_nonzero_lanes(ug_least(a), size)
                       : a.undefined;
    }
    ug_write_vector(machine, step->to.at, total, words);
}

UG_APART void ug_run_lanes(struct ug_machine *machine, const struct ug_rule_step *step)
{
    if (!ug_sources_undefined(machine, step, 0, step->lanes)) {
        ug_fill(machine->shadow, step->to.at, step->lanes * step->width, 0);
        return;
    }
    /* Those of string routines each get a loop of their own. */
    switch (step->rule) {
    case UG_RULE_AND:
    case UG_RULE_OR:
    case UG_RULE_XOR:
    case UG_RULE_LOGIC:
        ug_each_word(machine, step, UG_RULE_LOGIC);
        break;
    case UG_RULE_TEST:
        ug_each_word(machine, step, UG_RULE_TEST);
        break;
    case UG_RULE_SELECT:
        ug_each_word(machine, step, UG_RULE_SELECT);
        break;
    case UG_RULE_BLEND:
        ug_each_word(machine, step, UG_RULE_BLEND);
        break;
    case UG_RULE_MINIMUM:
        ug_each_lane(machine, step, UG_RULE_MINIMUM);
        break;
    case UG_RULE_PERMUTE:
        ug_each_lane(machine, step, UG_RULE_PERMUTE);
        break;
    default:
        ug_each_lane(machine, step, step->rule);
    }
}

UG_APART void ug_run_all(struct ug_machine *machine, const struct ug_rule_step *step)
{
    uint64_t undefined = 0, reached = step->detail ? step->detail : UG_ALL_UNDEFINED;
    for (unsigned lane = 0; lane < step->lanes; lane++)
        undefined |= (uint64_t)ug_sources_undefined(machine, step, lane, 1) << lane;
    if (step->width < 8)
        reached &= ug_ones(step->width);
    for (unsigned lane = 0; lane < step->lanes; lane++)
        ug_fill(machine->shadow, step->to.at + lane * step->width, step->to.size,
                undefined >> lane & 1 ? reached : 0);
}

UG_APART void ug_run_shuffle(struct ug_machine *machine, const struct ug_rule_step *step)
{
    const uint16_t *offsets = (const uint16_t *)(step + 1);
    const uint8_t *shadow = (const uint8_t *)machine->shadow;
    uint64_t words[8], word = 0;
    for (unsigned n = step->width; n--;) {
        word = word << 8 | (offsets[n] & UG_IN_STEP ? 0 : shadow[offsets[n]]);
        words[n / 8] = word;
    }
    ug_write_vector(machine, step->to.at, step->to.size, words);
}

UG_APART void ug_run_top_bits(struct ug_machine *machine, const struct ug_rule_step *step)
{
    struct ug_shadow_operand source = step->sources[0];
    const uint8_t *tops = (const uint8_t *)machine->shadow + source.at + source.size - 1;
    uint64_t bits = 0;
    unsigned lane = 0;
    for (; source.size == 1 && lane + 8 <= step->lanes; lane += 8)
        bits |=
            (machine->shadow[(source.at + lane) / 8] & 0x8080808080808080) * 0x0002040810204081 >> 56 << lane;
    for (; lane < step->lanes; lane++)
        bits |= (uint64_t)(tops[lane * source.size] >> 7) << lane;
    machine->shadow[step->to.at / 8] = bits;
}
