/* Walks an x86-64 stack by the tables of unwind_table.h. It is freestanding, writes nothing but `frames`
 * and takes no lock, so any thread may call it, in a signal handler too.
 *
 * Define this before including the header. All but the directory and the tables is read through it:
 *     static inline bool ug_read(void *to, uint64_t from, size_t size);
 */
#ifndef UG_UNWIND_H
#define UG_UNWIND_H

#include <stdbool.h>

#include "unwind_table.h"

#define UG_ADDRESS_LIMIT (1ull << 56) /* of user space, with five levels of page tables */
#define UG_GUESSED_FRAME_LIMIT (1u << 20)

/* Few frames need the saved bp or bx, so each is read only then. A "saved" register is the address of its
 * value, or with this bit the value itself. One that is lost has the value zero. */
#define UG_SAVED_VALUE (1ull << 63)

struct ug_unwind_cursor {
    uint64_t pc; /* as a frame */
    uint64_t sp;
    uint64_t bp;      /* saved */
    uint64_t bx;      /* saved; the dynamic linker's resolver keeps its frame address there */
    uint64_t context; /* the address of all this frame's registers, or 0 */
};

static inline uint64_t ug_unwind_word(uint64_t address)
{
    uint64_t word;
    return ug_read(&word, address, sizeof word) ? word : 0;
}

static inline uint64_t ug_unwind_value(uint64_t saved)
{
    return saved & UG_SAVED_VALUE ? saved & ~UG_SAVED_VALUE : ug_unwind_word(saved);
}

static inline const struct ug_unwind_module *ug_unwind_module_at(const struct ug_unwind_directory *directory,
                                                                 uint64_t address)
{
    if (!directory || !directory->count)
        return NULL;
    const struct ug_unwind_module *module = directory->modules;
    for (uint64_t count = directory->count; count > 1; count -= count / 2)
        module += module[count / 2].start <= address ? count / 2 : 0;
    return module->start <= address && address < module->end ? module : NULL;
}

/* A loaded table, in the form that is quickest to search. */
struct ug_unwind_index {
    uint64_t code_start, code_size;
    const uint32_t *buckets, *rows;
    const struct ug_unwind_rule *rules;
};

static inline struct ug_unwind_index ug_unwind_index_of(const struct ug_unwind_module *module)
{
    const struct ug_unwind_table *table = (const struct ug_unwind_table *)module->table;
    const uint32_t *rows = table->words + table->bucket_count + 1;
    return (struct ug_unwind_index){module->bias + table->link_address, table->code_size, table->words, rows,
                                    (const struct ug_unwind_rule *)(rows + table->row_count)};
}

/* Null outside the module's code. */
static inline const struct ug_unwind_rule *ug_unwind_search(const struct ug_unwind_index *index,
                                                            uint64_t address)
{
    uint64_t offset = address - index->code_start;
    if (offset >= index->code_size)
        return NULL;
    const uint32_t *bucket = index->buckets + (offset >> UG_BUCKET_BITS);
    uint32_t key = (uint32_t)offset << UG_RULE_BITS | UG_RULE_MASK;
    size_t row = bucket[0];
    while (row < bucket[1] && index->rows[row] <= key)
        row++;
    return index->rules + (index->rows[row - 1] & UG_RULE_MASK);
}

static inline const struct ug_unwind_rule *ug_unwind_rule_at(const struct ug_unwind_module *module,
                                                             uint64_t address)
{
    if (!module || !module->table)
        return NULL;
    struct ug_unwind_index index = ug_unwind_index_of(module);
    return ug_unwind_search(&index, address);
}

static inline void ug_unwind_enter_context(struct ug_unwind_cursor *cursor, uint64_t context)
{
    cursor->pc = ug_unwind_word(context + 8 * UG_CONTEXT_PC) | UG_FRAME_EXACT;
    cursor->sp = ug_unwind_word(context + 8 * UG_CONTEXT_SP);
    cursor->bp = context + 8 * UG_CONTEXT_BP;
    cursor->bx = context + 8 * UG_CONTEXT_BX;
    cursor->context = context;
}

/* Whether a frame saves a register is hard to predict, so choose without a branch. */
static inline uint64_t ug_unwind_pushed(struct ug_unwind_place place, uint64_t cfa, uint64_t otherwise)
{
    _Static_assert(UG_PLACE_SAME == 0 && UG_PLACE_AT == 1, "the two places of a plain rule make a mask");
    return otherwise ^ ((otherwise ^ (cfa + place.offset)) & -(uint64_t)place.how);
}

/* The hot loop: stores and steps over return addresses while they are in one module and have plain rules.
 * Gives the place for the next frame. A pc of 0 is left in the cursor at the end of the stack. */
