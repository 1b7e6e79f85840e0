/* The order in which locks have been taken, as a graph. A cycle in it is a deadlock that could happen. */
#include "helgrind.h"

#define BUCKET_BITS 16
#define LATEST_HELD 8 /* Earlier ones lead to these. */

enum list { OUT, IN, BUCKET, LISTS };

struct edge {
    struct node *from, *to;
    struct edge *next[LISTS], **link[LISTS];
    uint32_t from_stack, to_stack;
};

struct node {
    struct edge *edges[2]; /* OUT and IN */
    uint64_t address, search;
    struct edge *reached_by;
    struct node *queued;
};

uint32_t graph_lock;
static struct edge *buckets[1 << BUCKET_BITS];
static uint64_t searches, serials;

uint64_t serial_of(struct sync *sync)
{
    return sync->serial ? sync->serial : (sync->serial = __atomic_add_fetch(&serials, 1, __ATOMIC_RELAXED));
}

static void insert(struct edge *edge, enum list list, struct edge **head)
{
    if ((edge->next[list] = *head))
        (*head)->link[list] = &edge->next[list];
    edge->link[list] = head;
    *head = edge;
}

void remove_node(struct node *node)
{
    ug_lock(&graph_lock);
    for (struct edge *edge; (edge = node->edges[OUT]) || (edge = node->edges[IN]);) {
        for (enum list list = 0; list < LISTS; list++)
            if ((*edge->link[list] = edge->next[list]))
                edge->next[list]->link[list] = edge->link[list];
        give_block(edge, sizeof *edge);
    }
    ug_unlock(&graph_lock);
    give_block(node, sizeof *node);
}

/* It lasts while the lock is held or awaited. */
static struct node *node_of(const struct held *lock)
{
    struct sync *sync = open_sync(lock->address, false);
    if (!sync)
        return NULL;
    if (!sync->node)
        (sync->node = take_block(sizeof *sync->node))->address = lock->address;
    struct node *node = sync->serial == lock->serial ? sync->node : NULL;
    close_sync(sync);
    return node;
}

static bool leads_to(struct node *start, struct node *goal)
{
    start->search = ++searches;
    start->queued = NULL;
    for (struct node *node = start, *last = start; node && goal->edges[IN]; node = node->queued)
        for (struct edge *edge = node->edges[OUT]; edge; edge = edge->next[OUT]) {
            if (edge->to->search == searches)
                continue;
            last = last->queued = edge->to;
            last->search = searches;
            last->reached_by = edge;
            last->queued = NULL;
            if (last == goal)
                return true;
        }
    return false;
}

/* Gives the number of steps, from the last, of the path that a new edge closes. */
static uint64_t add_edge(struct edge new, struct ug_step *steps)
{
    struct edge **bucket = &buckets[ug_mix((uint64_t)new.from, (uint64_t)new.to) >> (64 - BUCKET_BITS)];
    for (const struct edge *edge = *bucket; edge; edge = edge->next[BUCKET])
        if (edge->from == new.from && edge->to == new.to)
            return 0;
    uint64_t count = 0;
    if (leads_to(new.to, new.from))
        for (const struct node *node = new.from; node != new.to; node = node->reached_by->from, count++) {
            const struct edge *edge = node->reached_by;
            if (count < UG_MOST_STEPS)
                steps[count] =
                    (struct ug_step){edge->from->address, node->address, 0, edge->from_stack, edge->to_stack};
        }
    struct edge *edge = take_block(sizeof *edge);
    *edge = new;
    insert(edge, OUT, &new.from->edges[OUT]);
    insert(edge, IN, &new.to->edges[IN]);
    insert(edge, BUCKET, bucket);
    return count;
}

/* With one thread no writes are watched, so we could not tell when such a lock gives way to another. */
static bool is_fleeting(struct ug_guest *guest, uint64_t address)
{
    return !watch_of(guest)->is_on && address >= guest->registers[UG_RSP] &&
           address < ug_shared_local(guest)->stack_top;
}

void note_order(struct ug_guest *guest, struct thread *self, const struct held *wanted)
{
    for (uint32_t back = 1; back <= self->held_count && back <= LATEST_HELD; back++) {
        const struct held *held = &self->held[self->held_count - back];
        uint64_t *known = self->known_orders[ug_mix(held->serial, wanted->serial) >> 58];
        if ((known[0] == held->serial && known[1] == wanted->serial) ||
            (held->is_shared && wanted->is_shared) || is_fleeting(guest, held->address) ||
            is_fleeting(guest, wanted->address))
            continue;
        known[0] = held->serial;
        known[1] = wanted->serial;
        struct edge new = {.from = node_of(held),
                           .to = node_of(wanted),
                           .from_stack = held->stack,
                           .to_stack = wanted->stack};
        struct ug_step steps[UG_MOST_STEPS];
        ug_lock(&graph_lock);
        uint64_t count = new.from && new.to ? add_edge(new, steps) : 0;
        ug_unlock(&graph_lock);
        if (count)
            ug_report(guest,
                      &(struct ug_error){.kind = UG_LOCK_ORDER,
                                         .address = wanted->address,
                                         .values = {held->address, held->stack, (uint64_t)steps, count},
                                         .stack = wanted->stack});
    }
}
