/* The rules, for one lane: which bits of a result could change if the undefined bits of its sources did. */
#pragma once

#include "machine.h"

#define UG_ALL_UNDEFINED (~0ull)
#define UG_ALL_FLAGS 0x010101010101ull

/* A comparison can settle a condition while each flag that it reads is undefined: 00xxxxxx is not above 63.
 * The byte after the flags' shadows says so, until the flags are next written. */
#define UG_SETTLED_BELOW_OR_EQUAL (1ull << 48)
#define UG_SETTLED_LESS (2ull << 48)
#define UG_SETTLED_LESS_OR_EQUAL (4ull << 48)

struct ug_outcome {
    uint64_t undefined;
    uint64_t status; /* the shadow of the flags */
};

UG_INLINE uint64_t ug_all_if(bool undefined)
{
    return -(uint64_t)undefined;
}

/* The bits that may differ among the numbers from `low` to `high`. */
UG_INLINE uint64_t ug_span(uint64_t low, uint64_t high)
{
    return low == high ? 0 : UG_ALL_UNDEFINED >> __builtin_clzll(low ^ high);
}

UG_INLINE bool ug_may_or_may_not_be_zero(struct ug_bits x)
{
    return x.undefined && !ug_least(x);
}

UG_INLINE struct ug_bits ug_difference(struct ug_bits a, struct ug_bits b)
{
    return (struct ug_bits){a.value ^ b.value, a.undefined | b.undefined};
}

/* With the flags that any result has, and those given. */
UG_INLINE struct ug_outcome ug_result(uint64_t value, uint64_t undefined, unsigned size, uint64_t status)
{
    struct ug_bits result = {value & ug_ones(size), undefined & ug_ones(size)};
    return (struct ug_outcome){result.undefined, status | ug_flag(UG_FLAG_PF, result.undefined & 0xff) |
                                                     ug_flag(UG_FLAG_SF, result.undefined >> (8 * size - 1)) |
                                                     ug_flag(UG_FLAG_ZF, ug_may_or_may_not_be_zero(result))};
}

UG_INLINE struct ug_outcome ug_plain(uint64_t undefined)
{
    return (struct ug_outcome){undefined, 0};
}

UG_INLINE struct ug_outcome ug_nothing_known(void)
{
    return (struct ug_outcome){UG_ALL_UNDEFINED, UG_ALL_FLAGS};
}

UG_INLINE unsigned ug_table(const struct ug_rule_step *step, unsigned rule)
{
    return rule == UG_RULE_AND   ? UG_TABLE_AND
           : rule == UG_RULE_OR  ? UG_TABLE_OR
           : rule == UG_RULE_XOR ? UG_TABLE_XOR
                                 : step->detail;
}

UG_INLINE struct ug_bits ug_logic(unsigned table, struct ug_bits a, struct ug_bits b, struct ug_bits c)
{
    uint64_t either = a.undefined | b.undefined, may_be[2] = {0, 0};
    if (table == UG_TABLE_XOR)
        return ug_difference(a, b);
    if (table == UG_TABLE_AND)
        return (struct ug_bits){a.value & b.value, either & ug_most(a) & ug_most(b)};
    if (table == UG_TABLE_OR)
        return (struct ug_bits){a.value | b.value, either & ~(ug_least(a) | ug_least(b))};
#pragma GCC unroll 8
    for (unsigned row = 0; row < 8; row++) {
        uint64_t possible = (row & 4 ? ug_most(a) : ~ug_least(a)) & (row & 2 ? ug_most(b) : ~ug_least(b)) &
                            (row & 1 ? ug_most(c) : ~ug_least(c));
        uint64_t one = ug_all_if(table >> row & 1);
        may_be[1] |= possible & one;
        may_be[0] |= possible & ~one;
    }
    return (struct ug_bits){may_be[1], may_be[0] & may_be[1]};
}

/* Each carry grows with the inputs, so it is undefined just where the least and the greatest sums differ. */
UG_INLINE struct ug_bits ug_sum(struct ug_bits a, struct ug_bits b)
{
    return (struct ug_bits){a.value + b.value, a.undefined | b.undefined |
                                                   ((ug_least(a) + ug_least(b)) ^ (ug_most(a) + ug_most(b)))};
}

