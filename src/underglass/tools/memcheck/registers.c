/* The shadows of whole registers. */
#include "memcheck.h"

void define_registers(struct ug_guest *guest, uint64_t registers)
{
    uint8_t *shadow = ug_shadow_registers(guest);
    registers &= checking(guest)->dirty;
    checking(guest)->dirty &= ~registers;
    for (; registers; registers &= registers - 1) {
        unsigned bit = __builtin_ctzll(registers);
        if (bit <= UG_DIRTY_FLAGS)
            ((uint64_t *)shadow)[bit] = 0;
        else if (bit == UG_DIRTY_X87)
            memset(shadow + UG_SHADOW_X87_CODES, 0, UG_SHADOW_OPMASKS - UG_SHADOW_X87_CODES);
        else if (bit < UG_DIRTY_VECTORS)
            ((uint64_t *)(shadow + UG_SHADOW_OPMASKS))[bit - UG_DIRTY_OPMASKS] = 0;
        else
            for (unsigned word = 0; word < 8; word++)
                ((volatile uint64_t *)(shadow + UG_SHADOW_VECTORS))[8 * (bit - UG_DIRTY_VECTORS) + word] = 0;
    }
}
_Static_assert(UG_SHADOW_FLAGS == 8 * UG_DIRTY_FLAGS, "the flags follow the general registers");

void check_register(struct ug_guest *guest, unsigned number, unsigned size, uint64_t kind, const char *name)
{
    if (ug_likely(!(((uint64_t *)ug_shadow_registers(guest))[number] & low_bytes(size))))
        return;
    report_undefined(guest, kind, 0, size, name, checking(guest)->origins[number]);
    define_registers(guest, 1ull << number);
}
