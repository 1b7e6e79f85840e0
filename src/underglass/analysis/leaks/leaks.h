/* The leak check, for a tool's helpers. The Python side is `Leaks`, in leaks.py.
 *
 * Link the meson dependency `leak_checking`, which brings heap.h too. */
#pragma once

#include "heap.h"
#include "leaks_layouts.h"

#pragma GCC visibility push(hidden)

/* Give this the events in Leaks.helper_events, in the place of ug_heap_handle, which it calls.
 *
 * At UG_EVENT_EXIT it may send the thread to the functions with which libraries free their own memory. It
 * then moves the stack pointer down by less than 32 bytes and passes the words below to ug_on_heap_write.
 * Afterwards it restores the registers and their shadows, and the event comes again. */
bool ug_leaks_handle(struct ug_guest *guest, const struct ug_event *event);

/* A tool may define this: whether the aligned word at an address is addressable and defined. It is asked only
 * about words that point to a block, with the other threads stopped. */
bool ug_is_valid_word(uint64_t address);

#pragma GCC visibility pop
