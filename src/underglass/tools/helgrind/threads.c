/* Threads, their slots and their vector clocks. */
#include "helgrind.h"

#define ROOMY_SLOTS 64 /* up to so many, a new slot is better than one whose end the creator has not seen */
#define LAST_CLOCK (CLOCK_END - 1024)
#define LARGEST_TLS (64 << 20)

/* Which thread had a slot from some value of its clock on. The latest is first. */
struct tenure {
    struct tenure *next;
    uint32_t clock, number, created_at;
};

struct ug_helgrind_settings ug_helgrind_settings;
struct thread *threads[UG_SLOTS];
uint32_t slot_count = 1, threads_lock;
bool has_stopped;

void stop_checking(struct ug_guest *guest, uint64_t limit)
{
    if (!__atomic_exchange_n(&has_stopped, true, __ATOMIC_RELAXED))
        ug_message(guest, UG_TELL_LIMIT, limit, 0);
}

void tick(struct ug_guest *guest, struct thread *self)
{
    uint32_t clock = ++self->clock[self->slot];
    self->is_spent = clock >= LAST_CLOCK;
    watch_of(guest)->own =
        (uint64_t)self->slot << UG_SLOT_SHIFT | (uint64_t)clock << UG_CLOCK_SHIFT | BYTES | UG_WRITTEN;
    if (self->held_count) {
        struct epoch *epoch = &self->epochs[clock % EPOCHS_KEPT];
        epoch->clock = clock;
        epoch->held = self->held_count;
        for (uint32_t index = 0; index < self->held_count && index < UG_LOCKS_SHOWN; index++)
            epoch->locks[index] = self->held[index].address;
    }
}

void recall_epoch(struct ug_side *side, uint32_t slot, uint32_t clock)
{
    const struct thread *thread = threads[slot];
    const struct tenure *tenure = thread->tenures;
    while (tenure->next && tenure->clock > clock)
        tenure = tenure->next;
    side->thread = tenure->number;
    const struct epoch *epoch = &thread->epochs[clock % EPOCHS_KEPT];
    side->held = epoch->clock == clock ? epoch->held : epoch->clock > clock ? ~0ull : 0;
    memcpy(side->locks, epoch->locks, sizeof side->locks);
}

static bool has_seen_end(const struct thread *self, const struct thread *other)
{
    return !other->is_live && self->clock[other->slot] >= other->clock[other->slot];
}

static struct thread *free_slot(const struct thread *creator)
{
    static uint32_t turn;
    struct thread *unseen = NULL;
    for (uint32_t step = 1; step < slot_count; step++) {
        struct thread *each = threads[1 + (turn + step) % (slot_count - 1)];
        if (each->is_live || each->is_spent)
            continue;
        if (has_seen_end(creator, each))
            return each;
        unseen = unseen ? unseen : each;
    }
    if (unseen && slot_count >= ROOMY_SLOTS)
        return turn = unseen->slot - 1, unseen;
    if (slot_count == UG_SLOTS)
        return NULL;
    struct thread *fresh = ug_allocate(sizeof *fresh);
    fresh->slot = slot_count;
    __atomic_store_n(&threads[slot_count], fresh, __ATOMIC_RELEASE);
    __atomic_store_n(&slot_count, slot_count + 1, __ATOMIC_RELEASE);
    return fresh;
}

/* The thread starts with all that its creator knows. With `continues`, it is the creator in a new slot. */
static struct thread *take_slot(struct ug_guest *guest, const struct thread *creator, bool continues)
{
    ug_lock(&threads_lock);
    struct thread *self = free_slot(creator);
    if (self) {
        uint32_t slot = self->slot, clock = self->clock[slot];
        if (continues)
            memcpy(self, creator, offsetof(struct thread, clock));
        else
            memset(self, 0, offsetof(struct thread, held));
        if (creator)
            memcpy(self->clock, creator->clock, slot_count * sizeof *self->clock);
        self->slot = slot;
        self->clock[slot] = clock;
        self->number = guest->number;
        self->is_live = true;
        struct tenure *tenure = take_block(sizeof *tenure);
        *tenure = (struct tenure){self->tenures, clock + 1, guest->number, 0};
        __atomic_store_n(&self->tenures, tenure, __ATOMIC_RELEASE);
        tick(guest, self);
    }
    ug_unlock(&threads_lock);
    watch_of(guest)->thread = (uint64_t)self;
    if (!self)
        stop_checking(ug_current_guest(), UG_LIMIT_THREADS);
    return self;
}

