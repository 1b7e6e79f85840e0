/* rep movs and rep stos, which are checked at once. The data are the size of an element. */
#include "memcheck.h"

#define DIRECTION_FLAG 0x400

/* Gives the number of bytes, and how far below the pointers they start. */
static uint64_t repeated_size(struct ug_guest *guest, unsigned unit, uint64_t *before)
{
    check_register(guest, UG_RCX, 8, UG_UNDEFINED_CONDITION, NULL);
    uint64_t count = guest->registers[UG_RCX], size = count >> 40 ? 0 : count * unit;
    if (size)
        check_register(guest, UG_RDI, 8, UG_UNDEFINED_ADDRESS, NULL);
    *before = guest->flags & DIRECTION_FLAG ? size - unit : 0;
    return size;
}

UG_HELPER(repeat_copy)
{
    unsigned unit = *(const uint8_t *)ug_site_data(site);
    uint64_t before, size = repeated_size(guest, unit, &before);
    uint64_t to = guest->registers[UG_RDI] - before, from = guest->registers[UG_RSI] - before;
    if (!size)
        return;
    check_register(guest, UG_RSI, 8, UG_UNDEFINED_ADDRESS, NULL);
    check_access(guest, UG_INVALID_READ, from, size, unit);
    check_access(guest, UG_INVALID_WRITE, to, size, unit);
    /* A copy onto what it has yet to read repeats its first bytes. */
    uint64_t ahead = before ? from - to : to - from, period = ahead && ahead < size ? ahead : size;
    for (uint64_t done = 0; done < size; done += period) {
        uint64_t part = size - done < period ? size - done : period,
                 offset = before ? size - done - part : done;
        copy_shadow(guest, to + offset, from + offset, part);
    }
}

UG_HELPER(repeat_fill)
{
    unsigned unit = *(const uint8_t *)ug_site_data(site);
    uint64_t before, size = repeated_size(guest, unit, &before), to = guest->registers[UG_RDI] - before;
    check_access(guest, UG_INVALID_WRITE, to, size, unit);
    bool is_undefined = *(uint64_t *)ug_shadow_registers(guest) & low_bytes(unit);
    set_addressable(to, size, is_undefined ? UG_UNDEFINED : 0);
    if (is_undefined)
        set_origin(to, size, checking(guest)->origins[UG_RAX]);
}
