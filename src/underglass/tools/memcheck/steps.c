/* The helpers for what the probes cannot decide. */
#include "memcheck.h"
#include "propagate.h"

struct ug_memcheck_settings ug_memcheck_settings;

struct step {
    struct ug_stepper stepper;
    struct ug_guest *guest;
    bool is_lenient;
};

void define_registers(struct ug_guest *guest, uint64_t registers)
{
    uint8_t *shadow = ug_shadow_registers(guest);
    registers &= checking(guest)->dirty;
    checking(guest)->dirty &= ~registers;
    for (; registers; registers &= registers - 1) {
        unsigned bit = __builtin_ctzll(registers);
        if (bit <= UG_DIRTY_FLAGS)
            ((uint64_t *)shadow)[bit] = 0;
        else if (bit == UG_DIRTY_X87)
            memset(shadow + UG_SHADOW_X87_CODES, 0, UG_SHADOW_OPMASKS - UG_SHADOW_X87_CODES);
        else if (bit < UG_DIRTY_VECTORS)
            ((uint64_t *)(shadow + UG_SHADOW_OPMASKS))[bit - UG_DIRTY_OPMASKS] = 0;
        else
            for (unsigned word = 0; word < 8; word++)
                ((volatile uint64_t *)(shadow + UG_SHADOW_VECTORS))[8 * (bit - UG_DIRTY_VECTORS) + word] = 0;
    }
}
_Static_assert(UG_SHADOW_FLAGS == 8 * UG_DIRTY_FLAGS, "the flags follow the general registers");

void check_register(struct ug_guest *guest, unsigned number, unsigned size, uint64_t kind, const char *name)
{
    if (ug_likely(!(((uint64_t *)ug_shadow_registers(guest))[number] & ug_ones(size))))
        return;
    report(guest, kind, 0, size, name);
    define_registers(guest, 1ull << number);
}

/* The data are the registers that the block reads, and those that it only overwrites. */
UG_HELPER(dirty_block)
{
    const loose_word *masks = ug_site_data(site);
    if (checking(guest)->dirty & masks[0])
        ug_jump(guest, site->address, UG_CAREFUL);
    else
        define_registers(guest, masks[1]);
}

/* Defined values are about to be stored where there were none. The data are Runs. */
UG_HELPER(first_store)
{
    const struct ug_run *run = ug_site_data(site), *end = run + site->size / sizeof *run;
    for (; run < end; run++) {
        uint64_t address = input + run->start;
        if (ug_unlikely(is_below_stack(guest, address)))
            return ug_jump(guest, site->address, UG_CAREFUL);
        uint8_t *shadow = ug_shadow(address);
        for (unsigned left = run->size; left; left -= left < 8 ? left : 8, shadow += 8) {
            if (ug_unlikely(has_hole(*(loose_word *)shadow & ug_ones(left < 8 ? left : 8))))
                return ug_jump(guest, site->address, UG_CAREFUL);
            if (left >= 8)
                *(loose_word *)shadow = 0;
            else if (left == 4)
                __builtin_memset(shadow, 0, 4);
            else
                for (unsigned byte = 0; byte < left; byte++)
                    ((volatile uint8_t *)shadow)[byte] = 0;
        }
    }
}

/* A bit for each byte that may not be touched. */
static uint64_t holes_in(struct ug_guest *guest, uint64_t address, size_t size)
{
    if (is_below_stack(guest, address))
        return ug_low_bits(size);
    uint64_t holes = 0;
    for (size_t byte = 0; byte < size; byte++)
        holes |= (uint64_t)(ug_shadow(address)[byte] == UG_UNADDRESSABLE) << byte;
    return holes;
}

/* Whether the shadow shows that nothing is amiss, short of a close look. */
UG_INLINE bool is_plainly_addressable(struct ug_guest *guest, uint64_t address, size_t size)
{
    bool any_hole = false;
    for (size_t done = 0; done < size; done += 8)
        any_hole |= has_hole(*(const loose_word *)(ug_shadow(address) + done) &
                             ug_ones(size - done < 8 ? size - done : 8));
    return !any_hole && !is_below_stack(guest, address);
}

UG_INLINE void copy_bytes(void *to, const void *from, size_t size)
{
    size_t done = 0;
    if (__builtin_constant_p(size))
        return (void)__builtin_memcpy(to, from, size);
    for (; done + 8 <= size; done += 8)
        *(volatile loose_word *)((char *)to + done) = *(const loose_word *)((const char *)from + done);
    for (; done < size; done++)
        ((volatile char *)to)[done] = ((const char *)from)[done];
}

/* An aligned load cannot fault if any of it is valid, so compilers let one run past the end of an object. */
UG_APART void load_with_holes(const struct step *step, uint64_t address, size_t size, uint8_t *to)
{
    uint64_t holes = holes_in(step->guest, address, size);
    bool is_partial = ug_memcheck_settings.allows_partial_loads && size >= 4 && !(size & (size - 1)) &&
                      address % size == 0 && holes != ug_low_bits(size);
    bool is_excused = is_partial || step->is_lenient;
    for (size_t byte = 0; byte < size; byte++)
        if (holes >> byte & 1)
            to[byte] = is_excused ? UG_UNDEFINED : 0;
    if (holes && !is_excused) {
        report(step->guest, UG_INVALID_READ, address, size, NULL);
        memset(to, 0, size);
    }
}

