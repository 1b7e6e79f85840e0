/* The clock, the totals and their snapshots.
 *
 * A new peak only takes a new number. An account that changes afterwards first notes what it held at that
 * peak, so the peak's details cost nothing until the end. */
#include "footprint.h"

#define ACCOUNTS ((struct account *)UG_ACCOUNT_ZONE)
#define IGNORED UINT32_MAX /* in a stack's word, which is otherwise 1 more than the index of its account */
#define SPINS 64
#define LEAST_STACK_STEP 512

struct account {
    uint64_t stack, bytes;
    uint64_t peak_number, bytes_at_peak;
};

struct ug_footprint_settings ug_footprint_settings;
#define SETTINGS ug_footprint_settings

static struct {
    _Alignas(64) uint32_t lock;
    uint64_t peak_number, peak_total, due;
    struct ug_sample now, peak;
} state;

static bool has_threads; /* until then, the lock is not needed */
static struct ug_zone accounts;
static struct ug_sample samples[UG_MOST_SNAPSHOTS];
static uint64_t sample_count, interval, since_detailed, first_tick, last_before_peak;

static inline struct ug_footprint_thread *own_part(struct ug_guest *guest)
{
    return (struct ug_footprint_thread *)((char *)ug_local(guest) + UG_FOOTPRINT_LOCAL);
}

static inline void lock(void)
{
    if (!has_threads)
        return;
    for (int tries = 0; tries < SPINS && __atomic_load_n(&state.lock, __ATOMIC_RELAXED); tries++)
        __builtin_ia32_pause();
    ug_lock(&state.lock);
}

static inline void unlock(void)
{
    if (has_threads)
        ug_unlock(&state.lock);
}

static inline uint64_t total(void)
{
    return state.now.heap + state.now.extra + state.now.stacks;
}

/* Time */

static inline void count_instructions(struct ug_footprint_thread *thread)
{
    uint64_t sum = 0;
    for (int lane = 0; lane < UG_CLOCK_LANES; lane++)
        sum += __atomic_load_n(&thread->lanes[lane], __ATOMIC_RELAXED);
    state.now.time += sum - thread->counted;
    thread->counted = sum;
}

static inline void advance(struct ug_guest *guest, int64_t change)
{
    if (SETTINGS.unit == UG_TIME_IN_INSTRUCTIONS)
        count_instructions(own_part(guest));
    else if (SETTINGS.unit == UG_TIME_IN_BYTES)
        state.now.time += change < 0 ? -change : change;
    else
        state.now.time = ug_ticks() - first_tick > state.now.time ? ug_ticks() - first_tick : state.now.time;
}

/* Snapshots */

static inline uint64_t held_by(const struct account *account, bool at_peak)
{
    return at_peak && account->peak_number == state.peak_number ? account->bytes_at_peak : account->bytes;
}

static void add_details(struct ug_sample *sample, bool at_peak)
{
    const struct account *end = ACCOUNTS + accounts.used / sizeof *ACCOUNTS;
    for (const struct account *each = ACCOUNTS; each < end; each++)
        sample->share_count += held_by(each, at_peak) != 0;
    struct ug_share *share = ug_allocate((sample->share_count + 1) * sizeof *share);
    sample->shares = (uint64_t)share;
    for (const struct account *each = ACCOUNTS; each < end; each++)
        if (held_by(each, at_peak))
            *share++ = (struct ug_share){each->stack, held_by(each, at_peak)};
}

/* Drops half, each time the one whose neighbours are closest. Later ones come as far apart as the rest. */
static void thin(void)
{
    while (sample_count > SETTINGS.most_snapshots / 2) {
        uint64_t victim = 0, least = UINT64_MAX;
        for (uint64_t at = 1; at + 1 < sample_count; at++)
            if (samples[at + 1].time - samples[at - 1].time < least)
                least = samples[at + 1].time - samples[at - 1].time, victim = at;
        struct ug_sample *sample = &samples[victim];
        if (sample->shares)
            ug_release((void *)sample->shares, (sample->share_count + 1) * sizeof(struct ug_share));
        memmove(sample, sample + 1, (--sample_count - victim) * sizeof *sample);
        last_before_peak -= victim <= last_before_peak;
    }
    interval = samples[sample_count - 1].time / sample_count + 1;
}

__attribute__((noinline)) static void take_sample(void)
{
    for (struct ug_guest *each = NULL; (each = ug_next_guest(each));)
        count_instructions(own_part(each));
    if (sample_count + 1 >= SETTINGS.most_snapshots) /* The peak is one too. */
        thin();
    struct ug_sample *sample = &samples[sample_count++];
    *sample = state.now;
    if (++since_detailed >= SETTINGS.detailed_period) {
        since_detailed = 0;
        add_details(sample, false);
    }
    state.due = state.now.time + interval;
}

/* Stacks */

static int64_t measure_stack(struct ug_guest *guest)
{
    struct ug_footprint_thread *thread = own_part(guest);
    int64_t growth = thread->sp - guest->registers[UG_RSP];
    thread->sp = guest->registers[UG_RSP];
    if ((uint64_t)(growth < 0 ? -growth : growth) > SETTINGS.largest_frame)
        return 0;
    growth = growth < -thread->stack_size ? -thread->stack_size : growth;
    thread->stack_size += growth;
    state.now.stacks += growth;
    return growth;
}

