/* Hands each of the engine's events to the part that it concerns. */
#include "leaks.h"
#include "memcheck.h"

struct ug_memcheck_settings ug_memcheck_settings;

void ug_on_event(struct ug_guest *guest, const struct ug_event *event)
{
    uint64_t address = event->address, size = event->size;
    const char *name = (const char *)event->name;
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
        note_mapping(address, size, name && *name == 's');
        return set_shadow(address, size, 0);
    case UG_EVENT_REMAP:
        note_mapping(address, size, is_shared(event->detail));
        return move_pages(address, event->detail, size);
    case UG_EVENT_SIGNAL:
        return enter_handler(guest, address, size);
    case UG_EVENT_SIGNAL_RETURN:
        return leave_handler(guest, address);
    case UG_EVENT_FAULT:
        return report_invalid(guest, UG_FAULT, address, event->detail, NULL);
    case UG_EVENT_THREAD_START:
        define_registers(guest, ~0ull);
        memset(checking(guest), 0, sizeof(struct ug_checking));
        checking(guest)->lowest = checking(guest)->highest = address;
        prepare_origins();
        break;
    case UG_EVENT_THREAD_EXIT:
        if (address == (uint64_t)guest) /* or else it has failed to create one */
            give_up_stack(guest);
        break;
    case UG_EVENT_FORKING:
    case UG_EVENT_FORKED:
        ug_set_lock(&shared_lock, event->kind == UG_EVENT_FORKING);
        ug_set_lock(&ignored_lock, event->kind == UG_EVENT_FORKING);
        break;
    case UG_EVENT_REQUEST:
        serve(guest, event->detail, address);
        define_registers(guest, 1 << UG_RDX);
    }
    ug_leaks_handle(guest, event);
}
