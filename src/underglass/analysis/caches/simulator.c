/* Caches that replace the least recently used line, and branch predictors.
 *
 * Probes settle references to the most recent line of a set, which change nothing, and send the rest here.
 * Threads share the last level with no lock: a race can lose or double a line, and does no other harm. */
#include "simulator.h"

struct ug_simulation ug_simulation; /* written by the controller */

static size_t size_of(const struct ug_level *level)
{
    return level->ways ? (size_t)(level->set_mask + 1) << level->stride_bits : 0;
}

void ug_start_core(struct ug_guest *guest)
{
    if (ug_simulation.last.ways && !ug_simulation.last.sets)
        ug_simulation.last.sets = (uint64_t)ug_allocate(size_of(&ug_simulation.last));
    ug_core(guest)->is_running = ug_simulation.is_running;
}

void ug_run_simulation(bool is_running)
{
    ug_simulation.is_running = is_running;
    for (struct ug_guest *guest = NULL; (guest = ug_next_guest(guest));)
        ug_core(guest)->is_running = is_running;
}

void ug_empty_caches(void)
{
    memset((void *)ug_simulation.last.sets, 0, size_of(&ug_simulation.last));
    for (struct ug_guest *guest = NULL; (guest = ug_next_guest(guest));) {
        char *local = ug_local(guest);
        memset(local + ug_simulation.instructions.sets, 0, size_of(&ug_simulation.instructions));
        memset(local + ug_simulation.data.sets, 0, size_of(&ug_simulation.data));
    }
}

/* Caches */

/* Brings in each line of a reference, and says whether any was missing. */
static inline __attribute__((always_inline)) bool misses(const struct ug_level *level, uint64_t base,
                                                         uint64_t address, uint64_t size)
{
    bool missed = false;
    uint32_t line_bits = level->line_bits, ways = level->ways;
    uint64_t number = address >> line_bits, last = (address + size - 1) >> line_bits;
    do {
        uint64_t *way = (uint64_t *)(base + level->sets + ((number & level->set_mask) << level->stride_bits));
        uint64_t *end = way + ways, line = number << line_bits, moving = line;
        do {
            uint64_t displaced = *way;
            *way++ = moving;
            moving = displaced;
        } while (moving != line && way < end);
        missed |= moving != line;
    } while (number++ < last);
    return missed;
}

static inline void count(struct ug_guest *guest, const struct ug_site *site, unsigned counter)
{
    const struct ug_reference *reference = ug_site_data(site);
    struct ug_core *core = ug_core(guest);
    ug_site_counters(guest, site)[counter] += core->weight;
    core->sums[reference->sum + counter] += core->weight;
}

/* `counter` is that of misses in the first level. */
static inline __attribute__((always_inline)) void refer(struct ug_guest *guest, const struct ug_site *site,
                                                        const struct ug_level *first, uint64_t address,
                                                        uint64_t size, unsigned counter)
{
    if (!ug_core(guest)->is_running || !misses(first, (uint64_t)ug_local(guest), address, size))
        return;
    count(guest, site, counter);
    if (misses(&ug_simulation.last, 0, address, size))
        count(guest, site, counter + 1);
}

UG_HELPER(fetch)
{
    const struct ug_reference *reference = ug_site_data(site);
    refer(guest, site, &ug_simulation.instructions, input + reference->start, reference->size, 0);
}

UG_HELPER(access)
{
    const struct ug_reference *reference = ug_site_data(site);
    refer(guest, site, &ug_simulation.data, input, reference->size, 0);
}

/* Accesses whose extent depends on registers */

