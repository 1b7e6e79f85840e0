/* The helpers of the careful variant, which follow each bit through an instruction. */
#include "guards.h"
#include "memcheck.h"
#include "propagate.h"

struct step {
    struct ug_stepper stepper;
    struct ug_guest *guest;
    bool is_lenient;
    bool has_misread; /* then its write is the same error */
    bool is_taken;
    bool has_joined;               /* it is an excused branch, and goes straight to where its ways meet */
    const struct ug_guard *guards; /* of a branch, or NULL */
    uint32_t origin;               /* of what is undefined in its result */
    uint32_t address_origin;
};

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
UG_APART void load_with_holes(struct step *step, uint64_t address, size_t size, uint8_t *to)
{
    uint64_t holes = holes_in(step->guest, address, size);
    bool is_partial = ug_memcheck_settings.allows_partial_loads && size >= 4 && !(size & (size - 1)) &&
                      address % size == 0 && holes != ug_low_bits(size);
    bool is_excused = is_partial || step->is_lenient;
    for (size_t byte = 0; byte < size; byte++)
        if (holes >> byte & 1)
            to[byte] = is_excused ? UG_UNDEFINED : 0;
    if (holes && !is_excused) {
        report_invalid(step->guest, UG_INVALID_READ, address, size, NULL);
        step->has_misread = true;
        memset(to, 0, size);
    }
}

UG_INLINE bool ug_load_shadow(const struct ug_stepper *stepper, uint64_t address, size_t size, void *to)
{
    struct step *step = (struct step *)stepper;
    uint64_t unused, undefined;
    if (ug_unlikely(!is_shadowed(address, size))) {
        memset(to, 0, size);
        return false;
    }
    copy_bytes(to, ug_shadow(address), size);
    if (ug_unlikely(!is_plainly_addressable(step->guest, address, size)))
        load_with_holes(step, address, size, to);
    if (tracks_origins() && (undefined = first_nonzero(address, size)) != NOWHERE)
        step->origin = origin_at(step->guest, undefined);
    return ug_peek_word(&unused, address & -8) && ug_peek_word(&unused, (address + size - 1) & -8);
}

UG_APART void store_bytewise(const struct step *step, uint64_t address, size_t size, const uint8_t *from)
{
    uint64_t holes = holes_in(step->guest, address, size);
    if (holes && !step->has_misread)
        report_invalid(step->guest, UG_INVALID_WRITE, address, size, NULL);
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
        store_bytewise((const struct step *)stepper, address, size, from);
    define_if_shared(address, size);
    for (size_t byte = 0; tracks_origins() && byte < size; byte++)
        if (((const uint8_t *)from)[byte]) {
            set_origin(address + byte, 1, ((const struct step *)stepper)->origin);
            byte += ~(address + byte) % 4;
        }
}

static bool ug_try_load(const struct ug_stepper *stepper, uint64_t address, size_t size, struct ug_bits *bits)
{
    *bits = (struct ug_bits){0, 0};
    if (!is_shadowed(address, size) || holes_in(((const struct step *)stepper)->guest, address, size))
        return false;
    copy_bytes(&bits->undefined, ug_shadow(address), size);
    return ug_peek(&bits->value, address, size) == size;
}

static void give_origin(struct ug_checking *state, uint64_t registers, uint32_t origin)
{
    for (; registers; registers &= registers - 1)
        state->origins[__builtin_ctzll(registers)] = origin;
}

/* Where the two ways from an excused branch meet, what only one of them has computed is undefined. */
UG_HELPER(join_ways)
{
    struct ug_checking *state = checking(guest);
    for (unsigned number = 0; number < 16; number++)
        if (state->differences[number] && number != UG_RSP) {
            if (!(state->dirty >> number & 1))
                state->origins[number] = state->doubt;
            ((uint64_t *)ug_shadow_registers(guest))[number] |= state->differences[number];
            state->dirty |= 1ull << number;
        }
}

static void ug_report_condition(const struct ug_stepper *stepper)
{
    const struct step *step = (const struct step *)stepper;
    struct ug_guest *guest = step->guest;
    for (const struct ug_guard *guard = step->guards; guard && guard->size; guard = ug_next_guard(guard))
        if (ug_try_guard(stepper, guard, checking(guest)->differences)) {
            checking(guest)->doubt = step->origin;
            if (guard->is_taken == step->is_taken)
                ug_jump(guest, guest->pc + guard->distance, UG_GUARDING);
            else
                ((struct step *)step)->has_joined = true;
            return;
        }
    report_undefined(guest, UG_UNDEFINED_CONDITION, 0, 0, NULL, step->origin);
}

static void ug_report_address(const struct ug_stepper *stepper, size_t size)
{
    const struct step *step = (const struct step *)stepper;
    uint32_t origin = step->address_origin ? step->address_origin : step->origin;
    report_undefined(step->guest, UG_UNDEFINED_ADDRESS, 0, size, NULL, origin);
}

static uint32_t origin_among(const struct ug_checking *state, uint64_t registers)
{
    return (registers &= state->dirty) ? state->origins[__builtin_ctzll(registers)] : 0;
}

static void take_step(struct ug_guest *guest, struct step *step, const struct ug_shadow_program *program)
{
    struct ug_checking *state = checking(guest);
    step->stepper = (struct ug_stepper){(uint64_t *)ug_shadow_registers(guest),
                                        &state->dirty,
                                        guest->registers,
                                        ug_flags(guest),
                                        guest->pc,
                                        0};
    step->guest = guest;
    if (tracks_origins()) {
        uint64_t only_read = program->touched & ~program->written & state->dirty;
        step->origin = origin_among(state, only_read ? only_read : program->touched);
        step->address_origin = origin_among(state, program->addressing);
    }
    ug_propagate(&step->stepper, program);
    if (tracks_origins())
        give_origin(state, program->written & state->dirty, step->origin);
}

/* The data are the instruction's program. */
UG_HELPER(step)
{
    take_step(guest, &(struct step){.is_lenient = false}, ug_site_data(site));
}

UG_HELPER(lenient_step)
{
    take_step(guest, &(struct step){.is_lenient = true}, ug_site_data(site));
}

/* The input is whether it is taken. In the data, its guards come before its program. */
UG_HELPER(guarded_branch)
{
    struct step step = {.is_taken = input, .guards = ug_site_data(site)};
    const struct ug_guard *last = step.guards;
    while (last->size)
        last = ug_next_guard(last);
    take_step(guest, &step, (const void *)(last + 1));
    if (step.has_joined)
        ug_helper_join_ways(guest, site, input);
}