/* With its sign bit inverted, a signed number is ordered as an unsigned one. */
UG_INLINE struct ug_bits ug_ordered(struct ug_bits x, unsigned size, bool is_signed)
{
    return (struct ug_bits){x.value ^ (uint64_t)is_signed << (8 * size - 1), x.undefined};
}

/* Subtraction is the addition of the complement, with the carry inverted. */
UG_INLINE struct ug_outcome ug_add(struct ug_bits a, struct ug_bits b, struct ug_bits carry, unsigned size,
                                   bool subtracts, bool with_status)
{
    if (!(a.undefined | b.undefined | carry.undefined))
        return ug_plain(0);
    struct ug_bits difference = ug_difference(a, b);
    bool compares = subtracts && !ug_most(carry);
    if (subtracts)
        b.value ^= ug_ones(size), carry.value ^= 1;
    uint64_t low = ug_least(a) + ug_least(b) + ug_least(carry),
             high = ug_most(a) + ug_most(b) + ug_most(carry);
    uint64_t undefined = difference.undefined | (low ^ high);
    if (!with_status)
        return ug_plain(undefined);

    /* Moved to the top of a word, with ones beneath that pass the carry up, sums overflow as words do. */
    unsigned up = 64 - 8 * size;
    uint64_t beneath = (1ull << up) - 1, sign = 1ull << 63;
    struct ug_bits x = {a.value << up | beneath, a.undefined << up}, y = {b.value << up, b.undefined << up};
    struct ug_bits signed_x = {x.value ^ sign, x.undefined}, signed_y = {y.value ^ sign, y.undefined};
    bool carries[2], negative[2], overflows[2], zero[2];
#pragma GCC unroll 2
    for (unsigned end = 0; end < 2; end++) {
        uint64_t in = end ? ug_most(carry) : ug_least(carry);
        unsigned __int128 plain =
            end ? (unsigned __int128)ug_most(x) + ug_most(y) : (unsigned __int128)ug_least(x) + ug_least(y);
        unsigned __int128 biased = end ? (unsigned __int128)ug_most(signed_x) + ug_most(signed_y)
                                       : (unsigned __int128)ug_least(signed_x) + ug_least(signed_y);
        plain += in, biased += in;
        carries[end] = plain >> 64;
        negative[end] = !(biased >> 64);
        overflows[end] = negative[end] != ((uint64_t)biased >> 63);
        zero[end] = !((uint64_t)biased >> up);
    }
    bool signs_agree = negative[0] == negative[1];
    uint64_t status = ug_flag(UG_FLAG_CF, carries[0] != carries[1]) |
                      ug_flag(UG_FLAG_OF, overflows[0] != overflows[1] || (overflows[0] && !signs_agree)) |
                      ug_flag(UG_FLAG_AF, (low ^ high ^ a.undefined ^ b.undefined) & 0x10);
    status |= UG_SETTLED_LESS * signs_agree;
    status |= UG_SETTLED_LESS_OR_EQUAL * ((negative[0] || zero[0]) == (negative[1] || zero[1]));
    if (subtracts)
        status |=
            UG_SETTLED_BELOW_OR_EQUAL * ((!carries[0] || !(low << up)) == (!carries[1] || !(high << up)));
    struct ug_outcome outcome = ug_result(low, undefined, size, status);
    /* It is an equation between the operands if one of them is defined, or if they are only compared. */
    if (!compares)
        difference.value =
            a.undefined ? a.value ^ -(b.value + carry.value) : b.value ^ -(a.value + carry.value);
    difference.value &= ug_ones(size);
    if ((compares || !((a.undefined && b.undefined) || carry.undefined)) &&
        !ug_may_or_may_not_be_zero(difference))
        outcome.status &= ~ug_flag(UG_FLAG_ZF, true);
    return outcome;
}

/* Nothing reaches below the lowest undefined bit of one factor, raised by the other's trailing zeros. */
UG_INLINE struct ug_outcome ug_multiply(struct ug_bits a, struct ug_bits b)
{
    uint64_t lowest = a.undefined * ug_most(b), other = b.undefined * ug_most(a);
    bool unsure = (a.undefined && ug_most(b)) || (b.undefined && ug_most(a));
    return (struct ug_outcome){lowest | -lowest | other | -other,
                               ug_flag(UG_FLAG_CF, unsure) | ug_flag(UG_FLAG_OF, unsure)};
}

