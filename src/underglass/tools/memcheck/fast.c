/* The helpers of the fast variant, which either let it go on or leave it for the careful one. */
#include "memcheck.h"

/* The data are the registers that the block reads, and those that it only overwrites. */
UG_HELPER(dirty_block)
{
    const loose_word *masks = ug_site_data(site);
    if (checking(guest)->dirty & masks[0])
        ug_jump(guest, site->address, UG_CAREFUL);
    else
        define_registers(guest, masks[1]);
}

/* Defined values are about to be stored where there were none. The data are Runs. */
UG_HELPER(first_store)
{
    const struct ug_run *run = ug_site_data(site), *end = run + site->size / sizeof *run;
    for (; run < end; run++) {
        uint64_t address = input + run->start;
        if (ug_unlikely(is_below_stack(guest, address)))
            return ug_jump(guest, site->address, UG_CAREFUL);
        uint8_t *shadow = ug_shadow(address);
        for (unsigned left = run->size; left; left -= left < 8 ? left : 8, shadow += 8) {
            if (ug_unlikely(has_hole(*(loose_word *)shadow & low_bytes(left < 8 ? left : 8))))
                return ug_jump(guest, site->address, UG_CAREFUL);
            if (left >= 8)
                *(loose_word *)shadow = 0;
            else if (left == 4)
                __builtin_memset(shadow, 0, 4);
            else
                for (unsigned byte = 0; byte < left; byte++)
                    ((volatile uint8_t *)shadow)[byte] = 0;
        }
    }
}
