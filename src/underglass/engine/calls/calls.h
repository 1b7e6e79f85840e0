/* What a system call reads and writes; see docs/system-calls.md.
 *
 * Any thread may call these, but not from a signal handler that has interrupted one of them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "call_layouts.h"

#pragma GCC visibility push(hidden)

struct ug_guest;

/* False if some effects of the call will go unreported: its number, command or request is not in the table.
 */
bool ug_call_known(const struct ug_system_call *call);

/* Takes the number and arguments, and fills `remembered`. Writes that the program could see before the call
 * returns, or that are made after it has, are reported here already. */
void ug_call_before(struct ug_guest *thread, struct ug_system_call *call);

/* Takes the same record with its result, whether the call failed or not, and in the child of a fork too.
 * A call that is to be restarted has the result -EINTR. */
void ug_call_after(struct ug_guest *thread, const struct ug_system_call *call);

/* The includer defines the rest. A name, such as "write(buf)", is constant. A range is never empty, never
 * wraps and is shorter than 2 GiB, but it need not be mapped. */
void ug_on_call_argument(struct ug_guest *thread, const char *name, unsigned index, unsigned size);
void ug_on_call_reads(struct ug_guest *thread, const char *name, uint64_t address, uint64_t size);
void ug_on_call_may_write(struct ug_guest *thread, const char *name, uint64_t address, uint64_t size);

/* The range may be wider than what changed, so it is no proof that the program owns those bytes. */
void ug_on_call_wrote(struct ug_guest *thread, uint64_t address, uint64_t size);

/* Copies from the target, and gives a short count at a bad address. */
size_t ug_peek(void *to, uint64_t from, size_t size);

#pragma GCC visibility pop
