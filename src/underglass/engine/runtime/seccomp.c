/* The program's seccomp modes judge its own system calls, not those that the runtime needs (seccomp(2)). */
#include <linux/filter.h>
#include <linux/prctl.h>
#include <linux/seccomp.h>

#include "internal.h"

#define LOAD(offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)
#define CALLER offsetof(struct seccomp_data, instruction_pointer)
#define PREAMBLE_LENGTH 11

/* Allows a call that comes from the runtime and is not the program's. The mask is always the runtime's to
 * set. */
static void write_preamble(struct sock_filter *to)
{
    uint64_t image = (uint64_t)ug_image_start;
    uint32_t theirs = ug_call_begin - ug_image_start, theirs_end = ug_program_calls_end - ug_image_start;
    const struct sock_filter preamble[PREAMBLE_LENGTH] = {
        LOAD(CALLER + 4),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, image >> 32, 0, 8),
        LOAD(CALLER),
        BPF_STMT(BPF_ALU | BPF_SUB | BPF_K, (uint32_t)image),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, ug_settings.image_size, 5, 0),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, theirs_end, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, theirs, 0, 2),
        LOAD(offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, __NR_rt_sigprocmask, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_LD | BPF_IMM, 0), /* as a filter starts */
    };
    memcpy(to, preamble, sizeof preamble);
}

/* One that is wrong, or leaves no room for the preamble, goes to the kernel as it is. */
static int64_t add_filter(struct thread *thread, uint64_t number, const uint64_t arguments[6])
{
    struct sock_filter steps[BPF_MAXINSNS];
    struct sock_fprog filter;
    if (ug_peek(&filter, arguments[2], sizeof filter) != sizeof filter || !filter.len ||
        filter.len > BPF_MAXINSNS - PREAMBLE_LENGTH)
        return pass_on(thread, number, arguments);
    size_t size = filter.len * sizeof *steps;
    if (ug_peek(steps + PREAMBLE_LENGTH, (uint64_t)filter.filter, size) != size)
        return pass_on(thread, number, arguments);
    write_preamble(steps);
    filter = (struct sock_fprog){filter.len + PREAMBLE_LENGTH, steps};
    return pass_on(thread, number, (uint64_t[6]){arguments[0], arguments[1], (uint64_t)&filter});
}

/* For any prctl or seccomp. */
int64_t confine(struct thread *thread, uint64_t number, const uint64_t arguments[6])
{
    bool is_prctl = number == __NR_prctl;
    uint32_t request = arguments[0];
    bool sets_mode = is_prctl && request == PR_SET_SECCOMP;
    if (is_prctl ? sets_mode && arguments[1] == SECCOMP_MODE_FILTER : request == SECCOMP_SET_MODE_FILTER)
        return add_filter(thread, number, arguments);
    if (is_prctl ? sets_mode && arguments[1] == SECCOMP_MODE_STRICT
                 : request == SECCOMP_SET_MODE_STRICT && !(uint32_t)arguments[1] && !arguments[2]) {
        thread->is_strict = true;
        return 0;
    }
    return pass_on(thread, number, arguments);
}

void enforce_strict_mode(uint64_t number)
{
    if (number != __NR_read && number != __NR_write && number != __NR_exit && number != __NR_rt_sigreturn)
        ug_syscall(__NR_kill, ug_syscall(__NR_getpid, 0, 0, 0, 0), SIGKILL, 0, 0);
}
