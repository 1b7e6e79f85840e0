/* Keeps each thread's call stack and arcs. Probes do the usual calls and returns, and leave the rest to this.
 *
 * A call ends when the stack pointer passes its return address, so tail calls, exceptions and longjmp need no
 * rules of their own. A thread touches only its own tables, unless the others are stopped. */
#include "callgrind_layouts.h"
#include "simulator.h"

#define FIRST_ROWS 1024
#define CHUNK_SIZE (1 << 18)
#define SPECIAL (UG_TRAIT_TOGGLES | UG_TRAIT_ZERO_BEFORE | UG_TRAIT_DUMP_BEFORE | UG_TRAIT_DUMP_AFTER)
#define ALTERNATE_STACK 24 /* where uc_stack is in a signal's frame */

enum {
    DUMP_STATS = 0x43540000,
    ZERO_STATS,
    TOGGLE_COLLECT,
    DUMP_STATS_AT,
    START_SIMULATION,
    STOP_SIMULATION
};

struct ug_choices ug_choices; /* written by the controller */

/* Calls.private. It outlives its thread, and serves the next that has the same storage. */
struct tables {
    struct ug_guest *next;
    struct ug_key **rows; /* a hash table of arcs and callees */
    uint64_t mask, count, callees;
    char *free, *end;
    struct ug_activation *frames;
    uint64_t capacity;
    bool collects;
};
_Static_assert(sizeof(struct tables) <= sizeof((struct ug_calls *)0)->private, "layout");

static struct ug_guest *first_guest;

static struct ug_calls *calls_of(struct ug_guest *guest)
{
    return (struct ug_calls *)(ug_core(guest) + 1);
}

static struct tables *tables_of(struct ug_guest *guest)
{
    return (struct tables *)calls_of(guest)->private;
}

static struct ug_activation *top_of(struct ug_guest *guest)
{
    return (struct ug_activation *)calls_of(guest)->top;
}

static struct ug_callee *callee_of(const struct ug_arc *arc)
{
    return (struct ug_callee *)arc->callee;
}

static uint64_t *costs_of(struct ug_arc *arc)
{
    return (uint64_t *)(arc + 1);
}

static size_t arc_size(void)
{
    return sizeof(struct ug_arc) + 2 * ug_choices.width * sizeof(uint64_t);
}

static void weigh(struct ug_guest *guest)
{
    ug_core(guest)->weight = tables_of(guest)->collects && ug_core(guest)->is_running;
}

static void toggle(struct ug_guest *guest)
{
    tables_of(guest)->collects ^= true;
    weigh(guest);
}

static void tell_with_others_stopped(struct ug_guest *guest, uint64_t what, uint64_t number)
{
    ug_stop_others(guest);
    ug_message(guest, what, number, 0);
    ug_resume_others(guest);
}

/* Arcs and callees */

static struct ug_key **row_for(const struct tables *tables, struct ug_key key)
{
    for (uint64_t index = (key.site * 31 + key.target) * 0x9e3779b97f4a7c15ull >> 32;; index++) {
        struct ug_key **row = &tables->rows[index & tables->mask];
        if (!*row || ((*row)->site == key.site && (*row)->target == key.target))
            return row;
    }
}

static void grow_rows(struct tables *tables)
{
    struct ug_key **old = tables->rows;
    uint64_t size = tables->mask + 1;
    tables->mask = 4 * size - 1;
    tables->rows = ug_allocate(4 * size * sizeof *old);
    for (uint64_t index = 0; index < size; index++)
        if (old[index])
            *row_for(tables, *old[index]) = old[index];
    ug_release(old, size * sizeof *old);
}

static void *add_record(struct tables *tables, struct ug_key key, size_t size)
{
    if (2 * ++tables->count > tables->mask)
        grow_rows(tables);
    if ((size_t)(tables->end - tables->free) < size) {
        tables->free = ug_allocate(CHUNK_SIZE);
        tables->end = tables->free + CHUNK_SIZE;
    }
    struct ug_key *record = (struct ug_key *)tables->free;
    tables->free += size;
    *record = key;
    return *row_for(tables, key) = record;
}