UG_INLINE uint64_t ug_extreme(struct ug_bits a, struct ug_bits b, bool greater)
{
    if (ug_most(a) <= ug_least(b))
        return (greater ? b : a).undefined;
    if (ug_most(b) <= ug_least(a))
        return (greater ? a : b).undefined;
    uint64_t low = (ug_least(a) > ug_least(b)) == greater ? ug_least(a) : ug_least(b);
    uint64_t high = (ug_most(a) > ug_most(b)) == greater ? ug_most(a) : ug_most(b);
    return ug_span(low, high) & ug_most(ug_difference(a, b));
}

UG_INLINE uint64_t ug_funnel(uint64_t x, uint64_t fill, uint64_t count, unsigned bits, bool left)
{
    if (count >= bits)
        x = fill, count &= bits - 1;
    if (!count)
        return x;
    return left ? x << count | fill >> (bits - count) : x >> count | fill << (bits - count);
}

UG_INLINE struct ug_outcome ug_shift(const struct ug_machine *machine, const struct ug_rule_step *step,
                                     unsigned rule, struct ug_bits a, struct ug_bits count,
                                     struct ug_bits fill)
{
    unsigned size = step->sources[0].size, bits = 8 * size;
    uint64_t limit = step->detail ? step->detail : UG_ALL_UNDEFINED, by = count.value & limit;
    bool left = rule == UG_RULE_SHIFT_LEFT;
    if (count.undefined & limit)
        return ug_nothing_known();
    if (!by)
        return (struct ug_outcome){a.undefined, machine->shadow[UG_SHADOW_FLAGS / 8]};
    if (rule == UG_RULE_SHIFT_SIGNED)
        fill = (struct ug_bits){ug_ones(size) * (a.value >> (bits - 1)),
                                ug_ones(size) * (a.undefined >> (bits - 1))};
    uint64_t undefined = ug_funnel(a.undefined, fill.undefined, by, bits, left) & ug_ones(size);
    if (!step->status)
        return ug_plain(undefined);
    bool carry =
        1 & (by <= bits ? a.undefined >> (left ? bits - by : by - 1) : undefined >> (left ? 0 : bits - 1));
    bool overflow =
        left ? carry || undefined >> (bits - 1) : rule == UG_RULE_SHIFT_RIGHT && undefined >> (bits - 2);
    bool adjust = left && by == 1 && a.undefined & 8; /* add r, r is such a shift */
    return ug_result(ug_funnel(a.value, fill.value, by, bits, left), undefined, size,
                     ug_flag(UG_FLAG_CF, carry) | ug_flag(UG_FLAG_OF, overflow) |
                         ug_flag(UG_FLAG_AF, adjust));
}

/* Of one lane, which may be a whole vector. */
UG_INLINE bool ug_test(const struct ug_machine *machine, const struct ug_rule_step *step)
{
    struct ug_bits in[3];
    uint64_t undefined = 0;
    for (unsigned done = 0, size = step->sources[0].size; done < size; done += 8) {
        unsigned part = size < 8 ? size : 8;
        for (unsigned n = 0; n < 3; n++) {
            struct ug_shadow_operand source = step->sources[n];
            in[n] = ug_bits_at(machine, step, source.at + done, source.size ? part : 0);
        }
        struct ug_bits word = ug_logic(step->detail, in[0], in[1], in[2]);
        if (ug_least(word) & ug_ones(part))
            return false;
        undefined |= word.undefined;
    }
    return undefined;
}

/* The row of a truth table for up to three flags. */
UG_INLINE unsigned ug_row(uint64_t flags)
{
    return (flags & 1) | (flags >> 7 & 2) | (flags >> 14 & 4);
}

/* 0 or 1, or undefined. */
UG_INLINE struct ug_bits ug_condition(const struct ug_machine *machine, const struct ug_rule_step *step)
{
    struct ug_shadow_operand place = step->sources[0];
    struct ug_bits flags = ug_lane(machine, step, place, 0);
    unsigned value = ug_row(flags.value);
    struct ug_bits outcome = {step->detail >> value & 1, 0};
    if (!flags.undefined)
        return outcome;
    uint64_t settled = place.size == 3                            ? UG_SETTLED_LESS_OR_EQUAL
                       : place.size == 1                          ? 0
                       : place.at == UG_SHADOW_FLAGS + UG_FLAG_OF ? UG_SETTLED_LESS
                                                                  : UG_SETTLED_BELOW_OR_EQUAL;
    if (machine->shadow[UG_SHADOW_FLAGS / 8] & settled)
        return outcome;
    unsigned free = ug_row(flags.undefined);
    for (unsigned flips = free; flips; flips = (flips - 1) & free)
        outcome.undefined |= (step->detail >> (value ^ flips) & 1) ^ outcome.value;
    return outcome;
}