static inline uint64_t *ug_unwind_plain_frames(const struct ug_unwind_module *module,
                                               struct ug_unwind_cursor *cursor, uint64_t *frame,
                                               const uint64_t *end)
{
    const struct ug_unwind_index index = ug_unwind_index_of(module);
    uint64_t pc = cursor->pc, sp = cursor->sp;
    while (frame < end) {
        const struct ug_unwind_rule *rule = ug_unwind_search(&index, pc - 1);
        if (!rule || rule->kind != UG_RULE_PLAIN)
            break;
        *frame++ = pc;
        sp = (rule->base == UG_DWARF_SP ? sp : ug_unwind_value(cursor->bp)) + rule->offset;
        pc = ug_unwind_word(sp - 8);
        cursor->bp = ug_unwind_pushed(rule->bp, sp, cursor->bp);
        cursor->bx = ug_unwind_pushed(rule->bx, sp, cursor->bx);
    }
    cursor->pc = pc < UG_ADDRESS_LIMIT ? pc : 0;
    cursor->sp = sp;
    return frame;
}

/* Zero if it is not known. */
static inline uint64_t ug_unwind_base(const struct ug_unwind_cursor *cursor, unsigned number, uint64_t cfa)
{
    static const uint8_t context_word[] = {13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16};
    if (number == UG_DWARF_CFA)
        return cfa;
    if (number == UG_DWARF_SP)
        return cursor->sp;
    if (number == UG_DWARF_BP || number == UG_DWARF_BX)
        return ug_unwind_value(number == UG_DWARF_BP ? cursor->bp : cursor->bx);
    return cursor->context ? ug_unwind_word(cursor->context + 8 * context_word[number]) : 0;
}

static inline uint64_t ug_unwind_find(const struct ug_unwind_cursor *cursor, uint64_t cfa,
                                      struct ug_unwind_place place, uint64_t same)
{
    if (place.how == UG_PLACE_SAME)
        return same;
    uint64_t base = place.how == UG_PLACE_LOST ? 0 : ug_unwind_base(cursor, place.base, cfa);
    uint64_t word = base ? base + place.offset : 0;
    return base && place.how == UG_PLACE_AT ? word : word | UG_SAVED_VALUE;
}

static inline bool ug_unwind_by_rule(struct ug_unwind_cursor *cursor, const struct ug_unwind_rule *rule)
{
    uint64_t base = ug_unwind_base(cursor, rule->base, 0), cfa = base + rule->offset;
    if (!base)
        return false;
    if (rule->kind == UG_RULE_INDIRECT)
        cfa = ug_unwind_word(cfa) + rule->operand;
    else if (rule->kind == UG_RULE_PLT && (int)(cursor->pc & 15) >= rule->operand)
        cfa += 8;
    uint64_t at_cfa = cfa | UG_SAVED_VALUE;
    uint64_t pc = ug_unwind_value(ug_unwind_find(cursor, cfa, rule->pc, at_cfa));
    uint64_t sp = ug_unwind_value(ug_unwind_find(cursor, cfa, rule->sp, at_cfa));
    if (pc - 1 >= UG_ADDRESS_LIMIT || (pc == cursor->pc && sp == cursor->sp))
        return false;
    uint64_t bp = ug_unwind_find(cursor, cfa, rule->bp, cursor->bp);
    cursor->bx = ug_unwind_find(cursor, cfa, rule->bx, cursor->bx);
    cursor->bp = bp;
    cursor->pc = rule->interrupted ? pc | UG_FRAME_EXACT : pc;
    cursor->sp = sp;
    cursor->context = 0;
    return true;
}

/* mov $SYS_rt_sigreturn, %rax; syscall. musl's trampoline has no frame description. */
static inline bool ug_unwind_is_sigreturn(uint64_t pc)
{
    return ug_unwind_word(pc) == 0x0f0000000fc0c748 && ug_unwind_word(pc + 1) >> 56 == 0x05;
}

/* Whether a word that was found by guessing can be a return address: it is in a module's code, or follows a
 * call. That is e8 and four bytes, or ff with the opcode extension 2 and up to five bytes. */
static inline bool ug_unwind_is_return(const struct ug_unwind_directory *directory, uint64_t pc)
{
    if (pc - 1 >= UG_ADDRESS_LIMIT)
        return false;
    const struct ug_unwind_module *module = ug_unwind_module_at(directory, pc);
    if (module)
        return !module->table || ug_unwind_rule_at(module, pc);
    uint64_t before = ug_unwind_word(pc - 8);
    if ((before >> 24 & 0xff) == 0xe8)
        return true;
    for (; before; before >>= 8)
        if ((before & 0x38ff) == 0x10ff)
            return true;
    return false;
}

