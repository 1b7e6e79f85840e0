/* The ways between translated code and the runtime.
 *
 * While a thread's `in_runtime` is 0, a signal makes it step to the start of a block. So each way out clears
 * that word first, and looks at `pending` afterwards. */
#include <asm/unistd.h>

#include "translate_layouts.h"
#include "x86.h"

#define FIELD(name) %gs:UG_GUEST_##name
#define HOME(number) %gs:8 * number
#define MODE_FLAGS 0x40400 /* direction and alignment check, which C needs clear */
#define TRAP_FLAG 0x100

/* With the Guest in rax. */
.macro store number, register
    mov %\register, 8 * \number(%rax)
.endm
.macro load number, register
    mov 8 * \number(%rax), %\register
.endm
.macro caller_saved move
    \move 1, rcx; \move 2, rdx; \move 6, rsi; \move 7, rdi; \move 8, r8; \move 9, r9
.endm
.macro callee_saved move
    \move 3, rbx; \move 5, rbp; \move 12, r12; \move 13, r13; \move 14, r14; \move 15, r15
.endm

/* The controller starts the program's first thread here, on the program's stack. */
ug_function ug_start
    mov %rsp, %rdi
    lea first_stack_top(%rip), %rsp
    call start_process
ug_label ug_finish_start
    mov FIELD(STACK), %rsp
    call announce_process
    jmp ug_dispatch

/* An entry was reached for another address, which is rcx - r11. */
ug_function ug_miss
    not %r11
    lea 1(%rcx, %r11), %rcx
ug_label ug_miss_empty
    mov %rcx, %r11
    mov HOME(1), %rcx
    lea missed_site(%rip), %r10
ug_label ug_enter_with_status
    mov %rax, HOME(0)
    lahf
    seto %al
    mov %rax, FIELD(STATUS)
    mov %rsp, HOME(4)
    mov FIELD(STACK), %rsp
    movl $1, FIELD(IN_RUNTIME) /* This ends any stepping, so the trap flag is not taken for the program's. */
    pushf
    pop FIELD(FLAGS)
    jmp 1f

/* r10 has a Site and r11 an input. The program's own are in their homes, and its mode flags in the Guest. */
ug_function ug_enter
    mov %rax, HOME(0)
    mov %rsp, HOME(4)
    mov FIELD(STACK), %rsp
    movl $1, FIELD(IN_RUNTIME)
1:  mov FIELD(SELF), %rax
    caller_saved store
    callee_saved store
    testl $MODE_FLAGS, UG_GUEST_FLAGS(%rax)
    jnz 6f
2:  mov UG_SITE_ADDRESS(%r10), %rcx
    mov %rcx, UG_GUEST_PC(%rax)
    movzwl UG_SITE_SIZE(%r10), %ecx
    lea UG_SITE_BYTES(%r10, %rcx), %rcx
    mov %rcx, UG_GUEST_RESUME(%rax)
    mov %rax, %rdi
    mov %r10, %rsi
    mov %r11, %rdx
    movzwl UG_SITE_HELPER(%r10), %eax
    imul $UG_HELPER_ALIGNMENT, %eax
    lea ug_image_start(%rip), %rcx
    lea ug_missed(%rip), %r8
    add %rax, %rcx
    test %eax, %eax
    cmovz %r8, %rcx
    call *%rcx
    mov FIELD(SELF), %rax
    mov UG_GUEST_RESUME(%rax), %r10
    test %r10, %r10
    jz dispatch_in_runtime
    caller_saved load
    testl $MODE_FLAGS, UG_GUEST_FLAGS(%rax)
    jnz 7f
3:  movl $0, UG_GUEST_IN_RUNTIME(%rax)
    cmpl $0, UG_GUEST_PENDING(%rax)
    jne 5f
4:  load 4, rsp
    load 0, rax
    jmp *%r10
5:  pushf
    orl $TRAP_FLAG, (%rsp)
    popf
    jmp 4b
6:  push $0
    popf
    jmp 2b
7:  push UG_GUEST_FLAGS(%rax)
    popf
    jmp 3b

/* Goes on with the program at its Guest's pc. Any register but gs may hold anything. */
ug_function ug_dispatch
    movl $1, FIELD(IN_RUNTIME)
    mov FIELD(STACK), %rsp
    pushf
    testl $MODE_FLAGS, (%rsp)
    jz 2f
    push $0
    popf
2:  mov FIELD(STACK), %rsp
dispatch_in_runtime:
    mov FIELD(SELF), %rdi
    call next_entry
    mov %rax, %r10
    mov FIELD(SELF), %rax
    movl $0, UG_GUEST_IN_RUNTIME(%rax)
    cmpl $0, UG_GUEST_PENDING(%rax)
    jne ug_dispatch
    caller_saved load
    callee_saved load
    mov UG_GUEST_PC(%rax), %rcx
    testl $MODE_FLAGS, UG_GUEST_FLAGS(%rax)
    jz 1f
    push UG_GUEST_FLAGS(%rax)
    popf
1:  load 4, rsp
    mov UG_GUEST_STATUS(%rax), %rax
    add $127, %al /* overflows if it is 1 */
    sahf
    mov HOME(0), %rax
    jmp *%r10

.macro load_arguments
    mov %rdi, %rax
    mov (%rsi), %rdi
    mov 16(%rsi), %rdx
    mov 24(%rsi), %r10
    mov 32(%rsi), %r8
    mov 40(%rsi), %r9
    mov 8(%rsi), %rsi
.endm

/* The program's system calls are made from here to ug_program_calls_end, where its seccomp filters see them.
 *
 * A signal that finds the thread from `begin` up to `end` sends it to `not_made`. That includes a call
 * which the kernel has wound back to start again. */
ug_function ug_call_unless_pending
    load_arguments
ug_label ug_call_begin
    cmpl $0, FIELD(PENDING)
    jne ug_call_not_made
    syscall
ug_label ug_call_end
    ret
ug_label ug_call_not_made
    mov $-513, %rax
    ret

ug_function ug_call_now
    load_arguments
    syscall
    ret

/* With all signals blocked. The child shares our memory, and starts on its own block's stack. */
ug_function ug_clone
    push %rbx
    mov %rdx, %rbx
    load_arguments
    syscall
    test %rax, %rax
    jz 1f
    pop %rbx
    ret
1:  wrgsbase %rbx
    mov FIELD(STACK), %rsp
    mov %rbx, %rdi
    call start_thread
    jmp ug_dispatch

/* With all signals blocked. Once `live` is 0, another thread may have this stack. */
ug_function ug_exit_thread
    movl $0, (%rdi)
    mov %rsi, %rdi
    mov $__NR_exit, %eax
    syscall
    hlt
ug_label ug_program_calls_end

ug_function ug_load_context
    mov %rdi, %rsp
ug_label ug_restorer
    mov $__NR_rt_sigreturn, %eax
    syscall

    .section .rodata
    .balign 8
missed_site: /* Helper 0 is ug_missed. */
    .zero UG_SITE_BYTES

    .bss
    .balign 16
    .zero 8192
first_stack_top:
