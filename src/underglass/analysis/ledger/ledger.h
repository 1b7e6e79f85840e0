/* Between the parts of the ledger. Nothing here takes a lock, so any thread may call it, in a signal handler
 * too, and a fork or a scan may come at any instruction. */
#pragma once

#include "interpose.h"

#include "ledger_layouts.h"

#pragma GCC visibility push(hidden)

#define ADDRESS_BITS 47
#define LEAF_MASK ((1ull << UG_LEAF_BITS) - 1)
#define SIZE_MASK ((1u << UG_ENTRY_SIZE_BITS) - 1)

#define WALK_SET_BITS 7
#define WALK_WAYS 8

#ifdef UG_PRELOAD
__attribute__((visibility("default")))
#endif
extern struct ug_ledger ug_ledger;

/* One thread's, and later that of the next thread to get its ring. */
struct walker {
    struct ug_area area;
    struct ug_thread *owner;
    bool is_allocating;
    uint64_t latest, latest_size; /* the block that was entered last */
    uint64_t low, high;           /* this much of its stack is known to be readable */
    uint64_t depth, walk_size, turn;
    uint16_t tags[1 << WALK_SET_BITS][WALK_WAYS];
    uint64_t walks[];
};

/* table.c */

extern struct ug_leaf *ug_leaves[1ull << (ADDRESS_BITS - UG_LEAF_BITS)];

/* Zeros that start with a struct ug_area, or NULL. */
void *ug_new_area(size_t size, unsigned kind, uint64_t base);
struct ug_leaf *ug_new_leaf(uint64_t address);
void ug_mark_pages(uint64_t start, uint64_t size, unsigned whose);

static inline struct ug_leaf *leaf_at(uint64_t address)
{
    return address >> ADDRESS_BITS ? NULL
                                   : __atomic_load_n(&ug_leaves[address >> UG_LEAF_BITS], __ATOMIC_ACQUIRE);
}

static inline volatile uint32_t *entry_in(struct ug_leaf *leaf, uint64_t address)
{
    return &leaf->entries[address >> 3 & 1][(address & LEAF_MASK) >> 4];
}

static inline void enter_block(uint64_t address, uint64_t size, uint32_t stack)
{
    struct ug_leaf *leaf = leaf_at(address);
    if (ug_unlikely(address % 8 || (!leaf && !(leaf = ug_new_leaf(address))))) {
        ug_ledger.gaps = true;
        return;
    }
    volatile uint32_t *entry = entry_in(leaf, address);
    if (size >= UG_ENTRY_MORE) {
        entry[1] = size << UG_ENTRY_SIZE_BITS | UG_ENTRY_MORE;
        entry[2] = size >> 24 << UG_ENTRY_SIZE_BITS | UG_ENTRY_MORE;
        size = UG_ENTRY_LONG;
    }
    *entry = stack << UG_ENTRY_SIZE_BITS | size;
}

/* NULL unless a live block starts there. */
static inline volatile uint32_t *live_entry(uint64_t address)
{
    struct ug_leaf *leaf = leaf_at(address);
    if (!leaf)
        return NULL;
    volatile uint32_t *entry = entry_in(leaf, address);
    uint32_t value = *entry;
    return value >> UG_ENTRY_SIZE_BITS >= UG_STACK_UNKNOWN && (value & SIZE_MASK) != UG_ENTRY_MORE ? entry
                                                                                                   : NULL;
}

/* Before the block is freed, since another thread may get it at once. To read the entry first would be to
 * wait for a line that is seldom in the cache. */
static inline void strike_block(uint64_t address)
{
    struct ug_leaf *leaf = leaf_at(address);
    if (leaf && address)
        ((volatile uint8_t *)entry_in(leaf, address))[3] = 0;
}

/* walks.c */

struct walker *ug_new_walker(struct ug_thread *thread);

/* NULL until the thread has allocated. */
static inline struct walker *known_walker(void)
{
    struct ug_thread *thread = ug_this_thread();
    return thread ? *(struct walker **)ug_scratch(thread) : NULL;
}

/* NULL where the thread is not served. */
static inline struct walker *this_walker(void)
{
    struct ug_thread *thread = ug_this_thread();
    if (ug_unlikely(!thread))
        return NULL;
    struct walker *walker = *(struct walker **)ug_scratch(thread);
    return ug_likely(walker) ? walker : ug_new_walker(thread);
}

uint32_t ug_stack_id(struct walker *walker, const struct ug_call *call, const char *function);

/* A function that may throw, or that runs the program's code, must not have a hook's frame above it. So its
 * hook comes first: that gives the result, or NULL to have the call go on to the original as it came. */
struct passing_call {
    uint64_t arguments[2];
    uint64_t kept[6]; /* the callee-saved registers */
    struct ug_call call;
};

// clang-format off
#define PASSING_HOOK(name)                                                                                   \
    __asm__(".pushsection .text; .balign 16\n" UG_UNWIND(".cfi_startproc") UG_EXPORT(#name)                  \
            ".globl ug_interpose_" #name "; .hidden ug_interpose_" #name "\n"                                \
            "ug_interpose_" #name ":\n"                                                                      \
            "lea -8(%rsp), %r10\n"                                                                           \
            ".irp register, r10, rbp, r11, r15, r14, r13, r12, rbp, rbx, rsi, rdi\n"                         \
            "push %\\register\n" UG_UNWIND(".cfi_adjust_cfa_offset 8") ".endr\n"                             \
            "mov %rsp, %rdi; call ug_body_" #name "\n"                                                       \
            "mov (%rsp), %rdi; mov 8(%rsp), %rsi; mov 64(%rsp), %r11\n"                                      \
            "add $88, %rsp\n" UG_UNWIND(".cfi_def_cfa_offset 8")                                             \
            "test %rax, %rax; jz 1f; ret; 1: jmp *%r11\n" UG_UNWIND(".cfi_endproc") ".popsection");          \
    __attribute__((used, visibility("hidden"))) void *ug_body_##name(const struct passing_call *passing)
// clang-format on

/* ending.c */

/* Waits for the last scan. If this thread has called exit, that is where it counts as standing. */
void ug_end(const struct ug_standing *otherwise);

/* preloaded.c */

/* Whether the operators that a preloaded library hides are the allocator's own. */
bool ug_find_operators(void);
void ug_prepare_parking(void);

#pragma GCC visibility pop
