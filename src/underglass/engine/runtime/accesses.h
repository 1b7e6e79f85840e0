/* For helpers that must know which bytes a masked, gathered or otherwise irregular access touches. */
#pragma once

#include "access_layouts.h"
#include "engine.h"

/* For a helper before an instruction, with an access as its input and `GuestInstruction.describe` of that as
 * its data. Stores the address of each of the access's `count` lanes, of `size` bytes, and gives a bit for
 * each that is active. */
__attribute__((visibility("hidden"))) uint64_t ug_lanes(const struct ug_guest *guest,
                                                        const struct ug_access *access, uint64_t address,
                                                        uint64_t addresses[UG_MOST_LANES]);

/* The same bits, without the addresses. */
__attribute__((visibility("hidden"))) uint64_t ug_active_lanes(const struct ug_access *access);
