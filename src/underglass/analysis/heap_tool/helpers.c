/* Tells Python of each block. The leak check is here too, for a tool that makes a `Leaks`. */
#include "heap_tool_layouts.h"
#include "leaks.h"

uint8_t ug_wanted[2]; /* by message */

static void tell_of(struct ug_guest *guest, uint64_t message, const struct ug_heap_block *block)
{
    if (ug_wanted[message])
        ug_message(guest, message, (uint64_t)block, 0);
}

void ug_on_heap_allocate(struct ug_guest *guest, const struct ug_heap_block *block)
{
    tell_of(guest, UG_TELL_ALLOCATION, block);
}

void ug_on_heap_release(struct ug_guest *guest, const struct ug_heap_block *block)
{
    tell_of(guest, UG_TELL_RELEASE, block);
}

void ug_on_heap_resize(struct ug_guest *guest, const struct ug_heap_block *from,
                       const struct ug_heap_block *to)
{
    tell_of(guest, UG_TELL_RELEASE, from);
    tell_of(guest, UG_TELL_ALLOCATION, to);
}

void ug_on_heap_rename(struct ug_guest *guest, const struct ug_heap_block *from,
                       const struct ug_heap_block *to)
{
    ug_on_heap_resize(guest, from, to);
}

void ug_on_event(struct ug_guest *guest, const struct ug_event *event)
{
    ug_leaks_handle(guest, event);
}
