/* What the runtime needs of the processor. */
#pragma once

#ifdef __ASSEMBLER__
// clang-format off

.macro ug_label name
    .globl \name
\name:
.endm

.macro ug_function name
    .text
    .balign 16
    .type \name, @function
    ug_label \name
.endm

/* Defines a hook that calls `void body(struct ug_frame *, uint64_t rbx, uint64_t r14)` and keeps every register and flag. */
.macro ug_hook name, body
    ug_function \name
    .irp register, rbp, r11, r10, rax, r9, r8, rcx, rdx, rsi, rdi
    push %\register
    .endr
    lahf
    seto %al
    push %rax
    mov %rsp, %rbp
    mov %rsp, %rdi
    mov %rbx, %rsi
    mov %r14, %rdx
    and $-16, %rsp
    call \body
    mov %rbp, %rsp
    pop %rax
    add $127, %al /* overflows if it is 1; popf would take ten times as long */
    sahf
    .irp register, rdi, rsi, rdx, rcx, r8, r9, rax, r10, r11, rbp
    pop %\register
    .endr
    ret
.endm

    .section .note.GNU-stack, "", @progbits

// clang-format on
#else

#include <stdint.h>

/* The program's registers, as a hook has saved them. */
struct ug_frame {
    uint64_t flags;
    uint64_t arguments[6]; /* rdi, rsi, rdx, rcx, r8, r9 */
    uint64_t rax, r10, r11, rbp;
    uint64_t trampoline;
    int64_t word; /* the one that the trampoline pushed */
};

static inline uint64_t ug_program_stack(const struct ug_frame *frame)
{
    return (uint64_t)(frame + 1) + UG_HOOK_DEPTH;
}

static inline uint64_t ug_thread_pointer(void)
{
    uint64_t base;
    __asm__ volatile("rdfsbase %0" : "=r"(base));
    return base;
}

static inline uint64_t ug_ticks(void)
{
    return __builtin_ia32_rdtsc();
}

/* rdtsc alone may run ahead of the taking of a lock, and so seem to precede what its last holder did. */
static inline uint64_t ug_ordered_ticks(void)
{
    __asm__ volatile("lfence" : : : "memory");
    return ug_ticks();
}

static inline int64_t ug_syscall6(uint64_t number, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e,
                                  uint64_t f)
{
    register uint64_t r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

static inline int64_t ug_syscall(uint64_t number, uint64_t a, uint64_t b, uint64_t c, uint64_t d)
{
    return ug_syscall6(number, a, b, c, d, 0, 0);
}

/* In the layout of FXSAVE. */
struct ug_floats {
    _Alignas(16) uint8_t bytes[512];
};

static inline void ug_save_floats(struct ug_floats *floats)
{
    __asm__ volatile("fxsave64 %0" : "=m"(*floats));
}

/* Only xmm0 to xmm7, which is far quicker. */
static inline void ug_save_float_arguments(struct ug_floats *floats)
{
    __asm__ volatile("movups %%xmm0, 160(%1); movups %%xmm1, 176(%1); movups %%xmm2, 192(%1);"
                     "movups %%xmm3, 208(%1); movups %%xmm4, 224(%1); movups %%xmm5, 240(%1);"
                     "movups %%xmm6, 256(%1); movups %%xmm7, 272(%1)"
                     : "+m"(*floats)
                     : "r"(floats));
}

/* The start of the kernel's struct ucontext. */
struct ug_signal_context {
    uint64_t flags, link, stack[3], registers[16], pc;
};

#endif
