/* The stack of a thread, for helpers. The controller sends the tables when they are first needed. */
#include "internal.h"

static inline bool ug_read(void *to, uint64_t from, size_t size)
{
    uint64_t word;
    if (size != sizeof word)
        return ug_peek(to, from, size) == size;
    bool done = ug_peek_word(&word, from);
    __builtin_memcpy(to, &word, sizeof word);
    return done;
}

#include "unwind.h"

/* The controller clears this when the modules change. */
const struct ug_unwind_directory *volatile ug_unwind_tables;

const struct ug_unwind_directory *ug_unwind_directory(struct ug_guest *guest)
{
    const struct ug_unwind_directory *directory = ug_unwind_tables;
    return ug_likely(directory) ? directory
                                : (const void *)ask(thread_of(guest), UG_ASK_UNWIND_TABLES, 0, 0, 0);
}

size_t ug_stack(struct ug_guest *guest, uint64_t *frames, size_t capacity)
{
    const struct ug_unwind_directory *directory = ug_unwind_directory(guest);
    const uint64_t *r = guest->registers;
    uint64_t context[UG_CONTEXT_WORDS] = {r[8],      r[9],      r[10],     r[11],     r[12],     r[13],
                                          r[14],     r[15],     r[UG_RDI], r[UG_RSI], r[UG_RBP], r[UG_RBX],
                                          r[UG_RDX], r[UG_RAX], r[UG_RCX], r[UG_RSP], guest->pc};
    return ug_unwind_context(directory, (uint64_t)context, frames, capacity);
}