/* The window leaves out any depth that would be a new peak, and any that a chart would show as different. */
static void set_window(struct ug_footprint_thread *thread)
{
    uint64_t step = state.peak_total / 100 + LEAST_STACK_STEP, room = state.peak_total - total();
    thread->window_start = thread->sp - (room < step ? room : step);
    thread->window_size = thread->sp + step - thread->window_start;
}

/* Changes */

/* With the lock held, after the totals have changed by so much. */
static inline void settle(struct ug_guest *guest, int64_t change)
{
    if (SETTINGS.follows_stacks)
        change += measure_stack(guest);
    advance(guest, change);
    if (total() > state.peak_total) {
        state.peak_total = total();
        state.peak_number++;
        state.peak = state.now;
        last_before_peak = sample_count - 1;
    }
    if (ug_unlikely(state.now.time >= state.due))
        take_sample();
    if (SETTINGS.follows_stacks)
        set_window(own_part(guest));
}

__attribute__((noinline)) static uint32_t open_account(struct ug_guest *guest, uint32_t stack)
{
    bool is_ignored = SETTINGS.asks_about_stacks && ug_message(guest, UG_MESSAGE_IS_IGNORED, stack, 0);
    uint32_t *word = &ug_stored_stack(stack)->word;
    lock();
    if (!*word && !is_ignored)
        ((struct account *)ug_extend_zone(&accounts, UG_ACCOUNT_ZONE, sizeof *ACCOUNTS))->stack = stack;
    if (!*word)
        *word = is_ignored ? IGNORED : accounts.used / sizeof *ACCOUNTS;
    unlock();
    return *word;
}

static inline struct account *account_of(struct ug_guest *guest, const struct ug_holding *holding)
{
    if (!holding)
        return NULL;
    uint32_t word = ug_stored_stack(holding->stack)->word;
    if (ug_unlikely(!word))
        word = open_account(guest, holding->stack);
    return word == IGNORED ? NULL : &ACCOUNTS[word - 1];
}

static inline int64_t post(struct account *account, const struct ug_holding *holding, int64_t sign)
{
    if (!account)
        return 0;
    account->bytes_at_peak = held_by(account, true);
    account->peak_number = state.peak_number;
    account->bytes += sign * holding->bytes;
    state.now.heap += sign * holding->bytes;
    state.now.extra += sign * holding->extra;
    return sign * (holding->bytes + holding->extra);
}

void ug_footprint_change(struct ug_guest *guest, const struct ug_holding *gone, const struct ug_holding *come)
{
    struct account *from = account_of(guest, gone), *to = account_of(guest, come);
    if (!from && !to)
        return;
    lock();
    int64_t change = post(from, gone, -1);
    settle(guest, change + post(to, come, 1));
    unlock();
}

UG_HELPER(stack_moved)
{
    lock();
    settle(guest, 0);
    unlock();
}

/* Threads */

static void begin_thread(struct ug_guest *guest)
{
    lock();
    own_part(guest)->sp = guest->registers[UG_RSP];
    own_part(guest)->window_size = 0;
    unlock();
}

/* With the lock held. */
static void end_thread(struct ug_footprint_thread *thread)
{
    count_instructions(thread);
    state.now.stacks -= thread->stack_size;
    thread->stack_size = 0;
}

void ug_footprint_handle(struct ug_guest *guest, const struct ug_event *event)
{
    switch (event->kind) {
    case UG_EVENT_THREAD_CREATE:
        has_threads = true;
        own_part((struct ug_guest *)event->address)->stack_size = 0;
        break;
    case UG_EVENT_THREAD_START:
        begin_thread(guest);
        break;
    case UG_EVENT_THREAD_EXIT:
        lock();
        end_thread(own_part((struct ug_guest *)event->address));
        unlock();
        break;
    case UG_EVENT_FORKING:
    case UG_EVENT_FORKED:
        if (event->kind == UG_EVENT_FORKED && event->detail == 0) /* The child has only this thread. */
            state.now.stacks = own_part(guest)->stack_size;
        ug_set_lock(&page_lock, event->kind == UG_EVENT_FORKING);
        ug_set_lock(&state.lock, event->kind == UG_EVENT_FORKING);
        break;
    default:
        follow_pages(guest, event);
    }
}

/* For the controller, at the start. */
uint64_t ug_footprint_begin(void)
{
    first_tick = ug_ticks();
    take_sample();
    return 0;
}

/* And at the end, with the other threads stopped: the Samples. */
uint64_t ug_footprint_end(struct ug_guest *guest)
{
    static struct ug_samples result;
    advance(guest, SETTINGS.follows_stacks ? measure_stack(guest) : 0);
    take_sample();
    result = (struct ug_samples){.peak = state.peak,
                                 .ticks = ug_ticks() - first_tick,
                                 .before_peak = last_before_peak + 1,
                                 .count = sample_count,
                                 .others = (uint64_t)samples};
    add_details(&result.peak, true);
    return (uint64_t)&result;
}
