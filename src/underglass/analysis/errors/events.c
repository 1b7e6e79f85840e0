/* Threads, forks, and the client requests about errors and stacks. */
#include "errors_internal.h"

enum {
    COUNT_ERRORS = 0x1201,
    STACK_REGISTER = 0x1501,
    STACK_DEREGISTER,
    STACK_CHANGE,
    CHANGE_ERR_DISABLEMENT = 0x1801,
};

#define REGISTERED ((struct ug_registered_stack *)UG_REGISTERED_ZONE)

struct ug_zone ug_registered_stacks;
static uint32_t registered_lock;
static uint64_t unused_id; /* the first of a list, through `start`. An id is an index plus 1. */

static uint64_t registered_count(void)
{
    return __atomic_load_n(&ug_registered_stacks.used, __ATOMIC_ACQUIRE) / sizeof *REGISTERED;
}

const struct ug_registered_stack *ug_registered_stack(uint64_t address)
{
    for (uint64_t index = registered_count(); index--;)
        if (REGISTERED[index].start <= address && address < REGISTERED[index].end)
            return &REGISTERED[index];
    return NULL;
}

/* A request names the lowest and the highest byte, in either order. */
static struct ug_registered_stack between(uint64_t one, uint64_t other)
{
    uint64_t last = one < other ? other : one;
    return (struct ug_registered_stack){one < other ? one : other, last + (last != UINT64_MAX)};
}

static void change_stacks(struct ug_guest *guest, uint64_t request, const uint64_t *arguments)
{
    ug_lock(&registered_lock);
    uint64_t id = arguments[0];
    if (request == STACK_REGISTER) {
        if ((id = unused_id)) {
            unused_id = REGISTERED[id - 1].start;
        } else {
            ug_extend_zone(&ug_registered_stacks, UG_REGISTERED_ZONE, sizeof *REGISTERED);
            id = registered_count();
        }
        REGISTERED[id - 1] = between(arguments[0], arguments[1]);
        guest->registers[UG_RDX] = id;
    } else if (id - 1 < registered_count() && REGISTERED[id - 1].end) {
        if (request == STACK_CHANGE) {
            REGISTERED[id - 1] = between(arguments[1], arguments[2]);
        } else {
            REGISTERED[id - 1] = (struct ug_registered_stack){.start = unused_id};
            unused_id = id;
        }
    }
    ug_unlock(&registered_lock);
}

static bool serve(struct ug_guest *guest, uint64_t request, uint64_t address)
{
    struct ug_shared_local *local = ug_shared_local(guest);
    uint64_t arguments[3];
    switch (request) {
    case COUNT_ERRORS:
        ug_message(guest, UG_MESSAGE_COUNT, 0, 0);
        return true;
    case STACK_REGISTER ... STACK_CHANGE:
        if (ug_peek(arguments, address, sizeof arguments) == sizeof arguments)
            change_stacks(guest, request, arguments);
        return true;
    case CHANGE_ERR_DISABLEMENT:
        if (ug_peek_word(arguments, address))
            local->muted += (int32_t)arguments[0] > 0 ? 1 : -(local->muted > 0);
        return true;
    }
    return false;
}

bool ug_errors_handle(struct ug_guest *guest, const struct ug_event *event)
{
    switch (event->kind) {
    case UG_EVENT_THREAD_START:
        ug_shared_local(guest)->stack_top = event->address;
        ug_shared_local(guest)->muted = 0;
        break;
    case UG_EVENT_FORKING:
    case UG_EVENT_FORKED:
        ug_set_lock(&registered_lock, event->kind == UG_EVENT_FORKING);
        ug_set_lock(&error_table_lock, event->kind == UG_EVENT_FORKING);
        ug_set_lock(&stack_table_lock, event->kind == UG_EVENT_FORKING);
        break;
    case UG_EVENT_REQUEST:
        return serve(guest, event->detail, event->address);
    }
    return false;
}