UG_INLINE uint64_t ug_choose(bool undefined, bool first, struct ug_bits a, struct ug_bits b)
{
    return undefined ? UG_ALL_UNDEFINED : (first ? a : b).undefined;
}

UG_INLINE uint64_t ug_count_zeros(const struct ug_rule_step *step, struct ug_bits a, struct ug_bits otherwise,
                                  bool leading)
{
    unsigned bits = 8 * step->sources[0].size, counts[2];
    if (step->source_count == 2 && !ug_least(a))
        return a.undefined ? UG_ALL_UNDEFINED : otherwise.undefined;
    for (unsigned end = 0; end < 2; end++) {
        uint64_t x = end ? ug_least(a) : ug_most(a);
        counts[end] = !x ? bits : leading ? __builtin_clzll(x) - (64 - bits) : (unsigned)__builtin_ctzll(x);
    }
    return ug_span(counts[0], counts[1]);
}

/* The lowest set bit is the lowest that is sure to be set, or an undefined one below it. */
UG_INLINE struct ug_outcome ug_lowest(unsigned rule, struct ug_bits a, unsigned size)
{
    uint64_t first = ug_most(a) & -ug_most(a), last = ug_least(a) & -ug_least(a);
    uint64_t between = first == last ? 0 : (last ^ (last - 1)) & -first;
    uint64_t carry = ug_flag(UG_FLAG_CF, ug_may_or_may_not_be_zero(a));
    if (rule == UG_RULE_CLEAR_LOWEST)
        return ug_result(a.value & (a.value - 1), (a.undefined | (last & between)) & ~first, size, carry);
    struct ug_outcome outcome = rule == UG_RULE_KEEP_LOWEST
                                    ? ug_result(a.value & -a.value, between & ug_most(a), size, carry)
                                    : ug_result(a.value ^ (a.value - 1), between & ~first, size, carry);
    if (last)
        outcome.status &= ~ug_flag(UG_FLAG_ZF, true);
    return outcome;
}

UG_INLINE struct ug_outcome ug_field(struct ug_bits a, struct ug_bits length, struct ug_bits start,
                                     unsigned size)
{
    if (length.undefined | start.undefined)
        return ug_nothing_known();
    if (start.value >= 8 * size)
        return ug_plain(0);
    uint64_t kept = ug_low_bits(length.value);
    return ug_result(a.value >> start.value & kept, a.undefined >> start.value & kept, size, 0);
}

UG_INLINE uint64_t ug_move_bits(uint64_t x, uint64_t mask, bool spreads)
{
    uint64_t moved = 0;
    for (uint64_t packed = 1; mask; mask &= mask - 1, packed <<= 1)
        if (x & (spreads ? packed : mask & -mask))
            moved |= spreads ? mask & -mask : packed;
    return moved;
}

UG_INLINE uint64_t ug_permute(const struct ug_machine *machine, const struct ug_rule_step *step,
                              struct ug_bits index, unsigned lane)
{
    unsigned group = step->detail & 0xff, shift = !!(step->detail & UG_INDEX_SHIFTED);
    uint64_t clears = step->detail & UG_INDEX_CLEARS ? 0x80 : 0, used = (group * (step->source_count - 1) - 1)
                                                                        << shift;
    if (ug_least(index) & clears)
        return 0;
    if (index.undefined & (used | clears))
        return UG_ALL_UNDEFINED;
    unsigned chosen = (index.value & used) >> shift;
    return ug_lane(machine, step, step->sources[chosen < group ? 1 : 2],
                   (lane & -group) + (chosen & (group - 1)))
        .undefined;
}

UG_INLINE uint64_t ug_repack(const struct ug_machine *machine, const struct ug_rule_step *step,
                             struct ug_bits mask, unsigned lane, bool expands)
{
    uint64_t lanes = ug_low_bits(step->lanes);
    if (mask.undefined & lanes)
        return UG_ALL_UNDEFINED;
    uint64_t from = ug_move_bits(1ull << lane, mask.value & lanes, !expands);
    return ug_lane(machine, step, step->sources[from ? 1 : 2], from ? (unsigned)__builtin_ctzll(from) : lane)
        .undefined;
}

