/* What a file of hooks needs. docs/interposing.md is the manual.
 *
 *     UG_HOOK(int, unlink, const char *path)
 *     {
 *         int result = UG_ORIGINAL(path);
 *         ug_emit(&result, sizeof result);
 *         return result;
 *     }
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime_layouts.h"
#include "x86.h"

/* As a hook's first parameter, this is passed on the stack (System V x86-64 ABI, 3.2.3). So it moves no
 * argument from its register, and since it ends with the return address, none from its place on the stack. */
struct ug_call {
    void *original;
    uint64_t bp;
    uint64_t sp; /* 8 below the return address */
    uint64_t return_address;
};

/* Sends a copy of up to 65,536 bytes to Python. Any thread; signal-safe. */
__attribute__((visibility("hidden"))) void ug_emit(const void *data, size_t size);

// clang-format off
#ifdef UG_PRELOAD
/* The function under its own name, which looks up the next definition at its first call. */
#define UG_EXPORT(name)                                                                                      \
    ".pushsection .data; .balign 8; .Lnext_" name ": .quad 0; .asciz \"" name "\"; .popsection\n"            \
    ".globl " name "; .type " name ", @function\n"                                                           \
    name ": mov .Lnext_" name "(%rip), %r11; test %r11, %r11; jnz ug_interpose_" name "\n"                   \
    "lea .Lnext_" name "(%rip), %r11; call ug_look_up_next\n"
#define UG_UNWIND(directives) directives "\n"
#else
#define UG_EXPORT(name)
#define UG_UNWIND(directives)
#endif

/* Entered as the function is, with the original in r11. */
#define UG_ENTRY(name)                                                                                       \
    __asm__(".pushsection .text; .balign 16\n" UG_UNWIND(".cfi_startproc") UG_EXPORT(name)                   \
            ".globl ug_interpose_" name "; .hidden ug_interpose_" name "\n"                                  \
            "ug_interpose_" name ":\n"                                                                       \
            "lea -8(%rsp), %r10; push %r10; push %rbp; push %r11\n" UG_UNWIND(".cfi_def_cfa_offset 32")      \
            "call ug_body_" name "; add $24, %rsp\n" UG_UNWIND(".cfi_def_cfa_offset 8")                      \
            "ret\n" UG_UNWIND(".cfi_endproc") ".popsection")
// clang-format on

/* Starts the definition of a hook, from the function's result type, name and parameters. */
#define UG_HOOK(type, name, ...)                                                                             \
    UG_ENTRY(#name);                                                                                         \
    typedef type (*ug_type_##name)(__VA_ARGS__);                                                             \
    union ug_call_##name {                                                                                   \
        struct ug_call call;                                                                                 \
        ug_type_##name original;                                                                             \
    };                                                                                                       \
    __attribute__((used, visibility("hidden"))) type ug_body_##name(                                         \
        __attribute__((unused)) const union ug_call_##name ug_this, ##__VA_ARGS__)

/* Inside a hook: the function that the call was meant for, and the address that the call returns to. */
#define UG_ORIGINAL (ug_this.original)
#define UG_CALLER (ug_this.call.return_address)
