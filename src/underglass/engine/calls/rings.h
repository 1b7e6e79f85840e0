/* Between the interpreter and the part that follows io_uring's rings. */
#pragma once

#include "calls.h"

#pragma GCC visibility push(hidden)

/* Whether the call, if it makes a ring, will find room to be followed. */
bool ug_rings_have_room(const struct ug_system_call *call);
void ug_rings_enter(struct ug_guest *thread, const struct ug_system_call *call);
void ug_rings_update(struct ug_guest *thread, const struct ug_system_call *call);

/* Reports the buffers of the struct io_uring_sqe at `address`. */
void ug_call_submission(struct ug_guest *thread, uint64_t address);

#pragma GCC visibility pop
