/* What helgrind's helpers share. layouts.py says what a cell holds.
 *
 * Locks are taken in this order: a sync's, the graph's, the pool's. */
#pragma once

#include "heap.h"
#include "helgrind_layouts.h"

#pragma GCC visibility push(hidden)

#define CLOCK_END (1u << (UG_SLOT_SHIFT - UG_CLOCK_SHIFT))
#define BYTES (0xffull << UG_BYTES_SHIFT)
#define CONTEXTS UG_WRITTEN
#define SHORTCUT_BITS 8
#define EPOCHS_KEPT 4096
#define NOT_MEMORY (1ull << 63) /* marks the key of a sync that outlives what is at its address */

extern struct ug_helgrind_settings ug_helgrind_settings;

/* threads.c */

struct held {
    uint64_t address, serial;
    uint32_t stack;
    bool is_shared;
};

/* A slot serves one thread after another, and its clock goes on. Slot 0 serves none. */
struct thread {
    uint32_t slot, number;
    bool is_live, is_spent;
    uint64_t identity; /* its pthread_t */
    uint64_t lowest_sp;
    /* Syncs to acquire before the clock is next used. A helper runs before the load that it watches. */
    uint64_t deferred, owed[8];
    uint32_t owed_count, paid_count;
    uint64_t barrier, lent_mutex, onces[8];
    uint64_t direction, channel; /* of its system call */
    struct taking {
        uint64_t lock, sp, function;
    } taking;
    struct held awaited; /* `serial` is 0 if it is a thread */
    uint32_t creating;   /* the stack of its call of pthread_create */
    uint32_t held_count;
    struct held held[UG_MOST_HELD];
    uint32_t clock[UG_SLOTS];
    /* The rest belongs to the slot. */
    struct tenure *tenures;
    uint32_t recent_contexts[1024];
    struct ug_shortcut shortcuts[1 << SHORTCUT_BITS];
    uint64_t known_orders[64][2];
    struct epoch {
        uint32_t clock, held;
        uint64_t locks[UG_LOCKS_SHOWN];
    } epochs[EPOCHS_KEPT];
};

extern struct thread *threads[UG_SLOTS];
extern uint32_t slot_count, threads_lock;
extern bool has_stopped;

#define EACH_THREAD(name)                                                                                    \
    for (struct thread **at_ = threads + 1, *name; at_ < threads + UG_SLOTS && (name = *at_); at_++)

static inline struct ug_watch *watch_of(struct ug_guest *guest)
{
    return (struct ug_watch *)((char *)ug_local(guest) + UG_LOCAL_SIZE);
}

struct thread *settle(struct ug_guest *guest, struct thread *self);

/* With its clock up to date. NULL if the thread is not checked. */
static inline struct thread *thread_of(struct ug_guest *guest)
{
    struct thread *self = (struct thread *)watch_of(guest)->thread;
    if (ug_unlikely(!self || has_stopped))
        return NULL;
    uint64_t sp = guest->registers[UG_RSP];
    if (ug_unlikely(sp < self->lowest_sp) && self->lowest_sp - sp < 256 << 20)
        self->lowest_sp = sp;
    bool is_behind = self->deferred || self->owed_count != self->paid_count || self->is_spent;
    return ug_unlikely(is_behind) ? settle(guest, self) : self;
}

void tick(struct ug_guest *guest, struct thread *self);
void stop_checking(struct ug_guest *guest, uint64_t limit);
void create_thread(struct ug_guest *parent, struct ug_guest *child, bool is_thread);
void begin_thread(struct ug_guest *guest);
void end_thread(struct ug_guest *guest, struct ug_guest *ended);
void become_only_thread(struct ug_guest *guest);
/* The thread's number, and the locks that it held, when a slot's clock had that value. */
void recall_epoch(struct ug_side *side, uint32_t slot, uint32_t clock);

static inline void join_clock(uint32_t *to, const uint32_t *from, uint32_t count)
{
    for (uint32_t slot = 1; slot < count; slot++)
        if (to[slot] < from[slot])
            to[slot] = from[slot];
}

/* syncs.c: whatever threads synchronise through, by its address */

