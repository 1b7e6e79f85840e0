/* Caches that replace the least recently used line, and branch predictors.
 *
 * Probes settle hits in the first levels by themselves, and send the rest here.
 * Threads share the last level with no lock: a race can lose or double a line, and does no other harm. */
#include "simulator.h"

#include "accesses.h"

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

/* Each active lane is a reference. Under an opmask, and where lanes are bytes, all together are one. */
UG_HELPER(lanes)
{
    const struct ug_reference *reference = ug_site_data(site);
    const struct ug_access *access = (const void *)(reference + 1);
    uint64_t addresses[UG_MOST_LANES], active = ug_lanes(guest, access, input, addresses);
    bool is_one = access->kind != UG_ACCESS_GATHERED &&
                  (access->mask_file == UG_ACCESS_MASK_OPMASK || access->size == 1);
    for (; active; active = is_one ? 0 : active & (active - 1)) {
        uint64_t first = addresses[__builtin_ctzll(active)];
        uint64_t last = is_one ? addresses[63 - __builtin_clzll(active)] : first;
        count(guest, site, 0);
        refer(guest, site, &ug_simulation.data, first, last - first + access->size, time_of(guest, reference),
              1);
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
