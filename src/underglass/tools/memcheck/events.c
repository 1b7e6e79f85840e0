/* System calls, signals, mappings and client requests. */
#include "leaks.h"
#include "memcheck.h"

#define MEMCHECK_REQUESTS 0x4D430000
#define LARGEST_SIGNAL_FRAME (16 << 10)

enum request {
    MAKE_UNADDRESSABLE,
    MAKE_UNDEFINED,
    MAKE_DEFINED,
    CHECK_ADDRESSABLE = 4,
    CHECK_DEFINED,
    GET_BITS = 8,
    SET_BITS,
    MAKE_DEFINED_IF_ADDRESSABLE = 0xb,
};

void report(struct ug_guest *guest, uint64_t kind, uint64_t address, uint64_t size, const char *name)
{
    ug_report(guest,
              &(struct ug_error){.kind = kind, .size = size, .name = (uint64_t)name, .address = address});
}

void report_overlap(struct ug_guest *guest, uint64_t to, uint64_t from, uint64_t size)
{
    ug_report(guest, &(struct ug_error){.kind = UG_OVERLAP, .address = to, .values = {from, size}});
}

static bool is_mapped(uint64_t address)
{
    return ug_peek_word(&(uint64_t){0}, address & -8);
}

/* Memory that is not mapped has a clean shadow, so the ends are tried too. */
static uint64_t first_out_of_reach(struct ug_guest *guest, uint64_t address, uint64_t size)
{
    if (size && !is_mapped(address))
        return address;
    uint64_t good = address, bad = address + size - 1;
    if (!size || bad < good || is_mapped(bad))
        return first_unaddressable(guest, address, size);
    while (bad / UG_PAGE_SIZE > good / UG_PAGE_SIZE + 1)
        *(is_mapped(good + (bad - good) / 2) ? &good : &bad) = good + (bad - good) / 2;
    uint64_t earlier = first_unaddressable(guest, address, (bad & -UG_PAGE_SIZE) - address);
    return earlier != NOWHERE ? earlier : bad & -UG_PAGE_SIZE;
}

/* Gives the first bad address, or 0. The kinds come in pairs: undefined, then unaddressable. */
static uint64_t check_range(struct ug_guest *guest, uint64_t kind, uint64_t address, uint64_t size,
                            bool is_read, const char *name)
{
    uint64_t bad = first_out_of_reach(guest, address, size);
    if (bad != NOWHERE)
        kind++;
    else if (is_read)
        bad = first_nonzero(address, size);
    if (bad == NOWHERE)
        return 0;
    report(guest, kind, bad, 0, name);
    return bad;
}

static uint64_t move_bits(struct ug_guest *guest, const uint64_t *arguments, bool sets)
{
    enum { DONE = 1, OUT_OF_REACH = 3 };
    uint64_t size = arguments[2];
    if (first_out_of_reach(guest, arguments[0], size) != NOWHERE ||
        first_out_of_reach(guest, arguments[1], size) != NOWHERE)
        return OUT_OF_REACH;
    uint8_t *shadow = ug_shadow(arguments[0]);
    const uint8_t *bits = (const uint8_t *)arguments[1];
    for (uint64_t index = 0; sets && index < size; index++)
        shadow[index] = bits[index] == UG_UNADDRESSABLE ? UG_UNADDRESSABLE - 1 : bits[index];
    if (!sets)
        set_shadow(arguments[1], ug_poke(arguments[1], shadow, size), 0);
    return DONE;
}

static void serve(struct ug_guest *guest, uint64_t number, uint64_t words)
{
    uint64_t arguments[3], *result = &guest->registers[UG_RDX];
    if (ug_peek(arguments, words, sizeof arguments) != sizeof arguments)
        return;
    switch (number - MEMCHECK_REQUESTS) {
    case MAKE_UNADDRESSABLE:
    case MAKE_UNDEFINED:
    case MAKE_DEFINED:
        set_shadow(arguments[0], arguments[1], (uint8_t[]){UG_UNADDRESSABLE, UG_UNDEFINED, 0}[number & 3]);
        *result = -1;
        break;
    case MAKE_DEFINED_IF_ADDRESSABLE:
        set_addressable(arguments[0], arguments[1], 0);
        *result = -1;
        break;
    case CHECK_ADDRESSABLE:
    case CHECK_DEFINED:
        *result = check_range(guest, UG_CHECK_UNDEFINED, arguments[0], arguments[1], number & 1, NULL);
        break;
    case GET_BITS:
    case SET_BITS:
        *result = move_bits(guest, arguments, number & 1);
    }
}

void ug_on_event(struct ug_guest *guest, const struct ug_event *event)
{
    uint64_t address = event->address, size = event->size, sp = guest->registers[UG_RSP];
    const char *name = (const char *)event->name;
    struct ug_checking *state = checking(guest);
    switch (event->kind) {
    case UG_EVENT_CALL_ARGUMENT:
        return check_register(guest, address, size, UG_UNDEFINED_ARGUMENT, name);
    case UG_EVENT_CALL_READS:
    case UG_EVENT_CALL_MAY_WRITE:
        check_range(guest, UG_CALL_UNDEFINED, address, size, event->kind == UG_EVENT_CALL_READS, name);
        return;
    case UG_EVENT_CALL_WROTE:
        return set_addressable(address, size, 0);
    case UG_EVENT_CALL_RETURN:
        return define_registers(guest, 1 << UG_RAX | 1 << UG_RCX | 1 << UG_R11);
    case UG_EVENT_MAP:
    case UG_EVENT_UNMAP:
        return set_shadow(address, size, 0);
    case UG_EVENT_REMAP:
        return move_pages(address, event->detail, size);
    case UG_EVENT_SIGNAL:
        set_shadow(address, size, 0);
        return define_registers(guest, ~0ull);
    case UG_EVENT_SIGNAL_RETURN:
        if (sp - UG_RED_ZONE - address < LARGEST_SIGNAL_FRAME)
            set_shadow(address, sp - UG_RED_ZONE - address, UG_UNDEFINED);
        state->used_red_zone = 1;
        return define_registers(guest, ~0ull);
    case UG_EVENT_FAULT:
        return report(guest, UG_FAULT, address, event->detail, NULL);
    case UG_EVENT_THREAD_START:
        define_registers(guest, ~0ull);
        *state = (struct ug_checking){.lowest = address, .highest = address};
        break;
    case UG_EVENT_REQUEST:
        serve(guest, event->detail, address);
        define_registers(guest, 1 << UG_RDX);
    }
    ug_leaks_handle(guest, event);
}
