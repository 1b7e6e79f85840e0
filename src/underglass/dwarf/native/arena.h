/* Memory that lasts until the file is closed. Each thread has its own stack of blocks. */
#pragma once

#include "table.h"

struct ug_memory {
    struct ug_table by_thread;
    _Atomic(struct ug_arena *) newest;
    size_t limit; /* in bytes, for each arena and each vector */
};

/* Point the task at the calling thread's arena, which its first call makes. */
void ug_enter_arena(struct ug_task *task, struct ug_memory *memory);
/* Uninitialised, and aligned to 8 bytes. */
void *ug_allocate(struct ug_task *task, size_t size);
/* No other thread may be using the memory. */
void ug_free_arenas(struct ug_memory *memory);
