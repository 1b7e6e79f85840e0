/* Follows io_uring's rings, so that the entries which a call submits can be read; see io_uring_setup(2).
 *
 * The layouts are spelt out here because the installed headers may be older than the kernel. The lock guards
 * the two tables, and is never held while the includer's code runs. */
#include <asm/unistd.h>

#include "rings.h"
#include "runtime.h"

enum {
    MOST_RINGS = 1024,
    MOST_GROUPS = 1024,
    NONE = -1,

    SETUP_SQPOLL = 1 << 1,
    SETUP_SQE128 = 1 << 10,
    SETUP_NO_MMAP = 1 << 14,
    SETUP_REGISTERED_FD_ONLY = 1 << 15,
    SETUP_NO_SQARRAY = 1 << 16,
    SETUP_FIRST_UNKNOWN = 1 << 19,
    ENTER_REGISTERED_RING = 1 << 4,
    PBUF_RING_MMAP = 1,

    REGISTER_RING_FDS = 20,
    UNREGISTER_RING_FDS = 21,
    REGISTER_PBUF_RING = 22,
    UNREGISTER_PBUF_RING = 23,
    REGISTER_RESIZE_RINGS = 33,

    OFF_SQ_RING = 0,
    OFF_SQES = 0x10000000,
};
#define OFF_PBUF_RING 0x80000000u
#define REGISTER_USE_REGISTERED_RING 0x80000000u

struct parameters { /* io_uring_params */
    uint32_t sq_entries, cq_entries, flags, unused[7];
    struct {
        uint32_t head, tail, unused[4], array, reserved;
        uint64_t user_addr;
    } sq_off, cq_off;
};

struct provided_buffer { /* io_uring_buf; the first also holds the tail of its ring */
    uint64_t address;
    uint32_t size;
    uint16_t id, tail;
};

struct ring {
    bool used;
    int32_t descriptor, index; /* either may be NONE */
    struct ug_guest *owner;    /* of the index: each thread registers its own */
    uint32_t flags, entries;
    uint32_t head, tail, array; /* offsets from `queue` */
    uint64_t queue, submissions;
};

/* A ring of provided buffers. */
struct group {
    struct ring *ring; /* NULL if this one is free */
    uint64_t address;
    uint32_t entries;
    uint16_t id, reported;
};

static struct ring rings[MOST_RINGS];
static struct group groups[MOST_GROUPS];
static unsigned rings_end, groups_end; /* none is used from here on */
static unsigned rings_used, groups_used;
static bool locked;

static void lock(void)
{
    while (__atomic_exchange_n(&locked, true, __ATOMIC_ACQUIRE))
        ug_syscall(__NR_sched_yield, 0, 0, 0, 0);
}

static void unlock(void)
{
    __atomic_store_n(&locked, false, __ATOMIC_RELEASE);
}

static bool peek(void *to, uint64_t from, size_t size)
{
    return ug_peek(to, from, size) == size;
}

static struct ring *find_ring(struct ug_guest *thread, int32_t number, bool registered)
{
    for (struct ring *ring = rings; number >= 0 && ring < rings + rings_end; ring++)
        if (ring->used &&
            (registered ? ring->index == number && ring->owner == thread : ring->descriptor == number))
            return ring;
    return NULL;
}

static struct group *find_group(const struct ring *ring, uint16_t id)
{
    for (struct group *group = groups; group < groups + groups_end; group++)
        if (group->ring == ring && group->id == id)
            return group;
    return NULL;
}

static void forget_group(struct group *group)
{
    group->ring = NULL;
    groups_used--;
}

/* A ring that is still mapped may live on through a copy of its descriptor. */
static void forget_if_unreachable(struct ring *ring)
{
    if (ring->descriptor != NONE || ring->index != NONE || (ring->queue && !(ring->flags & SETUP_NO_MMAP)))
        return;
    for (struct group *group = groups; group < groups + groups_end; group++)
        if (group->ring == ring)
            forget_group(group);
    ring->used = false;
    rings_used--;
}

static void drop_name(struct ug_guest *thread, int32_t number, bool registered)
{
    struct ring *ring = find_ring(thread, number, registered);
    if (!ring)
        return;
    *(registered ? &ring->index : &ring->descriptor) = NONE;
    forget_if_unreachable(ring);
}

