#include "runtime_layouts.h"
#include "x86.h"

ug_hook ug_before_system_call_hook, ug_on_before_system_call
ug_hook ug_after_system_call_hook, ug_on_after_system_call

/* void ug_run_on(first, second, void (*function)(first, second), void *stack) */
ug_function ug_run_on
    push %rbp
    mov %rsp, %rbp
    mov %rcx, %rsp
    call *%rdx
    leave
    ret
