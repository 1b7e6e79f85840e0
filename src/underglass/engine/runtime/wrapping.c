/* The calls of wrapped functions that have not returned yet. engine/wrapping.py places the probes. */
#include "internal.h"

#define POOL_SIZE (16 << 10)
#define CHOICE_CHAINS 256

/* A chain is in the order of `slot`, lowest first, so deep recursion finds its call at the head. Calls with
 * one slot came by tail calls, and the latest is first. */
struct pending {
    struct ug_wrapped_call call;
    uint64_t slot; /* where the return address lies */
    const struct ug_wrap *wrap;
    struct pending *next;
};

_Static_assert(sizeof(struct thread) <= UG_PENDING_CALLS, "layout");
_Static_assert(UG_PENDING_CALLS + UG_PENDING_MASK < UG_SHADOW_REGISTERS, "layout");

/* The calls of IFUNC resolvers, whose results are the functions that they chose. Never freed. */
static struct pending *choices[CHOICE_CHAINS];

static struct pending **link_for(struct ug_guest *guest, uint64_t slot)
{
    struct pending **link = (struct pending **)((char *)guest + UG_PENDING_CALLS + (slot & UG_PENDING_MASK));
    while (*link && (*link)->slot < slot)
        link = &(*link)->next;
    return link;
}

static void give_back(struct ug_guest *guest, struct pending *spare)
{
    spare->next = thread_of(guest)->spare_calls;
    thread_of(guest)->spare_calls = spare;
}

static struct pending *take(struct ug_guest *guest)
{
    struct thread *thread = thread_of(guest);
    if (ug_unlikely(!thread->spare_calls)) {
        struct pending *pool = ug_allocate(POOL_SIZE);
        for (size_t index = 0; index < POOL_SIZE / sizeof *pool; index++)
            give_back(guest, &pool[index]);
    }
    struct pending *taken = thread->spare_calls;
    thread->spare_calls = taken->next;
    return taken;
}

static struct pending *unlink_at(struct pending **link, uint64_t slot)
{
    struct pending *found = *link;
    if (!found || found->slot != slot)
        return NULL;
    *link = found->next;
    return found;
}

static void abandon(struct ug_guest *guest, uint64_t slot)
{
    struct pending **link = link_for(guest, slot);
    for (struct pending *gone; (gone = unlink_at(link, slot));)
        give_back(guest, gone);
}

static void run(struct ug_guest *guest, const struct ug_wrap *wrap, uint32_t hook,
                struct ug_wrapped_call *call)
{
    if (hook & UG_BY_METHOD)
        ask(thread_of(guest), UG_ASK_WRAPPER, (uint64_t)wrap + (hook - UG_BY_METHOD), (uint64_t)call, 0);
    else if (hook)
        ((void (*)(struct ug_guest *, struct ug_wrapped_call *))(ug_image_start + hook))(guest, call);
}

static struct pending **choices_for(uint64_t resolver)
{
    return &choices[resolver / 16 % CHOICE_CHAINS];
}

static uint64_t choice_of(uint64_t resolver)
{
    const struct pending *each = __atomic_load_n(choices_for(resolver), __ATOMIC_ACQUIRE);
    while (each && each->call.function != resolver)
        each = each->next;
    return each ? each->call.result : 0;
}

/* The program gets an address of ours, since two names may share the function that was chosen. */
static void note_choice(struct ug_guest *guest, const struct pending *ended)
{
    uint64_t resolver = ended->call.function;
    if (choice_of(resolver) != ended->call.result) {
        struct pending *kept = take(guest), **chain = choices_for(resolver);
        *kept = (struct pending){.call = ended->call};
        while (
            !__atomic_compare_exchange_n(chain, &kept->next, kept, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
            continue;
    }
    if (ended->call.result)
        guest->registers[UG_RAX] = resolver + ended->wrap->distance;
}

void ug_end_calls(struct ug_guest *guest, uint64_t slot)
{
    struct pending **link = link_for(guest, slot);
    for (struct pending *ended; (ended = unlink_at(link, slot)); give_back(guest, ended)) {
        if (ended->call.return_address != *(const uint64_t *)slot)
            continue;
        ended->call.result = guest->registers[UG_RAX];
        run(guest, ended->wrap, ended->wrap->leave, &ended->call);
        guest->registers[UG_RAX] = ended->call.result;
        if (ended->wrap->flags & UG_WRAP_RESOLVER)
            note_choice(guest, ended);
    }
}

/* For the controller. */
void ug_return_with(struct ug_guest *guest, uint64_t result)
{
    ug_return(guest, result);
}

/* No `call` writes a handler's return address, which leads to `mov $15, %rax; syscall`. */
static bool is_handler(const struct ug_wrapped_call *call)
{
    uint64_t code;
    return ug_peek_word(&code, call->return_address) && code == 0x0f0000000fc0c748;
}

/* Whether the function has only jumped to its own start, as a spin lock does. */
static bool is_in_call(struct ug_guest *guest, const struct pending *new)
{
    const struct pending *old = *link_for(guest, new->slot);
    for (; old && old->slot == new->slot && old->call.function == new->call.function; old = old->next) {
        if (old->wrap->number != new->wrap->number)
            continue;
        if (old->call.return_address == new->call.return_address && !is_handler(&new->call))
            return true;
        abandon(guest, new->slot);
        break;
    }
    return false;
}

UG_HELPER(wrap_enter)
{
    const struct ug_wrap *wrap = ug_site_data(site);
    struct pending *new = take(guest);
    if (wrap->flags & UG_WRAP_STAND_IN)
        guest->pc -= wrap->distance;
    for (unsigned index = 0; index < 6; index++)
        new->call.arguments[index] = ug_argument(guest, index);
    new->call.result = new->call.note = 0;
    new->call.function = guest->pc;
    new->call.tag = wrap->tag;
    new->slot = guest->registers[UG_RSP];
    new->wrap = wrap;
    if (!ug_peek_word(&new->call.return_address, new->slot))
        new->call.return_address = 0;
    if (!(wrap->flags & UG_WRAP_FOLLOWS)) {
        run(guest, wrap, wrap->enter, &new->call);
        give_back(guest, new);
    } else if (is_in_call(guest, new)) {
        give_back(guest, new);
    } else {
        struct pending **link = link_for(guest, new->slot);
        new->next = *link;
        *link = new;
        run(guest, wrap, wrap->enter, &new->call);
    }
}

UG_HELPER(wrap_go_to_choice)
{
    const struct ug_wrap *wrap = ug_site_data(site);
    ug_jump(guest, choice_of(site->address - wrap->distance), 0);
}

UG_HELPER(wrap_leave)
{
    ug_end_calls(guest, guest->registers[UG_RSP]);
}

UG_HELPER(wrap_abandon)
{
    abandon(guest, guest->registers[UG_RSP] - 8);
}