/* Probes do not check for room. Until the next signal, each callee can add only its frame and a mark. */
static void make_room_for_frames(struct ug_guest *guest)
{
    struct tables *tables = tables_of(guest);
    uint64_t depth = top_of(guest) - tables->frames, needed = depth + 2 * tables->callees + 2;
    if (needed <= tables->capacity)
        return;
    struct ug_activation *larger = ug_allocate(4 * needed * sizeof *larger);
    memcpy(larger, tables->frames, (depth + 1) * sizeof *larger);
    ug_release(tables->frames, tables->capacity * sizeof *larger);
    tables->frames = larger;
    tables->capacity = 4 * needed;
    calls_of(guest)->top = (uint64_t)(larger + depth);
}

static struct ug_callee *find_callee(struct ug_guest *guest, uint64_t target, bool needs_traits)
{
    struct tables *tables = tables_of(guest);
    struct ug_key key = {0, target};
    struct ug_callee *callee = (struct ug_callee *)*row_for(tables, key);
    if (!callee) {
        callee = add_record(tables, key, sizeof *callee);
        tables->callees++;
        make_room_for_frames(guest);
    }
    if (needs_traits && !callee->traits)
        callee->traits = ug_message(guest, UG_TELL_CALLEE, target, 0);
    return callee;
}

static struct ug_arc *find_arc(struct ug_guest *guest, struct ug_key key)
{
    struct ug_arc *arc = (struct ug_arc *)*row_for(tables_of(guest), key);
    if (!arc) {
        struct ug_callee *callee = find_callee(guest, key.target, ug_choices.has_patterns);
        arc = add_record(tables_of(guest), key, arc_size());
        arc->callee = (uint64_t)callee;
    }
    return arc;
}

/* The stack. A signal's mark has a site, as the bottom frame has; those under it are not on the stack. */

static void set_on_stack(struct ug_guest *guest, struct ug_arc *arc, bool is_on)
{
    const uint64_t *totals = ug_core(guest)->sums;
    for (uint32_t event = 0; event < ug_choices.width; event++)
        costs_of(arc)[event] += is_on ? -totals[event] : totals[event];
    callee_of(arc)->is_on_stack = is_on;
}

static struct ug_activation *innermost_mark(struct ug_guest *guest)
{
    struct ug_activation *frame = top_of(guest);
    while (frame->arc || !frame->site)
        frame--;
    return frame;
}

static void set_all_on_stack(struct ug_guest *guest, bool is_on)
{
    for (struct ug_activation *frame = innermost_mark(guest); frame <= top_of(guest); frame++)
        if (frame->arc)
            set_on_stack(guest, (struct ug_arc *)frame->arc, is_on);
}

static void push(struct ug_guest *guest, struct ug_activation frame)
{
    top_of(guest)[1] = frame;
    calls_of(guest)->top += sizeof frame;
}

/* With `dumps`, the thread is the caller's own. */
static void pop(struct ug_guest *guest, bool dumps)
{
    struct ug_activation frame = *top_of(guest);
    struct ug_arc *arc = (struct ug_arc *)frame.arc;
    calls_of(guest)->top -= sizeof frame;
    if (arc) {
        set_on_stack(guest, arc, false);
        if (callee_of(arc)->traits & UG_TRAIT_TOGGLES)
            toggle(guest);
        if (dumps && callee_of(arc)->traits & UG_TRAIT_DUMP_AFTER)
            tell_with_others_stopped(guest, UG_TELL_DUMP_AFTER, arc->key.target);
    } else if (frame.site) {
        calls_of(guest)->site = frame.site;
        set_all_on_stack(guest, true);
        if (frame.has_toggled)
            toggle(guest);
    }
}

static void pop_below(struct ug_guest *guest, uint64_t sp)
{
    while (top_of(guest)->sp < sp)
        pop(guest, true);
}

static void pop_through(struct ug_guest *guest, const struct ug_activation *frame, bool dumps)
{
    while (top_of(guest) >= frame)
        pop(guest, dumps);
}