static void lay_out(struct ring *ring, const struct parameters *parameters)
{
    bool given = ring->flags & SETUP_NO_MMAP;
    ring->entries = ring->flags < SETUP_FIRST_UNKNOWN ? parameters->sq_entries : 0;
    ring->head = parameters->sq_off.head;
    ring->tail = parameters->sq_off.tail;
    ring->array = parameters->sq_off.array;
    ring->queue = given ? parameters->cq_off.user_addr : 0;
    ring->submissions = given ? parameters->sq_off.user_addr : 0;
}

static void after_setup(struct ug_guest *thread, const struct ug_system_call *call)
{
    struct parameters parameters;
    if (!peek(&parameters, call->arguments[1], sizeof parameters))
        return;
    bool registered = parameters.flags & SETUP_REGISTERED_FD_ONLY;
    lock();
    drop_name(thread, call->result, registered);
    if (rings_used < MOST_RINGS) {
        struct ring *ring = rings;
        while (ring->used)
            ring++;
        rings_used++;
        rings_end += ring == rings + rings_end;
        *ring = (struct ring){.used = true,
                              .descriptor = registered ? NONE : call->result,
                              .index = registered ? call->result : NONE,
                              .owner = thread,
                              .flags = parameters.flags};
        lay_out(ring, &parameters);
    }
    unlock();
}

static void after_mmap(const struct ug_system_call *call)
{
    enum { MAP_ANONYMOUS = 0x20 };
    uint64_t offset = call->arguments[5], *address = NULL;
    if (call->arguments[3] & MAP_ANONYMOUS)
        return;
    lock();
    struct ring *ring = find_ring(NULL, call->arguments[4], false);
    struct group *group =
        ring && offset & OFF_PBUF_RING ? find_group(ring, (offset - OFF_PBUF_RING) >> 16) : NULL;
    if (group)
        address = &group->address;
    else if (ring && (offset == OFF_SQ_RING || offset == OFF_SQES))
        address = offset == OFF_SQES ? &ring->submissions : &ring->queue;
    if (address && !*address)
        *address = call->result;
    unlock();
}

static void after_munmap(uint64_t start, uint64_t size)
{
    lock();
    for (struct group *group = groups; group < groups + groups_end; group++)
        if (group->address - start < size)
            group->address = 0;
    for (struct ring *ring = rings; ring < rings + rings_end; ring++) {
        if (ring->submissions - start < size)
            ring->submissions = 0;
        if (ring->queue - start < size)
            ring->queue = 0;
        if (ring->used)
            forget_if_unreachable(ring);
    }
    unlock();
}

static void update_indices(struct ug_guest *thread, uint64_t address, int64_t count, bool add)
{
    struct {
        uint32_t index, reserved;
        uint64_t descriptor;
    } update; /* io_uring_rsrc_update */
    for (; count-- && peek(&update, address, sizeof update); address += sizeof update) {
        lock();
        drop_name(thread, update.index, true);
        struct ring *ring = add ? find_ring(thread, update.descriptor, false) : NULL;
        if (ring) {
            ring->index = update.index;
            ring->owner = thread;
        }
        unlock();
    }
}

struct group_request { /* io_uring_buf_reg */
    uint64_t address;
    uint32_t entries;
    uint16_t id, flags;
};

static void update_group(struct ring *ring, const struct group_request *request, bool add)
{
    struct group *group = find_group(ring, request->id);
    if (group)
        forget_group(group);
    if (!add || groups_used == MOST_GROUPS)
        return;
    for (group = groups; group->ring;)
        group++;
    groups_used++;
    groups_end += group == groups + groups_end;
    *group = (struct group){ring, request->flags & PBUF_RING_MMAP ? 0 : request->address, request->entries,
                            request->id, 0};
}

static void after_register(struct ug_guest *thread, const struct ug_system_call *call)
{
    uint32_t opcode = call->arguments[1] & ~REGISTER_USE_REGISTERED_RING;
    if (opcode == REGISTER_RING_FDS || opcode == UNREGISTER_RING_FDS) {
        update_indices(thread, call->arguments[2], call->result, opcode == REGISTER_RING_FDS);
        return;
    }
    struct group_request request;
    struct parameters parameters;
    bool grouping = (opcode == REGISTER_PBUF_RING || opcode == UNREGISTER_PBUF_RING) &&
                    peek(&request, call->arguments[2], sizeof request);
    bool resizing =
        opcode == REGISTER_RESIZE_RINGS && peek(&parameters, call->arguments[2], sizeof parameters);
    lock();
    struct ring *ring =
        find_ring(thread, call->arguments[0], call->arguments[1] & REGISTER_USE_REGISTERED_RING);
    if (ring && grouping)
        update_group(ring, &request, opcode == REGISTER_PBUF_RING);
    if (ring && resizing)
        lay_out(ring, &parameters);
    unlock();
}

