/* The string comparisons of SSE4.2 (Intel SDM vol. 2, 4.1), worked through in a logic of three values. */
#pragma once

#include "rules.h"

enum ug_truth { UG_FALSE, UG_UNSURE, UG_TRUE };

struct ug_string {
    struct ug_bits elements[16];
    enum ug_truth valid[16];
};

static inline enum ug_truth ug_both(enum ug_truth a, enum ug_truth b)
{
    return a < b ? a : b;
}

static inline enum ug_truth ug_either(enum ug_truth a, enum ug_truth b)
{
    return a > b ? a : b;
}

static inline enum ug_truth ug_not(enum ug_truth a)
{
    return UG_TRUE - a;
}

static inline enum ug_truth ug_nonzero(struct ug_bits x)
{
    return ug_least(x) ? UG_TRUE : x.undefined ? UG_UNSURE : UG_FALSE;
}

static inline enum ug_truth ug_equal(struct ug_bits a, struct ug_bits b)
{
    return ug_not(ug_nonzero(ug_difference(a, b)));
}

static inline enum ug_truth ug_at_most(struct ug_bits a, struct ug_bits b)
{
    return (ug_most(a) <= ug_least(b)) + (ug_least(a) <= ug_most(b));
}

static void ug_read_operand(const struct ug_machine *machine, const struct ug_rule_step *step, unsigned which,
                            struct ug_string *string)
{
    unsigned size = 1 + (step->detail & 1);
    struct ug_shadow_operand given = step->sources[2 + which];
    struct ug_bits length = ug_lane(machine, step, given, 0);
    enum ug_truth valid = UG_TRUE;
    for (unsigned n = 0; n < 16 / size; n++) {
        struct ug_bits element = ug_bits_at(machine, step, step->sources[which].at + n * size, size);
        if (given.size) {
            int64_t count = ug_signed(length.value, given.size);
            valid = length.undefined ? UG_UNSURE : UG_TRUE * (count > (int64_t)n || count < -(int64_t)n);
        } else {
            valid = ug_both(valid, ug_nonzero(element));
        }
        string->elements[n] = ug_ordered(element, size, step->detail & 2);
        string->valid[n] = valid;
    }
}

/* Whether element `at` of b matches. */
static enum ug_truth ug_match(unsigned mode, const struct ug_string *a, const struct ug_string *b,
                              unsigned at, unsigned count)
{
    enum { ANY, RANGES, EACH, ORDERED } aggregation = mode >> 2 & 3;
    struct ug_bits element = b->elements[at];
    enum ug_truth found = UG_FALSE;
    switch (aggregation) {
    case ANY:
        for (unsigned n = 0; n < count; n++)
            found = ug_either(found, ug_both(a->valid[n], ug_equal(a->elements[n], element)));
        return ug_both(found, b->valid[at]);
    case RANGES:
        for (unsigned n = 0; n < count; n += 2) {
            enum ug_truth inside =
                ug_both(ug_at_most(a->elements[n], element), ug_at_most(element, a->elements[n + 1]));
            found = ug_either(found, ug_both(a->valid[n + 1], inside));
        }
        return ug_both(found, b->valid[at]);
    case EACH:
        found = ug_both(ug_both(a->valid[at], b->valid[at]), ug_equal(a->elements[at], element));
        return ug_either(found, ug_not(ug_either(a->valid[at], b->valid[at])));
    default:
        found = UG_TRUE;
        for (unsigned n = 0; at + n < count; n++) {
            enum ug_truth same = ug_both(b->valid[at + n], ug_equal(a->elements[n], b->elements[at + n]));
            found = ug_both(found, ug_either(ug_not(a->valid[n]), same));
        }
        return found;
    }
}

/* The outcome has the index, or the mask with a bit for each element. */
UG_APART struct ug_outcome ug_search(const struct ug_machine *machine, const struct ug_rule_step *step,
                                     bool gives_index)
{
    unsigned mode = step->detail, count = 16 >> (mode & 1);
    struct ug_string a, b;
    struct ug_bits matches = {0, 0};
    ug_read_operand(machine, step, 0, &a);
    ug_read_operand(machine, step, 1, &b);
    for (unsigned n = 0; n < count; n++) {
        enum ug_truth found = ug_match(mode, &a, &b, n, count);
        enum ug_truth inverts = !(mode & 0x10) ? UG_FALSE : mode & 0x20 ? b.valid[n] : UG_TRUE;
        matches.value |= (uint64_t)(found != inverts) << n;
        matches.undefined |= (uint64_t)(found == UG_UNSURE || inverts == UG_UNSURE) << n;
    }
    uint64_t status = ug_flag(UG_FLAG_CF, ug_may_or_may_not_be_zero(matches)) |
                      ug_flag(UG_FLAG_OF, matches.undefined & 1) |
                      ug_flag(UG_FLAG_SF, a.valid[count - 1] == UG_UNSURE) |
                      ug_flag(UG_FLAG_ZF, b.valid[count - 1] == UG_UNSURE);
    if (!gives_index || !matches.undefined)
        return (struct ug_outcome){matches.undefined, status};
    unsigned first = mode & 0x40 ? 63 - __builtin_clzll(ug_most(matches)) : __builtin_ctzll(ug_most(matches));
    return (struct ug_outcome){matches.undefined >> first & 1 ? 2 * count - 1 : 0, status};
}
