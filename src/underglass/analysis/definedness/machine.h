/* What the includer of propagate.h provides, and how steps reach shadows and values.
 *
 * A shadow bit of 1 is undefined. Values are always those from before the instruction. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "definedness_layouts.h"

#define UG_INLINE static inline __attribute__((always_inline))
#define UG_APART static __attribute__((noinline))

/* A thread that is about to run an instruction. Its vector, opmask and MMX registers are in the processor. */
struct ug_stepper {
    uint64_t *shadow;          /* UG_SHADOW_SIZE bytes, laid out as the register file */
    uint64_t *dirty;           /* a bit for each register that holds an undefined bit */
    const uint64_t *registers; /* the 16 general ones, in the order of their encodings */
    uint64_t rflags;           /* only the six status flags count */
    uint64_t pc;               /* of the instruction */
    uint64_t gs_base;          /* the program's. Its fs base is the processor's */
};

/* The includer defines these four, best as inline: the sizes 1, 2, 4 and 8 come as constants. No size is
 * above 64. ug_load_shadow always fills `to`, and gives false if reading the data itself might fault. */
static bool ug_load_shadow(const struct ug_stepper *guest, uint64_t address, size_t size, void *to);
static void ug_store_shadow(const struct ug_stepper *guest, uint64_t address, size_t size, const void *from);
static void ug_report_condition(const struct ug_stepper *guest);
static void ug_report_address(const struct ug_stepper *guest, size_t size);

struct ug_machine {
    const struct ug_stepper *guest;
    uint64_t *shadow;
    const uint64_t *registers;
    bool reported;                       /* so a register that is only read may have become defined */
    uint64_t values[UG_SHADOW_SIZE / 8]; /* only what steps have fetched or loaded */
};

/* A value, and which of its bits are undefined. */
struct ug_bits {
    uint64_t value, undefined;
};

UG_INLINE uint64_t ug_least(struct ug_bits x)
{
    return x.value & ~x.undefined;
}

UG_INLINE uint64_t ug_most(struct ug_bits x)
{
    return x.value | x.undefined;
}

/* `size` bytes of ones, up to 8. */
UG_INLINE uint64_t ug_ones(unsigned size)
{
    static const uint64_t ones[] = {
        0, 0xff, 0xffff, 0xffffff, 0xffffffff, 0xffffffffff, 0xffffffffffff, 0xffffffffffffff, ~0ull};
    return ones[size];
}

UG_INLINE uint64_t ug_low_bits(uint64_t count)
{
    return count < 64 ? (1ull << count) - 1 : ~0ull;
}

UG_INLINE int64_t ug_signed(uint64_t value, unsigned size)
{
    return (int64_t)(value << (64 - 8 * size)) >> (64 - 8 * size);
}

/* No lane crosses a word. Whole words are read and written, so that each load can be served by a store. */
UG_INLINE uint64_t ug_get(const uint64_t *words, unsigned offset, unsigned size)
{
    return words[offset / 8] >> offset % 8 * 8 & ug_ones(size);
}

UG_INLINE void ug_put(uint64_t *words, unsigned offset, unsigned size, uint64_t value)
{
    if (size == 8) {
        words[offset / 8] = value;
        return;
    }
    uint64_t mask = ug_ones(size) << offset % 8 * 8;
    words[offset / 8] = (words[offset / 8] & ~mask) | (value << offset % 8 * 8 & mask);
}

UG_INLINE struct ug_bits ug_bits_at(const struct ug_machine *machine, const void *step, unsigned offset,
                                    unsigned size)
{
    if (offset & UG_IN_STEP)
        return (struct ug_bits){ug_get(step, offset - UG_IN_STEP, size), 0};
    const uint64_t *values = offset < UG_SHADOW_FLAGS ? machine->registers : machine->values;
    return (struct ug_bits){ug_get(values, offset, size), ug_get(machine->shadow, offset, size)};
}

UG_INLINE struct ug_bits ug_lane(const struct ug_machine *machine, const void *step,
                                 struct ug_shadow_operand operand, unsigned lane)
{
    return ug_bits_at(machine, step, operand.at + lane * operand.stride, operand.size);
}

/* These two take runs of any size. */
UG_INLINE bool ug_any_undefined(const uint64_t *shadow, unsigned offset, unsigned size)
{
    uint64_t found = 0;
    if (offset & UG_IN_STEP)
        return false;

    for (; size > 8; size -= 8, offset += 8)
        found |= shadow[offset / 8];
    return found | ug_get(shadow, offset, size);
}

UG_INLINE void ug_fill(uint64_t *shadow, unsigned offset, unsigned size, uint64_t word)
{
    unsigned head = -offset % 8;
    if (head && head < size) {
        ug_put(shadow, offset, head, word);
        offset += head, size -= head;
    }
    for (; size > 8; size -= 8, offset += 8)
        shadow[offset / 8] = word;
    ug_put(shadow, offset, size, word);
}

UG_INLINE uint64_t ug_flag(unsigned flag, bool set)
{
    return (uint64_t)set << 8 * flag;
}

UG_INLINE void ug_fetch(struct ug_machine *machine, unsigned which, unsigned offset)
{
    uint64_t *to = &machine->values[offset / 8], stub;
    if (which == UG_FETCH_FLAGS) {
        uint64_t rflags = machine->guest->rflags;
        *to = ug_flag(UG_FLAG_CF, rflags & 1) | ug_flag(UG_FLAG_PF, rflags & 4) |
              ug_flag(UG_FLAG_ZF, rflags & 0x40) | ug_flag(UG_FLAG_SF, rflags & 0x80) |
              ug_flag(UG_FLAG_OF, rflags & 0x800);
        return;
    }
    /* A stub of 16 bytes for each register. Each needs no more of the processor than the instruction does. */
#define UG_8 "0,1,2,3,4,5,6,7"
#define UG_16 UG_8 ",8,9,10,11,12,13,14,15"
#define UG_32 UG_16 ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#define UG_STUBS(numbers, store) ".irp n," numbers "\n.balign 16\n" store "\\n, (%2)\njmp 2f\n.endr\n"
    __asm__ volatile(
        "lea 1f(%%rip), %0\nadd %1, %0\njmp *%0\n.balign 16\n1:\n" UG_STUBS(UG_16, "movups %%xmm")
            UG_STUBS(UG_16, "vmovups %%ymm") UG_STUBS(UG_32, "vmovups %%zmm") UG_STUBS(UG_8, "kmovq %%k")
                UG_STUBS(UG_8, "movq %%mm") "2:"
        : "=&r"(stub)
        : "r"(16ul * which), "r"(to)
        : "memory", "cc");
#undef UG_STUBS
#undef UG_32
#undef UG_16
#undef UG_8
}