struct thread *settle(struct ug_guest *guest, struct thread *self)
{
    if (self->deferred)
        acquire(self, self->deferred);
    self->deferred = 0;
    self->paid_count = __atomic_load_n(&self->owed_count, __ATOMIC_ACQUIRE);
    for (unsigned index = 0; index < sizeof self->owed / sizeof *self->owed; index++)
        if (self->owed[index])
            acquire(self, __atomic_exchange_n(&self->owed[index], 0, __ATOMIC_ACQUIRE));
    if (!self->is_spent)
        return self;
    struct thread *next = take_slot(guest, self, true);
    self->is_live = false;
    return next;
}

static void prepare_watch(struct ug_watch *watch)
{
    watch->is_on = watch->callers = watch->thread = 0;
    watch->fold = UG_FOLD & -8;
    watch->first_plane = UG_FIRST_PLANE;
    watch->depths = UG_DEPTHS;
    watch->plane_stride = UG_PLANE_STRIDE;
    for (unsigned index = 0; index < 64; index++) {
        uint64_t bytes = ((1ull << (1 << index / 8 % 4)) - 1) << index % 8;
        uint64_t needed = ~0ull << UG_CLOCK_SHIFT | bytes << UG_BYTES_SHIFT | index / 32 * UG_WRITTEN;
        watch->needed[index] = bytes >> 8 ? ~0ull : needed; /* No cell has the context 0. */
    }
}

void create_thread(struct ug_guest *parent, struct ug_guest *child, bool is_thread)
{
    prepare_watch(watch_of(child));
    struct thread *creator = thread_of(parent);
    if (!creator || !is_thread || !take_slot(child, creator, false))
        return;
    watch_of(parent)->is_on = watch_of(child)->is_on = 1;
    tick(parent, creator);
    ((struct thread *)watch_of(child)->thread)->tenures->created_at =
        creator->creating ? creator->creating : ug_stack_id(parent);
    creator->creating = 0;
}

/* For the controller: the stack that created a thread. */
uint64_t ug_created_at(struct ug_guest *guest, uint64_t number)
{
    (void)guest;
    EACH_THREAD (each)
        for (const struct tenure *tenure = each->tenures; tenure; tenure = tenure->next)
            if (tenure->number == number && tenure->created_at)
                return tenure->created_at;
    return 0;
}

void begin_thread(struct ug_guest *guest)
{
    if (slot_count == 1) {
        prepare_watch(watch_of(guest));
        contexts = ug_allocate(CONTEXTS * sizeof *contexts);
        take_slot(guest, NULL, false);
    }
    struct thread *self = thread_of(guest);
    if (self) {
        self->identity = guest->fs_base;
        self->lowest_sp = guest->registers[UG_RSP];
    }
}

/* The C library gives the stack, and the thread-local storage above it, to a later thread. */
void end_thread(struct ug_guest *guest, struct ug_guest *ended)
{
    struct thread *self = thread_of(ended);
    if (!self)
        return;
    if (guest == ended) {
        report_held(guest, self);
        uint64_t top = ug_shared_local(guest)->stack_top, low = self->lowest_sp - UG_RED_ZONE_SIZE;
        forget_range(NULL, low, (guest->fs_base - top < LARGEST_TLS ? guest->fs_base : top) - low);
        struct sync *sync = open_sync(guest->fs_base | NOT_MEMORY, true);
        add_to_sync(sync, self->clock);
        close_sync(sync);
    }
    watch_of(ended)->thread = 0;
    __atomic_store_n(&self->is_live, false, __ATOMIC_RELEASE);
}

void become_only_thread(struct ug_guest *guest)
{
    struct thread *self = thread_of(guest);
    if (!self)
        return;
    EACH_THREAD (other) {
        join_clock(self->clock, other->clock, slot_count);
        other->is_live = other == self;
    }
    watch_of(guest)->is_on = 0;
}

/* The C library has no unwind information at its call of clone. */
UG_WRAPPER(creating)
{
    struct thread *self = thread_of(guest);
    if (self)
        self->creating = ug_entry_stack_id(guest);
}

UG_WRAPPER(joining)
{
    struct thread *self = thread_of(guest);
    if (self && !(call->tag & UG_LOCK_MAY_FAIL) && call->arguments[0] != guest->fs_base) {
        self->awaited = (struct held){.address = call->arguments[0], .stack = ug_entry_stack_id(guest)};
        look_for_deadlock(guest, self);
    }
}

UG_WRAPPER(joined)
{
    struct thread *self = thread_of(guest);
    if (!self)
        return;
    self->awaited.address = 0;
    if (has_failed(guest, call))
        return;
    acquire(self, call->arguments[0] | NOT_MEMORY);
    bool is_alone = true;
    ug_lock(&threads_lock);
    EACH_THREAD (other)
        is_alone &= other == self || has_seen_end(self, other);
    ug_unlock(&threads_lock);
    watch_of(guest)->is_on = !is_alone;
}
