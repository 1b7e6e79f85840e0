/* Runs a hook as a trampoline would, with every register chosen, and offers it a small program to act on. */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

/* void run(struct machine *, void *hook, long times, long misalignment)
 * struct machine { general[16], flags, mxcsr, stack[4], vectors[16][2] }: read before, and written after. */
__asm__(".text\n.globl run\nrun:\n"
        ".irp r, rbx, rbp, r12, r13, r14, r15\n push %\\r\n.endr\n"
        "mov %rsp, %rax\n sub %rcx, %rsp\n sub $80, %rsp\n"
        "mov %rdi, 32(%rsp)\n mov %rsi, 40(%rsp)\n mov %rdx, 48(%rsp)\n mov %rax, 56(%rsp)\n"
        "stmxcsr 64(%rsp)\n"
        ".irp n, 0,1,2,3\n mov 144+8*\\n(%rdi), %rax\n mov %rax, 8*\\n(%rsp)\n.endr\n"
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n movups 176+16*\\n(%rdi), %xmm\\n\n.endr\n"
        "ldmxcsr 136(%rdi)\n"
        "1: mov 32(%rsp), %rdi\n push 128(%rdi)\n popfq\n"
        ".set at, 0\n.irp r, rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15\n"
        ".if at != 32 && at != 56\n mov at(%rdi), %\\r\n.endif\n.set at, at+8\n.endr\n"
        "mov 56(%rdi), %rdi\n"
        "lea -144(%rsp), %rsp\n push $-77\n call *192(%rsp)\n lea 152(%rsp), %rsp\n"
        "pushfq\n popq 72(%rsp)\n cld\n decq 48(%rsp)\n jnz 1b\n"
        "xchg %rdi, 32(%rsp)\n"
        ".set at, 0\n.irp r, rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15\n"
        "mov %\\r, at(%rdi)\n.set at, at+8\n.endr\n"
        "mov 32(%rsp), %rax\n mov %rax, 56(%rdi)\n mov 72(%rsp), %rax\n mov %rax, 128(%rdi)\n"
        ".irp n, 0,1,2,3\n mov 8*\\n(%rsp), %rax\n mov %rax, 144+8*\\n(%rdi)\n.endr\n"
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n movups %xmm\\n, 176+16*\\n(%rdi)\n.endr\n"
        "stmxcsr 136(%rdi)\n ldmxcsr 64(%rsp)\n mov 56(%rsp), %rsp\n"
        ".irp r, r15, r14, r13, r12, rbp, rbx\n pop %\\r\n.endr\n ret\n");

void run(void *machine, void *hook, long times, long misalignment);

int verbosity = 3;
const long limits[3] = {10, 20, 30};

long weigh(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j)
{
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + 10 * j;
}

float scale(float x, int by)
{
    return x * by;
}

double sum(int count, ...)
{
    va_list list;
    double total = 0;
    va_start(list, count);
    while (count--)
        total += va_arg(list, double);
    va_end(list);
    return total;
}

/* Uses all that a callee may, and says whether it was entered as the ABI requires. */
long trample(void)
{
    uint64_t flags = __builtin_ia32_readeflags_u64();
    errno = EBADF;
    __asm__ volatile(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n pcmpeqd %xmm\\n, %xmm\\n\n.endr\n"
                     ".irp r, rcx,rdx,rsi,rdi,r8,r9,r10,r11\n mov $-1, %\\r\n.endr");
    return !(flags & 0x400) && (uintptr_t)__builtin_frame_address(0) % 16 == 0;
}

/* A function with a hook at its entry. */
void *inner_hook;
void instrumented(void)
{
    uint64_t machine[54] = {[17] = 0x1f80};
    run(machine, inner_hook, 1, 0);
}

/* What a controller does for a stop, and for a fault. */
uint64_t snapshot[19];
void take_snapshot(uint64_t *address)
{
    for (int index = 0; index < 18; index++)
        snapshot[index] = ((volatile uint64_t *)address)[index];
    snapshot[18] = (uint64_t)address;
}

static struct sigaction previous;
static uint64_t *recoveries; /* start, end and where to go on; then more, until a zero */

static void recover(int number, siginfo_t *information, void *context)
{
    greg_t *pc = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    for (uint64_t *row = recoveries; *row; row += 3)
        if (row[0] <= *pc && *pc < row[1]) {
            *pc = row[2];
            return;
        }
    sigaction(SIGSEGV, &previous, NULL);
}

void recover_from_faults(uint64_t *table)
{
    struct sigaction action = {.sa_sigaction = recover, .sa_flags = SA_SIGINFO};
    recoveries = table;
    sigaction(SIGSEGV, table ? &action : &previous, table ? &previous : NULL);
}
