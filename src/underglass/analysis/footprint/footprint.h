/* A process's memory over time. The Python side is `Footprint`, in footprint.py.
 *
 * Link the meson dependency `footprint`, which brings errors.h too. Any thread may call these. One lock puts
 * all changes in order, which is what makes the peak exact. */
#pragma once

#include "errors.h"
#include "footprint_layouts.h"

#pragma GCC visibility push(hidden)

/* Bytes that a stack holds, and the overhead that goes with them. */
struct ug_holding {
    uint32_t stack;
    uint64_t bytes, extra;
};

/* Takes one away and adds the other, in a single step. Either may be NULL. */
void ug_footprint_change(struct ug_guest *guest, const struct ug_holding *gone,
                         const struct ug_holding *come);

/* Give this the events in Footprint.helper_events. It counts pages if it gets those about mappings. */
void ug_footprint_handle(struct ug_guest *guest, const struct ug_event *event);

/* For the files of this folder. */
extern uint32_t page_lock;
void follow_pages(struct ug_guest *guest, const struct ug_event *event);

#pragma GCC visibility pop
