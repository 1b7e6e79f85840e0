/* Calls from a snippet to the target's own functions, which may use any register. */
#include "snippet_layouts.h"
#include "x86.h"

/* x87, SSE, AVX and AVX-512, and their size in XSAVE's standard format (Intel SDM vol. 1, 13.4). */
#define VECTOR_STATE 0xe7
#define VECTOR_STATE_SIZE 2688

/* void ug_snippet_keep_vectors(struct ug_foreign_call *, void (*body)(struct ug_foreign_call *)) */
ug_function ug_snippet_keep_vectors
    push %rbp
    mov %rsp, %rbp
    sub $VECTOR_STATE_SIZE, %rsp
    and $-64, %rsp
    .irp word, 0, 1, 2, 3, 4, 5, 6, 7
    movq $0, 512 + 8 * \word(%rsp) /* the XSAVE header */
    .endr
    mov $VECTOR_STATE, %eax
    xor %edx, %edx
    xsave64 (%rsp)
    emms /* a callee expects an empty x87 stack */
    call *%rsi
    mov $VECTOR_STATE, %eax
    xor %edx, %edx
    xrstor64 (%rsp)
    leave
    ret

/* void ug_snippet_enter(struct ug_foreign_call *) */
ug_function ug_snippet_enter
    push %rbx
    mov %rdi, %rbx
    .irp index, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0
    push UG_CALL_INTEGERS + 8 * \index(%rbx)
    .endr
    .irp register, rdi, rsi, rdx, rcx, r8, r9
    pop %\register
    .endr
    .irp index, 0, 1, 2, 3, 4, 5, 6, 7
    movq UG_CALL_FLOATS + 8 * \index(%rbx), %xmm\index
    .endr
    mov $8, %eax /* at most so many vector arguments, for a variadic callee */
    call *(%rbx)
    mov %rax, UG_CALL_INTEGERS(%rbx)
    movq %xmm0, UG_CALL_FLOATS(%rbx)
    add $32, %rsp
    pop %rbx
    ret