/* Where the return address is, if the frame pointer is not set up: at the edges of a function, and after a
 * call through a bad pointer. Otherwise 0. */
static inline uint64_t ug_unwind_frameless(const struct ug_unwind_cursor *cursor)
{
    uint32_t code;
    if (!(cursor->pc & UG_FRAME_EXACT))
        return 0;
    if (!ug_read(&code, cursor->pc & ~UG_FRAME_EXACT, sizeof code))
        return cursor->sp;
    if (code == 0xfa1e0ff3 || (code & 0xff) == 0x55 || (code & 0xff) == 0xc3) /* endbr64, push %rbp, ret */
        return cursor->sp;
    return (code & 0xffffff) == 0xe58948 ? cursor->sp + 8 : 0; /* mov %rsp, %rbp */
}

/* For code without a description: suppose that it keeps a frame pointer. */
static inline bool ug_unwind_guess(const struct ug_unwind_directory *directory,
                                   struct ug_unwind_cursor *cursor)
{
    uint64_t slot = ug_unwind_frameless(cursor);
    if (!slot || !ug_unwind_is_return(directory, ug_unwind_word(slot))) {
        uint64_t bp = ug_unwind_value(cursor->bp);
        slot = bp + 8;
        if (bp % 8 || bp - cursor->sp > UG_GUESSED_FRAME_LIMIT ||
            !ug_unwind_is_return(directory, ug_unwind_word(slot)))
            return false;
        cursor->bp = bp;
    }
    cursor->pc = ug_unwind_word(slot);
    cursor->sp = slot + 8;
    cursor->context = 0;
    return true;
}

/* Stores the cursor's frame and steps to its caller, whatever the rule. It stays out of line, so that the hot
 * loop keeps its registers. */
__attribute__((noinline, unused)) static bool ug_unwind_step(const struct ug_unwind_directory *directory,
                                                             struct ug_unwind_cursor *cursor, uint64_t *frame)
{
    uint64_t pc = cursor->pc & ~UG_FRAME_EXACT;
    /* A call can be the last instruction of its function. */
    uint64_t address = cursor->pc & UG_FRAME_EXACT ? pc : pc - 1;
    const struct ug_unwind_rule *rule = ug_unwind_rule_at(ug_unwind_module_at(directory, address), address);
    unsigned kind = rule ? rule->kind : UG_RULE_NONE;
    *frame = cursor->pc;
    if (kind == UG_RULE_SIGRETURN || (kind == UG_RULE_NONE && ug_unwind_is_sigreturn(pc))) {
        *frame |= UG_FRAME_EXACT;
        ug_unwind_enter_context(cursor, cursor->sp + UG_CONTEXT_OFFSET);
        return cursor->sp != 0;
    }
    if (kind == UG_RULE_NONE)
        return ug_unwind_guess(directory, cursor);
    return kind != UG_RULE_STOP && ug_unwind_by_rule(cursor, rule);
}

static inline size_t ug_unwind_walk(const struct ug_unwind_directory *directory,
                                    struct ug_unwind_cursor *cursor, uint64_t *frames, size_t capacity)
{
    uint64_t *frame = frames, *end = frames + capacity;
    while (frame < end && cursor->pc) {
        /* An exact frame is in no module here, because of its mark. */
        const struct ug_unwind_module *module = ug_unwind_module_at(directory, cursor->pc - 1);
        uint64_t *next = module && module->table ? ug_unwind_plain_frames(module, cursor, frame, end) : frame;
        if (next != frame)
            frame = next;
        else if (!ug_unwind_step(directory, cursor, frame++))
            break;
    }
    return frame - frames;
}

/* Stores the frames, innermost first, and gives their number. `pc` is the first, and is written like any
 * other: either a return address, with the `sp` and `bp` that will hold after that return, or marked with
 * UG_FRAME_EXACT. The directory may be null. */
static inline size_t ug_unwind(const struct ug_unwind_directory *directory, uint64_t pc, uint64_t sp,
                               uint64_t bp, uint64_t *frames, size_t capacity)
{
    struct ug_unwind_cursor cursor = {.pc = pc, .sp = sp, .bp = bp | UG_SAVED_VALUE, .bx = UG_SAVED_VALUE};
    return ug_unwind_walk(directory, &cursor, frames, capacity);
}

/* The same from the address of a struct sigcontext. Having every register, it can start at any instruction.
 */
static inline size_t ug_unwind_context(const struct ug_unwind_directory *directory, uint64_t context,
                                       uint64_t *frames, size_t capacity)
{
    struct ug_unwind_cursor cursor = {0};
    ug_unwind_enter_context(&cursor, context);
    return ug_unwind_walk(directory, &cursor, frames, capacity);
}

#endif
