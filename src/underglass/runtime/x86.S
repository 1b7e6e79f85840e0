/* The parts of the runtime in which the controller relies on exact addresses and stack layouts.
 * Each stays correct if the controller dies at any instruction. */
#include <asm/unistd.h>

#include "runtime_layouts.h"
#include "x86.h"

#define SIG_SETMASK 2
#define SI_QUEUE -1

/* These macros keep the flags, and change only rax, rcx, rdx, rsi, rdi, r10 and r11. */
.macro set_mask mask
    mov $SIG_SETMASK, %edi
    lea \mask, %rsi
    mov $8, %r10d
    mov $__NR_rt_sigprocmask, %eax
    syscall
.endm

/* With all signals blocked: stops for the controller at `name`. */
.macro stop_at name
    mov $__NR_gettid, %eax
    syscall
    mov %eax, %esi
    mov $__NR_getpid, %eax
    syscall
    mov %eax, %edi
    mov $UG_ASK_SIGNAL, %edx
    lea asking_signal(%rip), %r10
    mov $__NR_rt_tgsigqueueinfo, %eax
    syscall
    mov $0, %edx
    set_mask all_but_asking(%rip)
    ug_label \name
.endm

/* void ug_stop_to_ask(struct ug_question *). The controller finds the question in r8. */
ug_function ug_stop_to_ask
    mov %rdi, %r8
    push %rax
    mov %rsp, %rdx
    set_mask all(%rip)
    stop_at ug_asking
    set_mask (%rsp)
    pop %rax
    ret

/* A hook returns here when a signal waits for it. Above the hook's word, the controller has stored the
 * true return address and the program's signal mask. */
ug_function ug_gate
    push 8(%rsp)
    .irp register, r11, r10, rdi, rsi, rdx, rcx, rax
    push %\register
    .endr
    stop_at ug_at_gate
    set_mask 80(%rsp)
    .irp register, rax, rcx, rdx, rsi, rdi, r10, r11
    pop %\register
    .endr
    ret

/* Makes the rest of a transfer that one of the controller's stops cut short. The stack holds the count
 * so far, the program's rsi and rdx, and where to go on; then comes the red zone. */
ug_function ug_finish_transfer
    syscall
    ug_label ug_transfer_finished
    pushfq
    xor %esi, %esi
    test %rax, %rax
    cmovs %rsi, %rax
    add 8(%rsp), %rax
    popfq
    pop %rsi
    pop %rsi
    pop %rdx
    ret $128

/* Calls r11 with the arguments in place, keeping the vector state in the r12 bytes below the stack.
 * Then makes a harmless system call at r13, with the result in rdi. */
ug_function ug_call
    mov %rsp, %rbp
    sub %r12, %rsp
    and $-64, %rsp
    mov %rdx, %rbx
    .irp word, 0, 1, 2, 3, 4, 5, 6, 7
    movq $0, 512 + 8 * \word(%rsp) /* the XSAVE header */
    .endr
    mov $0xff, %eax
    xor %edx, %edx
    xsave64 (%rsp)
    fninit
    cld
    mov %rbx, %rdx
    xor %eax, %eax
    call *%r11
    mov %rax, %rdi
    mov $0xff, %eax
    xor %edx, %edx
    xrstor64 (%rsp)
    mov %rbp, %rsp
    mov $__NR_getpid, %eax
    jmp *%r13

/* A fault between ug_copy and ug_copy_failed goes on at the latter. rax is always the count so far. */
ug_function ug_copy
    xor %eax, %eax
    jmp 2f
1:  mov (%rsi,%rax), %r8
    mov %r8, (%rdi,%rax)
    mov %rcx, %rax
2:  lea 8(%rax), %rcx
    cmp %rdx, %rcx
    jbe 1b
    jmp 4f
3:  movzbl (%rsi,%rax), %ecx
    mov %cl, (%rdi,%rax)
    inc %rax
4:  cmp %rdx, %rax
    jb 3b
    ret

ug_function ug_copy_string
    xor %eax, %eax
1:  cmp %rdx, %rax
    jae ug_copy_failed
    movzbl (%rsi,%rax), %ecx
    mov %cl, (%rdi,%rax)
    inc %rax
    test %ecx, %ecx
    jnz 1b
    ug_label ug_copy_failed
    ret

ug_function ug_return_from_signal
    mov $__NR_rt_sigreturn, %eax
    syscall

ug_hook ug_notify_hook, ug_notify

    .section .rodata
    .balign 8
all:
    .quad -1
asking_signal: /* a siginfo_t */
    .long UG_ASK_SIGNAL, UG_ASK_MARK, SI_QUEUE
    .zero 116
all_but_asking:
    .quad ~(1 << (UG_ASK_SIGNAL - 1))
