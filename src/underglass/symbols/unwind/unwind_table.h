/* The layouts of unwind tables, which the extension writes and the walker reads. A table holds no pointers,
 * so one copy serves a module wherever it is loaded. Tables and directories are aligned to 8 bytes. */
#ifndef UG_UNWIND_TABLE_H
#define UG_UNWIND_TABLE_H

#include <stddef.h>
#include <stdint.h>

/* A frame is a return address, so its call is the instruction before it. With this bit it is instead the
 * address of the next instruction to run: in code that a signal interrupted, or in the signal's trampoline.
 */
#define UG_FRAME_EXACT (1ull << 63)

/* DWARF's register numbers (System V x86-64 ABI, 3.6.2), and one more for the canonical frame address. */
enum { UG_DWARF_BX = 3, UG_DWARF_BP = 6, UG_DWARF_SP = 7, UG_DWARF_PC = 16, UG_DWARF_CFA = 17 };

/* The start of a signal's struct sigcontext: r8 to r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip. */
enum {
    UG_CONTEXT_BP = 10,
    UG_CONTEXT_BX = 11,
    UG_CONTEXT_SP = 15,
    UG_CONTEXT_PC = 16,
    UG_CONTEXT_WORDS = 17
};

/* Where that lies in the ucontext_t that is on top of the stack when a handler has returned. */
#define UG_CONTEXT_OFFSET 40

/* Where to find a register of the caller. */
struct ug_unwind_place {
    uint8_t how;
    uint8_t base;
    int16_t offset;
};

enum {
    UG_PLACE_SAME, /* this frame has not changed it; for the stack pointer, the CFA */
    UG_PLACE_AT,   /* in memory at base + offset */
    UG_PLACE_IS,   /* base + offset itself */
    UG_PLACE_LOST,
};

struct ug_unwind_rule {
    uint8_t kind : 7;
    uint8_t interrupted : 1; /* the caller did not call, but was stopped before an instruction */
    uint8_t base;
    int16_t operand;
    int32_t offset;
    struct ug_unwind_place pc, sp, bp, bx;
};

enum {
    UG_RULE_NONE,      /* nothing describes this code */
    UG_RULE_STOP,      /* the outermost frame, or one whose description is damaged or beyond these rules */
    UG_RULE_PLAIN,     /* as DIRECT from sp or bp, with pc at CFA - 8, and bp and bx the same or at the CFA */
    UG_RULE_DIRECT,    /* CFA = base + offset */
    UG_RULE_INDIRECT,  /* CFA = *(base + offset) + operand, as in a function that realigns its stack */
    UG_RULE_PLT,       /* CFA = base + offset, and 8 more from byte `operand` of each 16-byte entry */
    UG_RULE_SIGRETURN, /* the kernel's signal frame */
};

/* The code is cut into buckets of 64 bytes. `words` holds, in order:
 *   bucket_count + 1 indexes, each of the first row in or after its bucket;
 *   row_count rows, each an offset in its bucket above the index of the rule that applies from there on;
 *   rule_count rules.
 * Row 0 lies before all buckets, so that every address has a row at or before it. */
struct ug_unwind_table {
    uint64_t link_address;
    uint32_t code_size;
    uint32_t bucket_count;
    uint32_t row_count;
    uint32_t rule_count;
    uint32_t words[];
};

#define UG_BUCKET_BITS 6
#define UG_RULE_BITS (32 - UG_BUCKET_BITS)
#define UG_RULE_MASK ((1u << UG_RULE_BITS) - 1)

struct ug_unwind_module {
    uint64_t start, end; /* runtime addresses */
    uint64_t bias;       /* a runtime address less its link address */
    uint64_t table;      /* the address of its table, or 0 */
};

/* Sorted, and without overlaps. */
struct ug_unwind_directory {
    uint64_t count;
    struct ug_unwind_module modules[];
};

#endif
