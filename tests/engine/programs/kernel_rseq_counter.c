// Per-processor counters lose no increments in restartable sequences, or with atomics if refused.
// build: -O2 -pthread
// unchecked: the kernel's restarts order the counter updates, which a race detector cannot see
#include <pthread.h>
#include <stdio.h>
#include <sys/rseq.h>

enum { THREADS = 6, INCREMENTS = 100000, MAX_PROCESSORS = 8192 };
static long counters[MAX_PROCESSORS];

__attribute__((noipa)) static void increment(void)
{
    if (__rseq_size == 0) {
        __atomic_fetch_add(&counters[0], 1, __ATOMIC_RELAXED);
        return;
    }
    struct rseq *area = (struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset);
    __asm__ volatile(".pushsection .data\n"
                     ".balign 32\n"
                     "9: .quad 0, 1f, 3f - 1f, 4f\n" // version and flags, start, length, abort
                     ".popsection\n"
                     "0: lea 9b(%%rip), %%rax\n"
                     "   mov %%rax, %[section]\n"
                     "1: mov %[processor], %%edx\n"
                     "   mov (%[counters],%%rdx,8), %%rax\n"
                     "   mov $100, %%ecx\n"
                     "2: dec %%ecx\n" // Linger, so that preemption lands inside the sequence.
                     "   jnz 2b\n"
                     "   inc %%rax\n"
                     "   mov %%rax, (%[counters],%%rdx,8)\n"
                     "3: jmp 5f\n"
                     "   .byte 0x0f, 0xb9, 0x3d\n" // The signature is the operand of a ud1.
                     "   .long %c[signature]\n"
                     "4: jmp 0b\n"
                     "5:\n"
                     : [section] "=m"(area->rseq_cs)
                     : [processor] "m"(area->cpu_id), [counters] "r"(counters), [signature] "i"(RSEQ_SIG)
                     : "rax", "rcx", "rdx", "memory");
}

static void *count(void *unused)
{
    for (int i = 0; i < INCREMENTS; i++)
        increment();
    return unused;
}

int main(void)
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, count, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);

    long total = 0;
    for (int i = 0; i < MAX_PROCESSORS; i++)
        total += counters[i];
    printf("total %ld\n", total);
    return total != (long)THREADS * INCREMENTS;
}
