/* memcheck's own client requests. Those about blocks, pools, stacks and leaks are served in analysis/. */
#include "memcheck.h"

#define MEMCHECK_REQUESTS 0x4D430000

enum request {
    MAKE_UNADDRESSABLE,
    MAKE_UNDEFINED,
    MAKE_DEFINED,
    FORGET_BLOCK,
    CHECK_ADDRESSABLE,
    CHECK_DEFINED,
    GET_BITS = 8,
    SET_BITS,
    NAME_BLOCK,
    MAKE_DEFINED_IF_ADDRESSABLE,
    HEED_RANGE = 0xd,
    IGNORE_RANGE,
};

static void blame_request(struct ug_guest *guest, uint64_t address, uint64_t size)
{
    if (tracks_origins())
        set_origin(address, size, ug_stack_id(guest) << UG_ORIGIN_SHIFT | UG_ORIGIN_REQUEST);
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
    if (sets)
        blame_request(guest, arguments[0], size);
    else
        set_shadow(arguments[1], ug_poke(arguments[1], shadow, size), 0);
    return DONE;
}

void serve(struct ug_guest *guest, uint64_t number, uint64_t words)
{
    uint64_t arguments[3], *result = &guest->registers[UG_RDX];
    if (ug_peek(arguments, words, sizeof arguments) != sizeof arguments)
        return;
    switch (number - MEMCHECK_REQUESTS) {
    case MAKE_UNADDRESSABLE:
    case MAKE_UNDEFINED:
    case MAKE_DEFINED:
        set_shadow(arguments[0], arguments[1], (uint8_t[]){UG_UNADDRESSABLE, UG_UNDEFINED, 0}[number & 3]);
        if (number == MEMCHECK_REQUESTS + MAKE_UNDEFINED)
            blame_request(guest, arguments[0], arguments[1]);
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
    case NAME_BLOCK:
        *result = ug_message(guest, UG_MESSAGE_NAME_BLOCK, words, ug_stack_id(guest));
        break;
    case FORGET_BLOCK:
        *result = ug_message(guest, UG_MESSAGE_FORGET_BLOCK, arguments[1], 0);
        break;
    case HEED_RANGE:
    case IGNORE_RANGE:
        *result = ug_ignore_range(guest, arguments[0], arguments[1], !(number & 1));
        break;
    case GET_BITS:
    case SET_BITS:
        *result = move_bits(guest, arguments, number & 1);
    }
}