/* The thread that held the lock at a fork is not in the child. */
static void after_fork(const struct ug_system_call *call)
{
    enum { CLONE_VM = 0x100 };
    uint64_t flags = call->number == __NR_clone ? call->arguments[0] : 0;
    if (call->number == __NR_clone3 && !peek(&flags, call->arguments[0], sizeof flags))
        return;
    if (!call->result && !(flags & CLONE_VM))
        unlock();
}

void ug_rings_update(struct ug_guest *thread, const struct ug_system_call *call)
{
    if (call->result < 0)
        return;
    if (call->number == __NR_io_uring_setup)
        after_setup(thread, call);
    if (ug_likely(!__atomic_load_n(&rings_end, __ATOMIC_RELAXED)))
        return;
    switch (call->number) {
    case __NR_io_uring_register:
        after_register(thread, call);
        break;
    case __NR_mmap:
        after_mmap(call);
        break;
    case __NR_munmap:
        after_munmap(call->arguments[0], call->arguments[1]);
        break;
    case __NR_close:
        lock();
        drop_name(thread, call->arguments[0], false);
        unlock();
        break;
    case __NR_fork:
    case __NR_clone:
    case __NR_clone3:
        after_fork(call);
        break;
    }
}

bool ug_rings_have_room(const struct ug_system_call *call)
{
    if (call->number == __NR_io_uring_setup)
        return __atomic_load_n(&rings_used, __ATOMIC_RELAXED) < MOST_RINGS;
    return call->number != __NR_io_uring_register ||
           __atomic_load_n(&groups_used, __ATOMIC_RELAXED) < MOST_GROUPS;
}

static void report_submissions(struct ug_guest *thread, const struct ring *ring, uint32_t count)
{
    uint32_t head, tail;
    if (!ring->queue || !ring->submissions || !peek(&head, ring->queue + ring->head, sizeof head) ||
        !peek(&tail, ring->queue + ring->tail, sizeof tail))
        return;
    if (count > ring->entries || ring->flags & SETUP_SQPOLL)
        count = ring->entries;
    for (; count && head != tail; count--, head++) {
        uint32_t index = head & (ring->entries - 1);
        if (!(ring->flags & SETUP_NO_SQARRAY) &&
            !peek(&index, ring->queue + ring->array + index * sizeof index, sizeof index))
            return;
        if (index < ring->entries)
            ug_call_submission(thread, ring->submissions + index * (ring->flags & SETUP_SQE128 ? 128 : 64));
    }
}

/* The buffers that the program has added since the last look. */
static void report_group(struct ug_guest *thread, struct group *shared, const struct ring *ring)
{
    lock();
    struct group group = *shared;
    unlock();
    struct provided_buffer buffer;
    if (group.ring != ring || !group.address || !peek(&buffer, group.address, sizeof buffer))
        return;
    uint16_t tail = buffer.tail, added = tail - group.reported;
    for (uint32_t back = added < group.entries ? added : group.entries; back; back--) {
        uint64_t entry = group.address + ((tail - back) & (group.entries - 1)) * sizeof buffer;
        if (peek(&buffer, entry, sizeof buffer) && (int32_t)buffer.size > 0 &&
            buffer.address + buffer.size > buffer.address)
            ug_on_call_wrote(thread, buffer.address, buffer.size);
    }
    lock();
    if (shared->address == group.address)
        shared->reported = tail;
    unlock();
}

static void report_ring(struct ug_guest *thread, const struct ring *shared, uint32_t count)
{
    lock();
    struct ring ring = *shared;
    unsigned end = groups_end;
    unlock();
    if (!ring.used)
        return;
    for (struct group *group = groups; group < groups + end; group++)
        if (__atomic_load_n(&group->ring, __ATOMIC_RELAXED) == shared)
            report_group(thread, group, shared);
    report_submissions(thread, &ring, count);
}

void ug_rings_enter(struct ug_guest *thread, const struct ug_system_call *call)
{
    lock();
    const struct ring *found =
        find_ring(thread, call->arguments[0], call->arguments[3] & ENTER_REGISTERED_RING);
    unsigned end = rings_end;
    unlock();
    /* A copied descriptor could stand for any ring. What waits in the others will soon be submitted too. */
    for (const struct ring *ring = found ? found : rings; ring < (found ? found + 1 : rings + end); ring++)
        report_ring(thread, ring, call->arguments[1]);
}
