/* Caches that replace the least recently used line, and branch predictors.
 *
 * Probes settle hits in the first levels by themselves, and send the rest here.
 * Threads share the last level with no lock: a race can lose or double a line, and does no other harm. */
#include "simulator.h"

#include "accesses.h"

struct ug_simulation ug_simulation; /* written by the controller */

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define USUAL_LINE_BITS 6
#define APART static __attribute__((noinline))

/* Of a first level. A spare Line for each way follows. */
struct set {
    uint64_t may_use_spares;
    struct ug_line *ways[];
};

static size_t size_of(const struct ug_level *level)
{
    return (size_t)(level->set_mask + 1) * level->set_size;
}

static void empty_first_level(struct ug_guest *guest, const struct ug_level *level)
{
    for (size_t set = 0; set < size_of(level); set += level->set_size) {
        struct ug_line **ways = ((struct set *)((char *)ug_local(guest) + level->sets + set))->ways;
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

/* With no branch, which could not be predicted. */
ALWAYS_INLINE uint64_t lesser(uint64_t one, uint64_t other)
{
    __asm__("cmp %0, %1; cmovb %1, %0" : "+r"(one) : "r"(other) : "cc");
    return one;
}

/* The way whose spare holds the line, or `way_count`. */
APART uint64_t find_spare(struct set *set, uint64_t way_count, uint64_t address)
{
    const struct ug_line *spares = (const void *)(set->ways + way_count);
    uint64_t found = way_count, any = 0;
    for (uint64_t way = 0; way < way_count; way++) {
        found = spares[way].address == address ? way : found;
        any |= spares[way].address;
    }
    set->may_use_spares = any;
    return found;
}

APART void move_to_spare(struct set *set, uint64_t way_count, const struct ug_line *place)
{
    struct ug_line *spares = (void *)(set->ways + way_count);
    for (uint64_t way = 0; way < way_count; way++)
        if (set->ways[way] == place)
            *(set->ways[way] = &spares[way]) = *place;
    set->may_use_spares = true;
}

ALWAYS_INLINE uint64_t least_recent(const struct set *set, uint64_t way_count)
{
    uint64_t span = 1ull << (63 - __builtin_clzll(2 * way_count - 1));
    uint64_t least[4] = {~0ull, ~0ull, ~0ull, ~0ull}; /* chains that the processor can follow side by side */
#pragma GCC unroll 12
    for (uint64_t way = 0; way < way_count; way++) {
        uint64_t rank = set->ways[way]->used * span + way;
        least[way % 4] = way < 4 ? rank : lesser(least[way % 4], rank);
    }
    return lesser(lesser(least[0], least[1]), lesser(least[2], least[3])) & (span - 1);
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
    struct set *set = (void *)(local + level->sets + (number & level->set_mask) * level->set_size);
    uint64_t way = ug_unlikely(set->may_use_spares) ? find_spare(set, way_count, address) : way_count;
    bool missed = way == way_count;
    if (ug_likely(missed))
        way = least_recent(set, way_count);
    /* Reading the place only after this store would make the processor wait to learn which way it is. */
    bool is_taken = place->address;
    set->ways[way]->address = 0;
    if (ug_unlikely(is_taken) && set->ways[way] != place)
        move_to_spare(set, way_count, place);
    *(set->ways[way] = place) = (struct ug_line){address, now};
    return missed;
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

/* `counter` is that of misses in the first level. */
APART void refer(struct ug_guest *guest, const struct ug_site *site, const struct ug_level *first,
                 uint64_t address, uint64_t size, uint64_t now, unsigned counter)
{
    const struct ug_level *last = &ug_simulation.last;
    uint64_t end = address + size - 1, number = address >> first->line_bits;
    bool missed = false;
    if (!ug_core(guest)->is_running)
        return;
    do
        missed |= misses_first(first, ug_local(guest), number, now, first->ways);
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

/* The same as `refer`, with no loop, for lines of the usual size. No reference has more than two. */
ALWAYS_INLINE void refer_quickly(struct ug_guest *guest, const struct ug_site *site,
                                 const struct ug_level *first, uint64_t input, uint64_t way_count)
{
    const struct ug_reference *reference = ug_site_data(site);
    const struct ug_level *last = &ug_simulation.last;
    uint64_t address = input + reference->start, now = time_of(guest, reference);
    uint64_t number = address >> first->line_bits, end = (address + reference->size - 1) >> first->line_bits;
    bool missed = misses_first(first, ug_local(guest), number, now, way_count);
    if (number != end)
        missed |= misses_first(first, ug_local(guest), end, now, way_count);
    if (!missed)
        return;
    count(guest, site, 0);
    missed = misses_last(last, number);
    if (number != end)
        missed |= misses_last(last, end);
    if (missed)
        count(guest, site, 1);
}

ALWAYS_INLINE void settle(struct ug_guest *guest, const struct ug_site *site, const struct ug_level *first,
                          uint64_t input)
{
    const struct ug_reference *reference = ug_site_data(site);
    bool is_usual = ug_core(guest)->is_running && first->line_bits == USUAL_LINE_BITS &&
                    ug_simulation.last.line_bits == USUAL_LINE_BITS;
    if (is_usual && first->ways == 8)
        refer_quickly(guest, site, first, input, 8);
    else if (is_usual && first->ways == 12)
        refer_quickly(guest, site, first, input, 12);
    else
        refer(guest, site, first, input + reference->start, reference->size, time_of(guest, reference), 0);
}

UG_HELPER(fetch)
{
    settle(guest, site, &ug_simulation.instructions, input);
}

UG_HELPER(access)
{
    settle(guest, site, &ug_simulation.data, input);
}

/* Each active lane is a reference. */
UG_HELPER(lanes)
{
    const struct ug_reference *reference = ug_site_data(site);
    const struct ug_access *access = (const void *)(reference + 1);
    uint64_t addresses[UG_MOST_LANES], now = time_of(guest, reference);
    for (uint64_t active = ug_lanes(guest, access, input, addresses); active; active &= active - 1) {
        count(guest, site, 0);
        refer(guest, site, &ug_simulation.data, addresses[__builtin_ctzll(active)], access->size, now, 1);
    }
}

/* One reference, from the first active lane to the last. */
UG_HELPER(span)
{
    const struct ug_reference *reference = ug_site_data(site);
    const struct ug_access *access = (const void *)(reference + 1);
    uint64_t addresses[UG_MOST_LANES], active = ug_lanes(guest, access, input + reference->start, addresses);
    if (!active)
        return;
    uint64_t first = addresses[__builtin_ctzll(active)], last = addresses[63 - __builtin_clzll(active)];
    refer(guest, site, &ug_simulation.data, first, last - first + access->size, time_of(guest, reference), 0);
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