UG_INLINE bool ug_load_shadow(const struct ug_stepper *stepper, uint64_t address, size_t size, void *to)
{
    const struct step *step = (const struct step *)stepper;
    uint64_t unused;
    if (ug_unlikely(!is_shadowed(address, size))) {
        memset(to, 0, size);
        return false;
    }
    copy_bytes(to, ug_shadow(address), size);
    if (ug_unlikely(!is_plainly_addressable(step->guest, address, size)))
        load_with_holes(step, address, size, to);
    return ug_peek_word(&unused, address & -8) && ug_peek_word(&unused, (address + size - 1) & -8);
}

UG_APART void store_bytewise(struct ug_guest *guest, uint64_t address, size_t size, const uint8_t *from)
{
    uint64_t holes = holes_in(guest, address, size);
    if (holes)
        report(guest, UG_INVALID_WRITE, address, size, NULL);
    for (size_t byte = 0; byte < size; byte++)
        if (!(holes >> byte & 1))
            ug_shadow(address)[byte] = from[byte] == UG_UNADDRESSABLE ? UG_UNADDRESSABLE - 1 : from[byte];
}

UG_INLINE void ug_store_shadow(const struct ug_stepper *stepper, uint64_t address, size_t size,
                               const void *from)
{
    struct ug_guest *guest = ((const struct step *)stepper)->guest;
    if (ug_unlikely(!is_shadowed(address, size)))
        return;
    bool is_plain = is_plainly_addressable(guest, address, size);
    for (size_t done = 0; done < size; done += 8) {
        uint64_t word = 0;
        if (size - done >= 8)
            word = *(const loose_word *)((const char *)from + done);
        else
            copy_bytes(&word, (const char *)from + done, size % 8);
        is_plain &= !has_hole(word);
    }
    if (ug_likely(is_plain))
        copy_bytes(ug_shadow(address), from, size);
    else
        store_bytewise(guest, address, size, from);
}

static void ug_report_condition(const struct ug_stepper *stepper)
{
    report(((const struct step *)stepper)->guest, UG_UNDEFINED_CONDITION, 0, 0, NULL);
}

static void ug_report_address(const struct ug_stepper *stepper, size_t size)
{
    report(((const struct step *)stepper)->guest, UG_UNDEFINED_ADDRESS, 0, size, NULL);
}

static void take_step(struct ug_guest *guest, const struct ug_site *site, bool is_lenient)
{
    struct step step = {
        {(uint64_t *)ug_shadow_registers(guest), &checking(guest)->dirty, guest->registers, ug_flags(guest),
         guest->pc, 0},
        guest,
        is_lenient,
    };
    ug_propagate(&step.stepper, ug_site_data(site));
}

/* The data are the instruction's program. */
UG_HELPER(step)
{
    take_step(guest, site, false);
}

UG_HELPER(lenient_step)
{
    take_step(guest, site, true);
}

/* rep movs and rep stos. The data are the size of an element. */

#define DIRECTION_FLAG 0x400

/* Gives the number of bytes, and how far below the pointers they start. */
static uint64_t repeated_size(struct ug_guest *guest, unsigned unit, uint64_t *before)
{
    check_register(guest, UG_RCX, 8, UG_UNDEFINED_CONDITION, NULL);
    uint64_t count = guest->registers[UG_RCX], size = count >> 40 ? 0 : count * unit;
    if (size)
        check_register(guest, UG_RDI, 8, UG_UNDEFINED_ADDRESS, NULL);
    *before = guest->flags & DIRECTION_FLAG ? size - unit : 0;
    return size;
}

UG_HELPER(repeat_copy)
{
    unsigned unit = *(const uint8_t *)ug_site_data(site);
    uint64_t before, size = repeated_size(guest, unit, &before);
    uint64_t to = guest->registers[UG_RDI] - before, from = guest->registers[UG_RSI] - before;
    if (!size)
        return;
    check_register(guest, UG_RSI, 8, UG_UNDEFINED_ADDRESS, NULL);
    check_access(guest, UG_INVALID_READ, from, size, unit);
    check_access(guest, UG_INVALID_WRITE, to, size, unit);
    /* A copy onto what it has yet to read repeats its first bytes. */
    uint64_t ahead = before ? from - to : to - from, period = ahead && ahead < size ? ahead : size;
    for (uint64_t done = 0; done < size; done += period) {
        uint64_t part = size - done < period ? size - done : period,
                 offset = before ? size - done - part : done;
        copy_shadow(to + offset, from + offset, part);
    }
}

UG_HELPER(repeat_fill)
{
    unsigned unit = *(const uint8_t *)ug_site_data(site);
    uint64_t before, size = repeated_size(guest, unit, &before), to = guest->registers[UG_RDI] - before;
    check_access(guest, UG_INVALID_WRITE, to, size, unit);
    set_addressable(to, size, *(uint64_t *)ug_shadow_registers(guest) & ug_ones(unit) ? UG_UNDEFINED : 0);
}
