/* The stack of a hooked call. Any thread that has entered. */
#include "interpose.h"

static inline bool ug_read(void *to, uint64_t from, size_t size)
{
    return ug_read_bytes(to, from, size) == size;
}

#include "unwind.h"

const struct ug_stack_tables *ug_stack_tables;

static size_t walk(const struct ug_call *call, uint64_t *words, size_t depth, bool *is_lost)
{
    const struct ug_stack_tables *tables = __atomic_load_n(&ug_stack_tables, __ATOMIC_ACQUIRE);
    const struct ug_unwind_directory *directory = tables ? (const void *)(tables + 1) : NULL;
    size_t count = ug_unwind(directory, call->return_address, call->sp + 16, call->bp, words + 1, depth);
    words[0] = tables ? tables->layout : UINT64_MAX;
#ifdef UG_PRELOAD
    for (size_t index = 1; index <= count; index++)
        *is_lost |= !ug_unwind_module_at(directory, (words[index] & ~UG_FRAME_EXACT) - 1);
#else
    *is_lost = false;
#endif
    return count + 1;
}

#ifdef UG_PRELOAD
const void *ug_newer_stack_tables(struct ug_thread *thread);
#else
#define ug_newer_stack_tables(thread) ((void)(thread), NULL) /* the controller hears of each module */
#endif

size_t ug_stack(struct ug_thread *thread, const struct ug_call *call, uint64_t *words, size_t depth)
{
    bool is_lost = false;
    size_t count = walk(call, words, depth, &is_lost);
    const struct ug_stack_tables *newer = is_lost ? ug_newer_stack_tables(thread) : NULL;
    if (!newer)
        return count;
    __atomic_store_n(&ug_stack_tables, newer, __ATOMIC_RELEASE);
    return walk(call, words, depth, &is_lost);
}
