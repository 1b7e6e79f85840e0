/* Tries a guard of guards.py on copies of the registers. It changes nothing of the program's. */
#pragma once

#include "machine.h"

/* The includer defines this. It gives false if the program may not read there. */
static bool ug_try_load(const struct ug_stepper *guest, uint64_t address, size_t size, struct ug_bits *bits);

enum { UG_TRIED_CF = 1, UG_TRIED_ZF = 2, UG_TRIED_SF = 4, UG_TRIED_OF = 8, UG_TRIED_PF = 16 };

struct ug_trial {
    struct ug_bits registers[16];
    struct ug_bits flags; /* of UG_TRIED_ bits */
};

UG_INLINE const struct ug_guard *ug_next_guard(const struct ug_guard *guard)
{
    return (const void *)((const char *)guard + guard->size);
}

/* Conditions come in pairs, of which the second is the opposite (Intel SDM vol. 1, appendix B). */
static struct ug_bits ug_try_condition(struct ug_bits flags, unsigned condition)
{
    enum { LESS = UG_TRIED_SF | UG_TRIED_OF };
    static const uint8_t needs[] = {UG_TRIED_OF, UG_TRIED_CF, UG_TRIED_ZF, UG_TRIED_CF | UG_TRIED_ZF,
                                    UG_TRIED_SF, UG_TRIED_PF, LESS,        LESS | UG_TRIED_ZF};
    uint64_t set = flags.value & needs[condition / 2];
    if ((set & LESS) == LESS)
        set -= LESS;
    return (struct ug_bits){!!set ^ (condition & 1), !!(flags.undefined & needs[condition / 2])};
}

static bool ug_try_operand(const struct ug_stepper *guest, const struct ug_trial *trial,
                           const struct ug_guard_step *step, unsigned which, unsigned size,
                           struct ug_bits *bits)
{
    if (which <= UG_GUARD_CONSTANT) {
        *bits = which < 16 ? trial->registers[which] : (struct ug_bits){step->constant, 0};
        bits->value &= ug_ones(size), bits->undefined &= ug_ones(size);
        return true;
    }
    struct ug_bits base = {step->base == UG_GUARD_FROM_BRANCH ? guest->pc : 0, 0}, index = {0, 0};
    if (step->base < 16)
        base = trial->registers[step->base];
    if (step->index < 16)
        index = trial->registers[step->index];
    *bits = (struct ug_bits){base.value + (index.value << step->shift) + step->displacement,
                             -(uint64_t)!!(base.undefined | index.undefined)};
    return which == UG_GUARD_ADDRESS || (!bits->undefined && ug_try_load(guest, bits->value, size, bits));
}

/* Gives the result, and sets the flags. The operands are moved to the top, where any size is like 8. */
static struct ug_bits ug_try_arithmetic(const struct ug_guard_step *step, struct ug_bits a, struct ug_bits b,
                                        struct ug_bits *flags)
{
    unsigned spare = 64 - 8 * step->left_size;
    uint64_t x = a.value << spare, y = b.value << spare, value, undefined = a.undefined | b.undefined;
    bool carry = false, overflow = false, cancels = step->left == step->right;
    int64_t unused;
    switch (step->operation) {
    case UG_GUARD_AND:
        value = x & y, undefined &= ug_most(a) & ug_most(b);
        break;
    case UG_GUARD_OR:
        value = x | y, undefined &= ~ug_least(a) & ~ug_least(b);
        break;
    case UG_GUARD_XOR:
        value = x ^ y, undefined *= !cancels;
        break;
    case UG_GUARD_ADD:
        carry = __builtin_add_overflow(x, y, &value), undefined |= -undefined;
        overflow = __builtin_add_overflow((int64_t)x, (int64_t)y, &unused);
        break;
    default:
        carry = __builtin_sub_overflow(x, y, &value), undefined = cancels ? 0 : undefined | -undefined;
        overflow = __builtin_sub_overflow((int64_t)x, (int64_t)y, &unused);
    }
    undefined <<= spare;
    flags->value =
        carry * UG_TRIED_CF | !value * UG_TRIED_ZF | (value >> 63) * UG_TRIED_SF | overflow * UG_TRIED_OF;
    flags->undefined = !undefined ? UG_TRIED_PF : value & ~undefined ? ~UG_TRIED_ZF : ~0;
    return (struct ug_bits){value >> spare, undefined >> spare};
}

static struct ug_bits ug_try_step(const struct ug_guard_step *step, struct ug_bits a, struct ug_bits b,
                                  struct ug_bits *flags)
{
    unsigned count = b.value & (step->left_size == 8 ? 63 : 31);
    uint64_t all = -(uint64_t)!!b.undefined;
    switch (step->operation) {
    case UG_GUARD_COPY:
        return b;
    case UG_GUARD_SIGN_EXTEND:
        return (struct ug_bits){ug_signed(b.value, step->right_size),
                                ug_signed(b.undefined, step->right_size)};
    case UG_GUARD_SET:
        return ug_try_condition(*flags, step->condition);
    case UG_GUARD_SHIFT_LEFT:
        flags->undefined = ~0ull;
        return (struct ug_bits){a.value << count, a.undefined << count | all};
    case UG_GUARD_SHIFT_RIGHT:
        flags->undefined = ~0ull;
        return (struct ug_bits){a.value >> count, a.undefined >> count | all};
    case UG_GUARD_TEST_BIT:
        count %= 8 * step->left_size;
        *flags = (struct ug_bits){a.value >> count & UG_TRIED_CF, a.undefined >> count | all | ~UG_TRIED_CF};
        return a;
    }
    return ug_try_arithmetic(step, a, b, flags);
}

/* Whether defined values lead this way to where the other leads. If so, `differences` gets the bits of each
 * general register that depend on which way was taken. */
static bool ug_try_guard(const struct ug_stepper *guest, const struct ug_guard *guard,
                         uint64_t differences[16])
{
    struct ug_trial trial;
    trial.flags = (struct ug_bits){0, ~0ull};
    for (unsigned n = 0; n < 16; n++)
        trial.registers[n] = (struct ug_bits){guest->registers[n], guest->shadow[n]};
    for (const struct ug_guard_step *step = (const void *)(guard + 1);; step++) {
        struct ug_bits a, b;
        if (step->operation == UG_GUARD_END)
            return false;
        if (step->operation == UG_GUARD_LEAVE) {
            if (ug_least(ug_try_condition(trial.flags, step->condition)))
                break;
            continue;
        }
        if (!ug_try_operand(guest, &trial, step, step->left, step->left_size, &a) ||
            !ug_try_operand(guest, &trial, step, step->right, step->right_size, &b))
            return false;
        a = ug_try_step(step, a, b, &trial.flags);
        if (step->keeps_result) {
            struct ug_bits *to = &trial.registers[step->left];
            uint64_t new = ug_ones(step->left_size), kept = step->left_size < 4 ? ~new : 0;
            to->value = (to->value & kept) | (a.value & new);
            to->undefined = (to->undefined & kept) | (a.undefined & new);
        }
    }
    for (unsigned n = 0; n < 16; n++)
        differences[n] = (trial.registers[n].value ^ guest->registers[n]) |
                         (trial.registers[n].undefined ^ guest->shadow[n]);
    return true;
}
