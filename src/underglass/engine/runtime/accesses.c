/* Where the lanes of an irregular access lie. Masks and indexes are read from the processor. */
#include "accesses.h"

#define EIGHT "0,1,2,3,4,5,6,7"
#define SIXTEEN EIGHT ",8,9,10,11,12,13,14,15"
#define THIRTY_TWO SIXTEEN ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"

/* Picks one of a row of stores, 16 bytes apart. Each needs no more of the processor than the access does. */
#define STORE_REGISTER(store, numbers, number, to)                                                           \
    do {                                                                                                     \
        uint64_t stub;                                                                                       \
        __asm__ volatile("lea 1f(%%rip), %0; add %1, %0; jmp *%0; .balign 16; 1:\n"                          \
                         ".irp n," numbers "\n.balign 16\n" store "\\n, (%2)\njmp 2f\n.endr\n2:"             \
                         : "=&r"(stub)                                                                       \
                         : "r"(16ul * (number)), "r"(to)                                                     \
                         : "memory", "cc");                                                                  \
    } while (0)

static void read_vector(unsigned number, unsigned size, uint8_t to[64])
{
    if (size > 32 || number >= 16)
        STORE_REGISTER("vmovups %%zmm", THIRTY_TWO, number, to);
    else if (size > 16)
        STORE_REGISTER("vmovups %%ymm", SIXTEEN, number, to);
    else
        STORE_REGISTER("movups %%xmm", SIXTEEN, number, to);
}

static uint64_t low_bits(unsigned count)
{
    return count < 64 ? (1ull << count) - 1 : ~0ull;
}

static int64_t extended(uint64_t number, unsigned size)
{
    return (int64_t)(number << (64 - 8 * size)) >> (64 - 8 * size);
}

uint64_t ug_active_lanes(const struct ug_access *access)
{
    uint8_t bytes[64];
    uint64_t mask = 0, active = 0;
    if (access->mask_file == UG_ACCESS_MASK_NONE)
        return low_bits(access->count);
    if (access->mask_file == UG_ACCESS_MASK_OPMASK) {
        if (access->mask_bits > 16)
            STORE_REGISTER("kmovq %%k", EIGHT, access->mask, &mask);
        else
            STORE_REGISTER("kmovw %%k", EIGHT, access->mask, &mask);
        for (unsigned first = 0; first < access->mask_bits; first += access->count)
            active |= (mask & low_bits(access->mask_bits)) >> first;
        return active & low_bits(access->count);
    }
    if (access->mask_file == UG_ACCESS_MASK_MMX)
        STORE_REGISTER("movq %%mm", EIGHT, access->mask, bytes);
    else
        read_vector(access->mask, access->size * access->count, bytes);
    for (unsigned lane = 0; lane < access->count; lane++)
        active |= (uint64_t)(bytes[(lane + 1) * access->size - 1] >> 7) << lane;
    return active;
}

uint64_t ug_lanes(const struct ug_guest *guest, const struct ug_access *access, uint64_t address,
                  uint64_t addresses[UG_MOST_LANES])
{
    uint64_t active = ug_active_lanes(access), size = access->size;
    _Alignas(8) uint8_t indexes[64 + 8] = {0};
    if (access->kind == UG_ACCESS_GATHERED)
        read_vector(access->index, access->index_size * access->count, indexes);
    else if (access->kind == UG_ACCESS_BIT_STRING)
        address += extended(guest->registers[access->index], size) >> 3 & -size;
    else if (access->kind == UG_ACCESS_TABLE)
        address += (uint8_t)guest->registers[access->index];
    else if (access->kind == UG_ACCESS_LINE)
        address &= -size;
    for (unsigned lane = 0; lane < access->count; lane++) {
        addresses[lane] = address;
        if (access->kind == UG_ACCESS_GATHERED) {
            uint64_t index;
            __builtin_memcpy(&index, indexes + lane * access->index_size, sizeof index);
            addresses[lane] += (uint64_t)extended(index, access->index_size) * access->scale;
        } else if (access->kind != UG_ACCESS_PACKED || active >> lane & 1) {
            address += size;
        }
    }
    return active;
}

static void move_shadow(struct ug_guest *guest, const struct ug_access *access, uint64_t address, bool inward)
{
    uint64_t addresses[UG_MOST_LANES], active = ug_lanes(guest, access, address, addresses);
    uint8_t *own = (uint8_t *)guest + UG_SHADOW_ACCESSES + access->number * UG_SHADOW_ACCESS_STRIDE;
    for (unsigned lane = 0; lane < access->count; lane++) {
        bool counts = active >> lane & 1 && ug_has_shadow(addresses[lane]);
        volatile uint8_t *shadow = ug_shadow(addresses[lane]);
        for (unsigned byte = 0; byte < access->size; byte++, own++)
            if (inward)
                *own = counts ? shadow[byte] : 0;
            else if (counts)
                shadow[byte] = *own;
    }
}

UG_HELPER(fetch_lanes)
{
    move_shadow(guest, ug_site_data(site), input, true);
}

UG_HELPER(return_lanes)
{
    move_shadow(guest, ug_site_data(site), input, false);
}