/* There is a stub of 16 bytes for each register, in the order of UG_FILE_... */
static void read_register(unsigned which, uint8_t to[64])
{
#define EIGHT "0,1,2,3,4,5,6,7"
#define SIXTEEN EIGHT ",8,9,10,11,12,13,14,15"
#define THIRTY_TWO SIXTEEN ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#define STUBS(numbers, store) ".irp n," numbers "\n.balign 16\n" store "\\n, (%2)\njmp 2f\n.endr\n"
    uint64_t stub;
    __asm__ volatile("lea 1f(%%rip), %0\nadd %1, %0\njmp *%0\n.balign 16\n1:\n" STUBS(SIXTEEN, "movups %%xmm")
                         STUBS(SIXTEEN, "vmovups %%ymm") STUBS(THIRTY_TWO, "vmovups %%zmm")
                             STUBS(EIGHT, "kmovq %%k") STUBS(EIGHT, "movq %%mm") "2:"
                     : "=&r"(stub)
                     : "r"(16ul * which), "r"(to)
                     : "memory", "cc");
}

static int64_t signed_at(const void *place, unsigned size)
{
    return size == 8   ? *(const int64_t *)place
           : size == 4 ? *(const int32_t *)place
                       : *(const int16_t *)place;
}

/* A bit for each. */
static uint64_t active_lanes(const struct ug_scattered *access)
{
    _Alignas(8) uint8_t mask[64];
    uint64_t active = 0, all = ~0ull >> (64 - access->lanes);
    if (access->mask == UG_FILE_NONE)
        return all;
    read_register(access->mask, mask);
    if (access->mask >= UG_FILE_OPMASK && access->mask < UG_FILE_MMX) {
        for (unsigned first = 0; first < access->mask_bits; first += access->lanes)
            active |= *(const uint64_t *)mask >> first;
    } else {
        for (unsigned lane = 0; lane < access->lanes; lane++)
            active |= (uint64_t)(mask[(lane + 1) * access->first.size - 1] >> 7) << lane;
    }
    return active & all;
}

static void refer_and_count(struct ug_guest *guest, const struct ug_site *site, uint64_t address,
                            uint64_t size)
{
    count(guest, site, 0);
    refer(guest, site, &ug_simulation.data, address, size, 1);
}

UG_HELPER(scattered)
{
    const struct ug_scattered *access = ug_site_data(site);
    uint64_t active = active_lanes(access), size = access->first.size, packed = 0;
    _Alignas(8) uint8_t indexes[64];
    if (!active)
        return;
    switch (access->shape) {
    case UG_SHAPE_SPAN: {
        unsigned first = __builtin_ctzll(active), end = 64 - __builtin_clzll(active);
        refer_and_count(guest, site, input + first * size, (end - first) * size);
        break;
    }
    case UG_SHAPE_LANES:
        for (; active; active &= active - 1)
            refer_and_count(guest, site, input + __builtin_ctzll(active) * size, size);
        break;
    case UG_SHAPE_PACKED:
        for (; active; active &= active - 1)
            packed += size;
        refer_and_count(guest, site, input, packed);
        break;
    case UG_SHAPE_GATHERED:
        read_register(access->indexes, indexes);
        for (; active; active &= active - 1) {
            int64_t index =
                signed_at(&indexes[__builtin_ctzll(active) * access->index_size], access->index_size);
            refer_and_count(guest, site, input + (uint64_t)index * access->scale, size);
        }
        break;
    case UG_SHAPE_BIT:
        refer_and_count(guest, site, input + (signed_at(&guest->registers[access->indexes], size) >> 3), 1);
        break;
    case UG_SHAPE_TABLE:
        refer_and_count(guest, site, input + (uint8_t)guest->registers[access->indexes], 1);
    }
}

/* Branches */

UG_HELPER(branch)
{
    struct ug_core *core = ug_core(guest);
    uint64_t history = core->history % (1 << UG_PREDICTOR_HISTORY),
             spread = UG_PREDICTOR_SIZE >> UG_PREDICTOR_HISTORY;
    uint8_t *counter = &core->predictor[history * spread + site->address % spread];
    core->history = 2 * history + input;
    if (*counter >> 1 != input)
        count(guest, site, 0);
    *counter += input ? *counter < 3 : -(*counter > 0);
}

UG_HELPER(jump)
{
    uint64_t *predicted = &ug_core(guest)->targets[site->address % UG_PREDICTED_TARGETS];
    if (*predicted != input)
        count(guest, site, 0);
    *predicted = input;
}
