/* Caches that replace the least recently used line, and branch predictors.
 *
 * Probes settle hits in the first levels by themselves, and send the rest here.
 * Threads share the last level with no lock: a race can lose or double a line, and does no other harm. */
#include "simulator.h"

struct ug_simulation ug_simulation; /* written by the controller */

#define ALWAYS_INLINE static inline __attribute__((always_inline))

static size_t size_of(const struct ug_level *level)
{
    return (size_t)(level->set_mask + 1) * level->set_size;
}

static void empty_first_level(struct ug_guest *guest, const struct ug_level *level)
{
    for (size_t set = 0; set < size_of(level); set += level->set_size) {
        struct ug_line **ways = (void *)((char *)ug_local(guest) + level->sets + set);
        struct ug_line *spares = (void *)(ways + level->ways);
        for (uint32_t way = 0; way < level->ways; way++) {
            if (ways[way])
                ways[way]->address = 0;
            ways[way] = &spares[way];
            spares[way] = (struct ug_line){0};
        }
    }
}

static void empty_core(struct ug_guest *guest)
{
    empty_first_level(guest, &ug_simulation.instructions);
    empty_first_level(guest, &ug_simulation.data);
}

void ug_start_core(struct ug_guest *guest)
{
    if (ug_simulation.last.ways && !ug_simulation.last.sets)
        ug_simulation.last.sets = (uint64_t)ug_allocate(size_of(&ug_simulation.last));
    empty_core(guest);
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
    for (struct ug_guest *guest = NULL; (guest = ug_next_guest(guest));)
        empty_core(guest);
}

/* Caches. Each of these two brings a line in, and says whether it was missing. */

/* The least of these picks the way for a line: its own, else the least recently used. */
ALWAYS_INLINE uint64_t rank(struct ug_line *const *ways, uint64_t way, uint64_t span, uint64_t address)
{
    return ((ways[way]->used + 1) & -(uint64_t)(ways[way]->address != address)) * span + way;
}

/* With no branch, which could not be predicted. */
ALWAYS_INLINE uint64_t lesser(uint64_t one, uint64_t other)
{
    __asm__("cmp %0, %1; cmovb %1, %0" : "+r"(one) : "r"(other) : "cc");
    return one;
}

ALWAYS_INLINE bool misses_first(const struct ug_level *level, char *local, uint64_t number, uint64_t now,
                                uint64_t way_count)
{
    uint64_t address = number << level->line_bits;
    struct ug_line *place = (struct ug_line *)(local + level->directory) + (number & level->directory_mask);
    if (place->address == address) {
        place->used = now;
        return false;
    }
    struct ug_line **ways = (void *)(local + level->sets + (number & level->set_mask) * level->set_size);
    struct ug_line *spares = (void *)(ways + way_count);
    uint64_t least[2] = {~0ull, ~0ull}, span = 2ull << (63 - __builtin_clzll(way_count));
#pragma GCC unroll 8
    for (uint64_t way = 0; way < way_count; way++)
        least[way % 2] = lesser(least[way % 2], rank(ways, way, span, address));
    uint64_t best = lesser(least[0], least[1]), chosen = best & (span - 1);
    ways[chosen]->address = 0;
    for (uint64_t way = 0; place->address && way < way_count; way++)
        if (ways[way] == place) {
            *(ways[way] = &spares[way]) = *place;
            break;
        }
    *(ways[chosen] = place) = (struct ug_line){address, now};
    return best >= span;
}

ALWAYS_INLINE bool misses_last(const struct ug_level *level, uint64_t number)
{
    uint64_t *recent = (uint64_t *)level->sets, set = number & level->set_mask;
    uint64_t address = number << level->line_bits, moving = recent[set];
    if (moving == address)
        return false;
    recent[set] = address;
    uint64_t *way = recent + level->set_mask + 1 + set * (level->ways - 1), *end = way + level->ways - 1;
    while (moving != address && moving && way < end) {
        uint64_t displaced = *way;
        *way++ = moving;
        moving = displaced;
    }
    return moving != address;
}

static inline void count(struct ug_guest *guest, const struct ug_site *site, unsigned counter)
{
    const struct ug_reference *reference = ug_site_data(site);
    struct ug_core *core = ug_core(guest);
    ug_site_counters(guest, site)[counter] += core->weight;
    core->sums[reference->sum + counter] += core->weight;
}

/* `counter` is that of misses in the first level.  */
ALWAYS_INLINE void refer(struct ug_guest *guest, const struct ug_site *site, const struct ug_level *first,
                         uint64_t address, uint64_t size, uint64_t now, unsigned counter)
{
    const struct ug_level *last = &ug_simulation.last;
    uint64_t end = address + size - 1, number = address >> first->line_bits;
    bool missed = false;
    if (!ug_core(guest)->is_running)
        return;
    do
        missed |= first->ways == 8 ? misses_first(first, ug_local(guest), number, now, 8)
                                   : misses_first(first, ug_local(guest), number, now, first->ways);
    while (number++ < end >> first->line_bits);
    if (!missed)
        return;
    count(guest, site, counter);
    missed = false;
    number = address >> last->line_bits;
    do
        missed |= misses_last(last, number);
    while (number++ < end >> last->line_bits);
    if (missed)
        count(guest, site, counter + 1);
}

static inline uint64_t time_of(struct ug_guest *guest, const struct ug_reference *reference)
{
    return ug_core(guest)->clock - reference->age;
}

UG_HELPER(fetch)
{
    const struct ug_reference *reference = ug_site_data(site);
    refer(guest, site, &ug_simulation.instructions, input + reference->start, reference->size,
          time_of(guest, reference), 0);
}

UG_HELPER(access)
{
    const struct ug_reference *reference = ug_site_data(site);
    refer(guest, site, &ug_simulation.data, input, reference->size, time_of(guest, reference), 0);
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
    refer(guest, site, &ug_simulation.data, address, size, time_of(guest, ug_site_data(site)), 1);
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
