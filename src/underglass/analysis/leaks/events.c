/* Client requests about leaks, and the last calls before an exit. */
#include "leaks.h"

enum { DO_LEAK_CHECK = 0x4D430006, COUNT_LEAKS, COUNT_LEAK_BLOCKS = 0x4D43000C };

#define SYSTEM_CALL 0x050f
#define LAST_CALLS (sizeof ug_leak_state.last_calls / 8)

struct ug_leak_state ug_leak_state;

static uint64_t exit_function; /* once the program has called it */
static uint32_t has_begun;
static struct {
    struct ug_guest *guest;
    unsigned done;
    uint64_t sp, pc;
    uint64_t registers[16];
    uint8_t shadows[UG_LOCAL_STORAGE - UG_SHADOW_REGISTERS];
} ending;

/* Each call returns to the entry of exit, where the helper below is waiting. */
static void go_on(struct ug_guest *guest)
{
    while (ending.done < LAST_CALLS && !ug_leak_state.last_calls[ending.done])
        ending.done++;
    if (ending.done < LAST_CALLS && ug_poke(ending.sp - 8, &exit_function, 8) == 8) {
        guest->registers[UG_RSP] = ending.sp - 8;
        ug_on_heap_write(guest, ending.sp - 8 - UG_RED_ZONE_SIZE, 8 + UG_RED_ZONE_SIZE);
        guest->registers[UG_RDI] = 0; /* the bytes of stacks to keep */
        ug_jump(guest, ug_leak_state.last_calls[ending.done++], 0);
        return;
    }
    memcpy(guest->registers, ending.registers, sizeof ending.registers);
    memcpy(ug_shadow_registers(guest), ending.shadows, sizeof ending.shadows);
    ug_jump(guest, ending.pc, 0);
}

UG_HELPER(leaks_exit)
{
    if (guest == ending.guest && guest->registers[UG_RSP] == ending.sp)
        go_on(guest);
    else if (!guest->borrows_memory)
        exit_function = guest->pc;
}

static bool is_system_call(uint64_t address)
{
    uint16_t code;
    return ug_peek(&code, address, sizeof code) == sizeof code && code == SYSTEM_CALL;
}

/* A thread that is stopped in the middle of the C library may hold a lock that the calls need. */
static bool others_are_clear(struct ug_guest *guest)
{
    for (struct ug_guest *other = NULL; (other = ug_next_guest(other));)
        if (other != guest && ug_leak_state.library_start <= other->pc &&
            other->pc < ug_leak_state.library_end && !is_system_call(other->pc) &&
            !is_system_call(other->pc - 2))
            return false;
    return true;
}

/* Not after a bare _exit: the calls would flush streams that the program meant to drop. */
static void begin_last_calls(struct ug_guest *guest)
{
    if (!exit_function || __atomic_exchange_n(&has_begun, 1, __ATOMIC_ACQ_REL))
        return;
    ug_message(guest, UG_MESSAGE_LAST_CALLS, 0, 0);
    if (!(ug_leak_state.last_calls[0] | ug_leak_state.last_calls[1]))
        return;
    ug_stop_others(guest); /* for good, as they may use what is freed */
    if (!others_are_clear(guest))
        return;
    ending.guest = guest;
    ending.pc = guest->pc;
    ending.sp = guest->registers[UG_RSP] & -16ull;
    memcpy(ending.registers, guest->registers, sizeof ending.registers);
    memcpy(ending.shadows, ug_shadow_registers(guest), sizeof ending.shadows);
    go_on(guest);
}

static bool serve(struct ug_guest *guest, uint64_t request, uint64_t address)
{
    uint64_t given[4];
    if ((request != DO_LEAK_CHECK && request != COUNT_LEAKS && request != COUNT_LEAK_BLOCKS) ||
        ug_peek(given, address, sizeof given) != sizeof given)
        return false;
    if (request == DO_LEAK_CHECK) {
        ug_stop_others(guest);
        ug_message(guest, UG_MESSAGE_LEAK_CHECK, given[0], given[1]);
        ug_resume_others(guest);
        return true;
    }
    const uint64_t *figures = request == COUNT_LEAKS ? ug_leak_state.bytes : ug_leak_state.blocks;
    for (unsigned index = 0; index < 4; index++)
        if (ug_poke(given[index], &figures[index], 8) == 8)
            ug_on_heap_write(guest, given[index], 8);
    return true;
}

bool ug_leaks_handle(struct ug_guest *guest, const struct ug_event *event)
{
    if (ug_leak_state.is_enabled && event->kind == UG_EVENT_EXIT)
        begin_last_calls(guest);
    return ug_heap_handle(guest, event) || (ug_leak_state.is_enabled && event->kind == UG_EVENT_REQUEST &&
                                            serve(guest, event->detail, event->address));
}