static void enter(struct ug_guest *guest, struct ug_arc *arc, uint64_t sp)
{
    uint64_t traits = callee_of(arc)->traits, *sums = ug_core(guest)->sums;
    for (uint32_t event = 0; event < ug_choices.width; event++) {
        uint64_t *waiting = &sums[UG_ROW_STUBS * UG_COST_COUNT + event];
        costs_of(arc)[ug_choices.width + event] += *waiting;
        sums[event] += *waiting;
        *waiting = 0;
    }
    if (!callee_of(arc)->is_on_stack) {
        if (traits & UG_TRAIT_DUMP_BEFORE)
            tell_with_others_stopped(guest, UG_TELL_DUMP_BEFORE, arc->key.target);
        if (traits & UG_TRAIT_ZERO_BEFORE)
            tell_with_others_stopped(guest, UG_TELL_ZERO, 0);
        if (traits & UG_TRAIT_TOGGLES)
            toggle(guest);
        if (traits & SPECIAL)
            push(guest, (struct ug_activation){.sp = sp});
        push(guest, (struct ug_activation){.sp = sp, .arc = (uint64_t)arc});
        set_on_stack(guest, arc, true);
    }
    arc->calls += ug_core(guest)->weight;
}

/* What probes call */

/* `mixed` is what the probe picks among the recent arcs with. */
static struct ug_arc *recent_arc(struct ug_guest *guest, struct ug_key key, uint64_t mixed)
{
    struct ug_recent *recent = &calls_of(guest)->recent[mixed / UG_RECENT_GRAIN % UG_RECENT_COUNT];
    if (recent->key.site == key.site && recent->key.target == key.target)
        return (struct ug_arc *)recent->arc;
    struct ug_arc *arc = find_arc(guest, key);
    if (!(callee_of(arc)->traits & SPECIAL))
        *recent = (struct ug_recent){.key = key, .arc = (uint64_t)arc};
    return arc;
}

UG_HELPER(call)
{
    const struct ug_transfer *transfer = ug_site_data(site);
    struct ug_key key = {calls_of(guest)->site, input};
    if (transfer->is_direct)
        key = (struct ug_key){input, input + transfer->distance};
    struct ug_arc *arc = recent_arc(guest, key, transfer->is_direct ? key.site : key.site ^ key.target);
    enter(guest, arc, guest->registers[UG_RSP] - transfer->push);
}

UG_HELPER(branch_out)
{
    struct ug_key key = {calls_of(guest)->site, calls_of(guest)->target};
    enter(guest, recent_arc(guest, key, key.site ^ key.target), guest->registers[UG_RSP]);
}

/* An indirect jump out of its function. If it goes to the start of another, it is a tail call. The lazy
 * binder gives up its frame before it makes one, which then stands for the call that led to the binder. */
UG_HELPER(jump_out)
{
    uint64_t sp = guest->registers[UG_RSP];
    struct ug_key key = {site->address, input};
    bool is_call = find_callee(guest, input, true)->traits & UG_TRAIT_STARTS_FUNCTION;
    if (top_of(guest)->sp < sp && top_of(guest)->arc)
        key.site = ((struct ug_arc *)top_of(guest)->arc)->key.site;
    while (!is_call && sp < innermost_mark(guest)->floor)
        pop_through(guest, innermost_mark(guest), true);
    pop_below(guest, sp);
    if (is_call)
        enter(guest, recent_arc(guest, key, key.site ^ key.target), sp);
}

UG_HELPER(return)
{
    pop_below(guest, guest->registers[UG_RSP] + 1);
}

/* Events */

static void start_thread(struct ug_guest *guest)
{
    struct tables *tables = tables_of(guest);
    if (!tables->rows) {
        tables->rows = ug_allocate(FIRST_ROWS * sizeof *tables->rows);
        tables->mask = FIRST_ROWS - 1;
        tables->frames = ug_allocate(FIRST_ROWS * sizeof *tables->frames);
        tables->capacity = FIRST_ROWS;
        tables->frames[0] = (struct ug_activation){.sp = ~0ull, .site = ~0ull};
        calls_of(guest)->top = (uint64_t)tables->frames;
        tables->next = __atomic_load_n(&first_guest, __ATOMIC_RELAXED);
        while (!__atomic_compare_exchange_n(&first_guest, &tables->next, guest, false, __ATOMIC_RELEASE,
                                            __ATOMIC_RELAXED))
            continue;
    }
    pop_through(guest, tables->frames + 1, false);
    calls_of(guest)->site = guest->pc;
    ug_start_core(guest);
    tables->collects = ug_choices.collects_at_start;
    weigh(guest);
}

