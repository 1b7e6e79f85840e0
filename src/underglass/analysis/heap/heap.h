/* The heap, for a tool's helpers. The Python side is `Heap`, in heap.py.
 *
 * Link the meson dependency `heap_tracking`, which brings errors.h too. Pass events to ug_heap_handle, and
 * define those of the ug_on_heap_ functions that you need. */
#pragma once

#include "errors.h"
#include "heap_layouts.h"

#pragma GCC visibility push(hidden)

/* Give this the events in Heap.helper_events. True for a client request that it has served. At
 * UG_EVENT_FORKING it takes its locks, under which ug_on_heap_map and _unmap run. */
bool ug_heap_handle(struct ug_guest *guest, const struct ug_event *event);

static inline bool ug_in_heap(uint64_t address)
{
    return address - UG_HEAP_ZONE < UG_HEAP_ZONE_SIZE;
}

/* The block, live or in quarantine, in whose bytes or redzones an address is. It takes constant time and no
 * lock, and does not know custom blocks. */
bool ug_heap_find(uint64_t address, struct ug_heap_block *block);

/* Visits each live block: ours in order of address, then the custom ones. Stop the other threads first. */
void ug_heap_each(void (*visit)(const struct ug_heap_block *, void *), void *context);

struct ug_heap_totals ug_heap_totals(void);

/* What a tool may define. Each runs on the thread that calls the allocator, in parallel with others. */

/* These bytes are now the heap's, and in no block. Every redzone is covered by this or by a release. The
 * bytes of a large block may not be. It may run under a lock, so it must not wait for the controller. */
void ug_on_heap_map(uint64_t address, uint64_t size);

/* These pages have gone back to the kernel, and now fault. The same holds for locks. */
void ug_on_heap_unmap(uint64_t address, uint64_t size);

/* The block has its first contents, and the program has not seen it yet. The redzones of a custom one, whose
 * family is UG_FAMILY_CUSTOM or UG_FAMILY_POOLED, have not been announced in any other way. */
void ug_on_heap_allocate(struct ug_guest *guest, const struct ug_heap_block *block);

/* Nothing else has the block's memory yet. */
void ug_on_heap_release(struct ug_guest *guest, const struct ug_heap_block *block);

/* realloc has copied the smaller of the two sizes. This comes after the allocation of `to` and before the
 * release of `from`, and in all three the blocks have `is_moving`. */
void ug_on_heap_move(struct ug_guest *guest, const struct ug_heap_block *from,
                     const struct ug_heap_block *to);

/* A block has changed where it is: by realloc if there is no quarantine, by RESIZEINPLACE_BLOCK, or by
 * MEMPOOL_TRIM, which may also raise its address. */
void ug_on_heap_resize(struct ug_guest *guest, const struct ug_heap_block *from,
                       const struct ug_heap_block *to);

/* MEMPOOL_CHANGE: the record has changed, and the state of the memory has not. */
void ug_on_heap_rename(struct ug_guest *guest, const struct ug_heap_block *from,
                       const struct ug_heap_block *to);

/* We have written the program's memory, as posix_memalign, mallinfo and strdup do. */
void ug_on_heap_write(struct ug_guest *guest, uint64_t address, uint64_t size);

/* We are about to stand in for a function that has so many integer arguments. */
void ug_on_heap_call(struct ug_guest *guest, unsigned arguments);

/* And have returned from it: rax is set, and the return address popped. A call that fails does not come here.
 * It goes on in the real function, with a size that cannot be had, to set errno or to throw. */
void ug_on_heap_return(struct ug_guest *guest);

#pragma GCC visibility pop