struct sync {
    struct sync *next;
    uint64_t key, serial; /* which tells a lock from an earlier one at its address */
    uint32_t *clock, width;
    uint32_t owner, depth, readers, taken_at; /* of a lock */
    bool has_had_readers;
    uint32_t parties, arrived; /* of a barrier */
    struct node *node;
};

/* Gives it locked. Without `makes`, it may give NULL. */
struct sync *open_sync(uint64_t key, bool makes);
void close_sync(struct sync *sync);
void remove_sync(uint64_t key);
void add_to_sync(struct sync *sync, const uint32_t *clock);
void acquire(struct thread *self, uint64_t key);
void release(struct ug_guest *guest, struct thread *self, uint64_t key);
void set_sync_locks(bool locked);

/* pool.c: small zeroed blocks */
extern uint32_t pool_lock;
void *take_block(size_t size);
void give_block(void *block, size_t size);

/* contexts.c: where an access was made, and for Eraser the state in which it left the memory */

enum state { EXCLUSIVE, SHARED, SHARED_MODIFIED }; /* Memory with no cell is virgin. */

struct context {
    uint64_t pc;
    uint32_t callers, size, candidates;
    uint16_t does, state;
    uint32_t next;
};

extern struct context *contexts;
extern uint32_t contexts_lock;
uint32_t intern_context(struct ug_guest *guest, struct thread *self, struct context *wanted);
uint32_t stack_of_context(uint32_t id);

/* Field by field, with no branch. To compare whole words would wait for the narrow stores that made them. */
static inline bool is_same_context(const struct context *one, const struct context *other)
{
    return !((one->pc ^ other->pc) | (one->callers ^ other->callers) | (one->size ^ other->size) |
             (one->candidates ^ other->candidates) | (one->does ^ other->does) | (one->state ^ other->state));
}

static inline uint64_t hash_context(const struct context *context)
{
    return ug_mix(context->callers + ((uint64_t)(context->candidates + context->size) << 20),
                  context->pc * 2 + context->does);
}

/* Where the thread may have its number. */
static inline uint32_t *recent_context(struct thread *self, const struct context *context)
{
    return &self->recent_contexts[hash_context(context) >> 54];
}

/* cells.c */

static inline uint32_t slot_of(uint64_t cell)
{
    return cell >> UG_SLOT_SHIFT;
}

static inline uint32_t clock_of(uint64_t cell)
{
    return cell >> UG_CLOCK_SHIFT & (CLOCK_END - 1);
}

static inline bool is_ordered(const struct thread *self, uint64_t cell)
{
    return clock_of(cell) <= self->clock[slot_of(cell)];
}

void touch_range(struct ug_guest *guest, uint64_t address, uint64_t size, uint32_t does);
/* Drops the history and the syncs there. With a Guest, it is checked first, as a write by a function. */
void forget_range(struct ug_guest *guest, uint64_t address, uint64_t size);

/* atomics.c */
void set_unchecked(uint64_t address, uint64_t size);
/* A sync lives here, until the memory is written or forgotten. */
void mark_sync(uint64_t address);

/* races.c: judges and reports two accesses that nothing orders. True if the memory is atomic after all. */
bool judge(struct ug_guest *guest, struct thread *self, uint64_t address, uint64_t now, uint64_t earlier);

/* eraser.c: sets the state and the candidates that follow from the cells of some bytes */
void refine(const struct thread *self, struct context *context, const uint64_t *cells, uint64_t bytes);

/* locks.c */
/* For a function that gives an error number. Reports one that it should not have had. */
bool has_failed(struct ug_guest *guest, const struct ug_wrapped_call *call);
void drop_held(struct thread *self, uint64_t address);
void report_held(struct ug_guest *guest, struct thread *self);

/* lock_order.c */
extern uint32_t graph_lock;
uint64_t serial_of(struct sync *sync);
void remove_node(struct node *node);
void note_order(struct ug_guest *guest, struct thread *self, const struct held *wanted);

/* deadlocks.c */
void look_for_deadlock(struct ug_guest *guest, struct thread *self);

/* calls.c */
void on_signal(struct ug_guest *guest);
void on_system_call(struct ug_guest *guest, const struct ug_event *event);

#pragma GCC visibility pop