UG_INLINE struct ug_outcome ug_apply(const struct ug_machine *machine, const struct ug_rule_step *step,
                                     unsigned rule, unsigned lane)
{
    if (rule == UG_RULE_TEST)
        return ug_plain(ug_all_if(ug_test(machine, step)));
    unsigned size = step->sources[0].size;
    struct ug_bits a = ug_lane(machine, step, step->sources[0], lane),
                   b = ug_lane(machine, step, step->sources[1], lane);
    struct ug_bits c = {0, 0};
    if (step->source_count > 2)
        c = ug_lane(machine, step, step->sources[2], lane);
    switch (rule) {
    case UG_RULE_COPY:
        return ug_plain(a.undefined);
    case UG_RULE_SIGN_EXTEND:
        return ug_plain(ug_signed(a.undefined, size));
    case UG_RULE_PERMUTE:
        return ug_plain(ug_permute(machine, step, a, lane));
    case UG_RULE_SELECT:
        return ug_plain(ug_choose(a.undefined >> lane & 1, a.value >> lane & 1, b, c));
    case UG_RULE_CHOOSE:
        a = ug_condition(machine, step);
        return ug_plain(ug_choose(a.undefined, a.value, b, c));
    case UG_RULE_CHOOSE_IF_EQUAL:
        return ug_plain(ug_choose(ug_may_or_may_not_be_zero(ug_difference(a, b)), a.value == b.value, c,
                                  ug_lane(machine, step, step->sources[3], lane)));
    case UG_RULE_COMPRESS:
    case UG_RULE_EXPAND:
        return ug_plain(ug_repack(machine, step, a, lane, rule == UG_RULE_EXPAND));
    case UG_RULE_AND:
    case UG_RULE_OR:
    case UG_RULE_XOR:
    case UG_RULE_LOGIC:
        a = ug_logic(ug_table(step, rule), a, b, c);
        return ug_result(a.value, a.undefined, size, 0);
    case UG_RULE_ADD:
    case UG_RULE_SUBTRACT:
        c.undefined &= 1;
        return ug_add(a, b, c, size, rule == UG_RULE_SUBTRACT, step->status);
    case UG_RULE_SCALED_SUM:
        b.value <<= step->detail, b.undefined <<= step->detail;
        return ug_plain(ug_sum(ug_sum(a, c), b).undefined);
    case UG_RULE_MULTIPLY:
        return ug_multiply(a, b);
    case UG_RULE_MINIMUM:
    case UG_RULE_MAXIMUM:
        return ug_plain(ug_extreme(ug_ordered(a, size, step->detail), ug_ordered(b, size, step->detail),
                                   rule == UG_RULE_MAXIMUM));
    case UG_RULE_SHIFT_LEFT:
    case UG_RULE_SHIFT_RIGHT:
    case UG_RULE_SHIFT_SIGNED:
        return ug_shift(machine, step, rule, a, b, c);
    case UG_RULE_LESS:
        a = ug_ordered(a, size, step->detail), b = ug_ordered(b, size, step->detail);
        return ug_plain(ug_all_if((ug_most(a) < ug_least(b)) != (ug_least(a) < ug_most(b))));
    case UG_RULE_CONDITION:
        return ug_plain(ug_condition(machine, step).undefined);
    case UG_RULE_TRAILING_ZEROS:
    case UG_RULE_LEADING_ZEROS:
        return ug_plain(ug_count_zeros(step, a, b, rule == UG_RULE_LEADING_ZEROS));
    case UG_RULE_CLEAR_LOWEST:
    case UG_RULE_KEEP_LOWEST:
    case UG_RULE_UP_TO_LOWEST:
        return ug_lowest(rule, a, size);
    case UG_RULE_FIELD:
        return ug_field(a, b, c, size);
    case UG_RULE_WRITE_BIT:
        if (b.undefined & (8 * size - 1))
            return ug_nothing_known();
        return ug_plain(a.undefined & ~((uint64_t)!step->detail << (b.value & (8 * size - 1))));
    case UG_RULE_DEPOSIT:
    case UG_RULE_EXTRACT:
        return ug_plain(b.undefined ? UG_ALL_UNDEFINED
                                    : ug_move_bits(a.undefined, b.value, rule == UG_RULE_DEPOSIT));
    default:
        return ug_nothing_known();
    }
}
