/* Caches that replace the least recently used line, and branch predictors.
 *
 * Probes settle hits in the first levels by themselves, and send the rest here.
 * Threads share the last level with no lock: a race can lose or double a line, and does no other harm. */
#include "simulator.h"

#include "accesses.h"

struct ug_simulation ug_simulation; /* written by the controller */

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline))

/* Of a first level. Its ways are Lines, as offsets in the thread's storage. */
struct set {
    uint32_t may_use_spares, ways[];
};

ALWAYS_INLINE struct set *set_at(const struct ug_level *level, char *local, uint64_t set, uint64_t way_count)
{
    return (void *)(local + level->sets + set * (way_count + 1) * sizeof(uint32_t));
}

static inline uint32_t spare_of(const struct ug_level *level, uint64_t set, uint64_t way)
{
    return level->spares + (set * level->ways + way) * sizeof(struct ug_line);
}

#define LINE(offset) ((struct ug_line *)(local + (offset)))

static size_t line_count(const struct ug_level *level)
{
    return (size_t)(level->set_mask + 1) * level->ways;
}

static void empty_first_level(struct ug_guest *guest, const struct ug_level *level)
{
    char *local = ug_local(guest);
    for (uint64_t set = 0; set <= level->set_mask; set++) {
        uint32_t *ways = set_at(level, local, set, level->ways)->ways;
        for (uint32_t way = 0; way < level->ways; way++) {
            if (ways[way])
                LINE(ways[way])->address = 0;
            *LINE(ways[way] = spare_of(level, set, way)) = (struct ug_line){0};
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
        ug_simulation.last.sets = (uint64_t)ug_allocate(line_count(&ug_simulation.last) * sizeof(uint64_t));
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
    memset((void *)ug_simulation.last.sets, 0, line_count(&ug_simulation.last) * sizeof(uint64_t));
    for (struct ug_guest *guest = NULL; (guest = ug_next_guest(guest));)
        empty_core(guest);
}

/* Caches. Each of these two brings a line in, and says whether it was missing. */

/* With no branch, which could not be predicted. */
ALWAYS_INLINE uint64_t lesser(uint64_t one, uint64_t other)
{
    __asm__("cmp %1, %0; cmova %1, %0" : "+r"(one) : "rm"(other) : "cc");
    return one;
}

ALWAYS_INLINE uint64_t least_recent(char *local, const struct set *set, uint64_t way_count)
{
    uint64_t span = 1ull << (63 - __builtin_clzll(2 * way_count - 1));
    uint64_t least[2] = {~0ull, ~0ull}; /* chains that the processor can follow side by side */
#pragma GCC unroll 12
    for (uint64_t way = 0; way < way_count; way++) {
        uint64_t rank = LINE(set->ways[way])->used * span + way;
        least[way % 2] = way < 2 ? rank : lesser(least[way % 2], rank);
    }
    return lesser(least[0], least[1]) % span;
}

static inline uint32_t place_of(const struct ug_level *level, uint64_t number)
{
    return level->directory + (number & level->directory_mask) * sizeof(struct ug_line);
}

ALWAYS_INLINE bool misses_first(const struct ug_level *level, char *local, uint64_t number, uint64_t now,
                                unsigned line_bits, uint64_t way_count)
{
    uint64_t address = number << line_bits, index = number & level->set_mask, way = way_count;
    uint32_t place = place_of(level, number);
    uint64_t occupant = LINE(place)->address;
    if (occupant == address) {
        LINE(place)->used = now;
        return false;
    }
    struct set *set = set_at(level, local, index, way_count);
    const struct ug_line *spares = LINE(spare_of(level, index, 0));
    if (ug_unlikely(set->may_use_spares)) {
        uint64_t any = 0;
#pragma GCC unroll 12
        for (uint64_t each = 0; each < way_count; each++) {
            way = spares[each].address == address ? each : way;
            any |= spares[each].address;
        }
        set->may_use_spares = any != 0;
    }
    bool missed = way == way_count;
    if (ug_likely(missed))
        way = least_recent(local, set, way_count);
    LINE(set->ways[way])->address = 0;
    if (ug_unlikely(occupant) && set->ways[way] != place) {
        uint64_t other = 0;
#pragma GCC unroll 12
        for (uint64_t each = 1; each < way_count; each++)
            other = set->ways[each] == place ? each : other;
        *LINE(set->ways[other] = spare_of(level, index, other)) = *LINE(place);
        set->may_use_spares = true;
    }
    *LINE(set->ways[way] = place) = (struct ug_line){address, now};
    return missed;
}

ALWAYS_INLINE bool misses_last(const struct ug_level *level, uint64_t number, unsigned line_bits)
{
    uint64_t *recent = (uint64_t *)level->sets, set = number & level->set_mask;
    uint64_t address = number << line_bits, moving = recent[set];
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

/* `back` picks the same counter of an earlier site of the same kind. */
static inline void count(struct ug_guest *guest, const struct ug_site *site, unsigned counter, int64_t back)
{
    const struct ug_reference *reference = ug_site_data(site);
    struct ug_core *core = ug_core(guest);
    uint64_t weight = core->weight;
    ug_site_counters(guest, site)[counter - 2 * back] += weight;
    core->sums[reference->sum + counter] += weight;
}

/* For the end of a run of pushes or pops: how many of those before it were in the same line. */
static inline int64_t first_of_run(const struct ug_reference *reference, uint64_t address, unsigned line_bits)
{
    if (!reference->run)
        return 0;
    uint64_t within = (reference->run < 0 ? ~address : address) % (1ull << line_bits) / sizeof address;
    return lesser(within, reference->run < 0 ? -reference->run : reference->run);
}

static inline uint64_t time_of(struct ug_guest *guest, const struct ug_reference *reference)
{
    return ug_core(guest)->clock + reference->time;
}

/* `counter` is that of misses in the first level. */
APART void refer(struct ug_guest *guest, const struct ug_site *site, const struct ug_level *first,
                 uint64_t address, uint64_t size, unsigned counter)
{
    const struct ug_level *last = &ug_simulation.last;
    uint64_t end = address + size - 1, number = address >> first->line_bits;
    uint64_t now = time_of(guest, ug_site_data(site));
    int64_t back = first_of_run(ug_site_data(site), address, first->line_bits);
    bool missed = false;
    if (!ug_core(guest)->is_running)
        return;
    do
        missed |= misses_first(first, ug_local(guest), number, now, first->line_bits, first->ways);
    while (number++ < end >> first->line_bits);
    if (!missed)
        return;
    count(guest, site, counter, back);
    missed = false;
    number = address >> last->line_bits;
    do
        missed |= misses_last(last, number, last->line_bits);
    while (number++ < end >> last->line_bits);
    if (missed)
        count(guest, site, counter + 1, back);
}

/* The same with no loop, for `lines` lines of the usual size. */
ALWAYS_INLINE void refer_quickly(struct ug_guest *guest, const struct ug_site *site,
                                 const struct ug_level *first, uint64_t address, unsigned lines,
                                 uint64_t way_count)
{
    uint64_t number = address >> UG_USUAL_LINE_BITS, now = time_of(guest, ug_site_data(site));
    bool missed = misses_first(first, ug_local(guest), number, now, UG_USUAL_LINE_BITS, way_count);
    if (lines == 2)
        missed |= misses_first(first, ug_local(guest), number + 1, now, UG_USUAL_LINE_BITS, way_count);
    if (!missed)
        return;
    int64_t back = first_of_run(ug_site_data(site), address, UG_USUAL_LINE_BITS);
    count(guest, site, 0, back);
    missed = misses_last(&ug_simulation.last, number, UG_USUAL_LINE_BITS);
    if (lines == 2)
        missed |= misses_last(&ug_simulation.last, number + 1, UG_USUAL_LINE_BITS);
    if (missed)
        count(guest, site, 1, back);
}

/* Each is a function of its own, so that the simplest need save few registers. */
#define QUICK_FORM(lines, ways)                                                                              \
    APART void refer_##lines##_##ways(struct ug_guest *guest, const struct ug_site *site,                    \
                                      const struct ug_level *first, uint64_t address)                        \
    {                                                                                                        \
        refer_quickly(guest, site, first, address, lines, ways);                                             \
    }
QUICK_FORM(1, 8)
QUICK_FORM(2, 8)
QUICK_FORM(1, 12)
QUICK_FORM(2, 12)

/* No reference is larger than a line of the usual size. */
ALWAYS_INLINE void settle(struct ug_guest *guest, const struct ug_site *site, const struct ug_level *first,
                          uint64_t address, uint64_t size)
{
    bool has_two = (address ^ (address + size - 1)) >> UG_USUAL_LINE_BITS;
    uint32_t ways = ug_core(guest)->is_running ? first->usual_ways : 0;
    if (ways == 8)
        (has_two ? refer_2_8 : refer_1_8)(guest, site, first, address);
    else if (ways == 12)
        (has_two ? refer_2_12 : refer_1_12)(guest, site, first, address);
    else
        refer(guest, site, first, address, size, 0);
}

UG_HELPER(fetch)
{
    const struct ug_reference *reference = ug_site_data(site);
    settle(guest, site, &ug_simulation.instructions, input + reference->start, reference->size);
}

UG_HELPER(access)
{
    const struct ug_reference *reference = ug_site_data(site);
    settle(guest, site, &ug_simulation.data, input + reference->start, reference->size);
}

/* Each active lane is a reference. */
UG_HELPER(lanes)
{
    const struct ug_reference *reference = ug_site_data(site);
    const struct ug_access *access = (const void *)(reference + 1);
    uint64_t addresses[UG_MOST_LANES];
    for (uint64_t active = ug_lanes(guest, access, input, addresses); active; active &= active - 1) {
        count(guest, site, 0, 0);
        refer(guest, site, &ug_simulation.data, addresses[__builtin_ctzll(active)], access->size, 1);
    }
}

/* One reference, from the first active lane to the last. */
UG_HELPER(span)
{
    const struct ug_reference *reference = ug_site_data(site);
    const struct ug_access *access = (const void *)(reference + 1);
    uint64_t active = ug_active_lanes(access), first = 0, count = 0;
    if (access->kind == UG_ACCESS_PACKED) {
        for (; active; active &= active - 1)
            count++;
    } else if (active) {
        first = __builtin_ctzll(active);
        count = 64 - __builtin_clzll(active) - first;
    }
    if (count)
        settle(guest, site, &ug_simulation.data, input + reference->start + first * access->size,
               count * access->size);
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
        count(guest, site, 0, 0);
    *counter += input ? *counter < 3 : -(*counter > 0);
}

UG_HELPER(jump)
{
    uint64_t *predicted = &ug_core(guest)->targets[site->address % UG_PREDICTED_TARGETS];
    if (*predicted != input)
        count(guest, site, 0, 0);
    *predicted = input;
}
