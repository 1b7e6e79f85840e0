#include "x86.h"

/* Called at a function's very start, with its struct next in r11. Gives the next definition there. */
ug_function ug_look_up_next
    .hidden ug_look_up_next
    .cfi_startproc
    .irp register, rbp, rax, rdi, rsi, rdx, rcx, r8, r9
    push %\register
    .cfi_adjust_cfa_offset 8
    .endr
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    sub $512, %rsp
    and $-16, %rsp
    fxsave64 (%rsp)
    mov %r11, %rdi
    mov 72(%rbp), %rsi
    call ug_next_definition
    mov %rax, %r11
    fxrstor64 (%rsp)
    mov %rbp, %rsp
    .cfi_def_cfa_register %rsp
    .irp register, r9, r8, rcx, rdx, rsi, rdi, rax, rbp
    pop %\register
    .cfi_adjust_cfa_offset -8
    .endr
    ret
    .cfi_endproc