/* A handler is no call of what it interrupts, so none of its cost goes there, and it starts counting or not
 * as a thread does. */
static void start_handler(struct ug_guest *guest, uint64_t frame)
{
    uint64_t stack[3] = {0}; /* its start, its flags and its size */
    ug_peek(stack, frame + ALTERNATE_STACK, sizeof stack);
    uint64_t floor = frame - stack[0] < stack[2] ? stack[0] : 0;
    set_all_on_stack(guest, false);
    bool toggles = tables_of(guest)->collects != ug_choices.collects_at_start;
    if (toggles)
        toggle(guest);
    push(guest, (struct ug_activation){.sp = frame + sizeof frame,
                                       .floor = floor,
                                       .site = calls_of(guest)->site,
                                       .has_toggled = toggles});
    make_room_for_frames(guest);
}

static void run_simulation(struct ug_guest *guest, bool is_running)
{
    ug_stop_others(guest);
    if (is_running != ug_core(guest)->is_running) {
        ug_run_simulation(is_running);
        if (is_running)
            ug_empty_caches();
        for (struct ug_guest *each = first_guest; each; each = tables_of(each)->next) {
            pop_through(each, tables_of(each)->frames + 1, false);
            weigh(each);
        }
    }
    ug_resume_others(guest);
}

static void serve(struct ug_guest *guest, uint64_t request, uint64_t arguments)
{
    uint64_t reason = 0;
    switch (request) {
    case DUMP_STATS_AT:
        ug_peek_word(&reason, arguments);
        __attribute__((fallthrough));
    case DUMP_STATS:
        tell_with_others_stopped(guest, UG_TELL_DUMP, reason);
        break;
    case ZERO_STATS:
        tell_with_others_stopped(guest, UG_TELL_ZERO, 0);
        break;
    case TOGGLE_COLLECT:
        toggle(guest);
        break;
    case START_SIMULATION:
    case STOP_SIMULATION:
        run_simulation(guest, request == START_SIMULATION);
    }
}

void ug_on_event(struct ug_guest *guest, const struct ug_event *event)
{
    struct ug_guest *ended = (struct ug_guest *)event->address;
    switch (event->kind) {
    case UG_EVENT_THREAD_START:
        start_thread(guest);
        break;
    case UG_EVENT_THREAD_EXIT:
        if (ug_choices.separates_threads)
            ug_message(guest, UG_TELL_THREAD_ENDS, ended->number, 0);
        break;
    case UG_EVENT_SIGNAL:
        start_handler(guest, event->address);
        break;
    case UG_EVENT_SIGNAL_RETURN:
        if (innermost_mark(guest)->sp == event->address + sizeof event->address)
            pop_through(guest, innermost_mark(guest), true);
        break;
    case UG_EVENT_REQUEST:
        serve(guest, event->detail, event->address);
    }
}

/* For the controller: moves the arcs of the thread whose storage is `local`, or with 0 of all, to where the
 * result points. Their number comes first. The threads must be stopped. */
uint64_t *ug_take_arcs(struct ug_guest *guest, void *local)
{
    static uint64_t *taken, room;
    uint64_t needed = sizeof *taken, size = arc_size();
    for (guest = first_guest; guest; guest = tables_of(guest)->next)
        needed += !local || local == ug_local(guest) ? tables_of(guest)->count * size : 0;
    if (needed > room) {
        ug_release(taken, room);
        taken = ug_allocate(room = 2 * needed);
    }
    *taken = 0;
    for (guest = first_guest; guest; guest = tables_of(guest)->next) {
        if (local && local != ug_local(guest))
            continue;
        set_all_on_stack(guest, false);
        for (uint64_t index = 0; index <= tables_of(guest)->mask; index++) {
            struct ug_arc *arc = (struct ug_arc *)tables_of(guest)->rows[index];
            if (!arc || !arc->key.site || !(arc->calls | costs_of(arc)[0] | costs_of(arc)[ug_choices.width]))
                continue;
            memcpy((char *)(taken + 1) + size * (*taken)++, arc, size);
            memset(&arc->calls, 0, size - offsetof(struct ug_arc, calls));
        }
        set_all_on_stack(guest, true);
    }
    return taken;
}
