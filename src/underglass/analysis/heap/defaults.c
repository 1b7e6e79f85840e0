/* What happens where a tool defines nothing. */
#include "heap.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define NOTHING(declaration)                                                                                 \
    __attribute__((weak)) void declaration                                                                   \
    {                                                                                                        \
    }

NOTHING(ug_on_heap_map(uint64_t address, uint64_t size))
NOTHING(ug_on_heap_unmap(uint64_t address, uint64_t size))
NOTHING(ug_on_heap_allocate(struct ug_guest *guest, const struct ug_heap_block *block))
NOTHING(ug_on_heap_release(struct ug_guest *guest, const struct ug_heap_block *block))
NOTHING(ug_on_heap_move(struct ug_guest *guest, const struct ug_heap_block *from,
                        const struct ug_heap_block *to))
NOTHING(ug_on_heap_resize(struct ug_guest *guest, const struct ug_heap_block *from,
                          const struct ug_heap_block *to))
NOTHING(ug_on_heap_rename(struct ug_guest *guest, const struct ug_heap_block *from,
                          const struct ug_heap_block *to))
NOTHING(ug_on_heap_write(struct ug_guest *guest, uint64_t address, uint64_t size))
NOTHING(ug_on_heap_call(struct ug_guest *guest, unsigned arguments))
NOTHING(ug_on_heap_return(struct ug_guest *guest))
