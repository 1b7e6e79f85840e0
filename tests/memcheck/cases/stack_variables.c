// Variables that were never set, in frames of each shape, where an earlier frame left defined values.
// build: -fno-ipa-icf
// variant: -O0
// variant: -O1
// variant: -O2
// variant: -O3 -fstack-protector-all -fstack-clash-protection
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>

#define APART __attribute__((noinline))

static volatile int sink, three = 3;
static jmp_buf back;

APART static void paint(int then_leap)
{
    volatile char area[20000];
    for (int i = 0; i < sizeof area; i++)
        area[i] = 1;
    if (then_leap)
        longjmp(back, 1);
}

APART static void paint_red_zone(void)
{
    volatile long area[12];
    for (int i = 0; i < 12; i++)
        area[i] = 1;
}

APART static void escape(volatile void *pointer)
{
    __asm__ volatile("" : : "r"(pointer) : "memory");
}

#define LEAF(name, count)                                                                                    \
    APART static void name(void)                                                                             \
    {                                                                                                        \
        volatile int values[count];                                                                          \
        if (values[three])                                                                                   \
            sink++;                                                                                          \
    }
#define CALLER(name, declaration, index)                                                                     \
    APART static void name(void)                                                                             \
    {                                                                                                        \
        declaration;                                                                                         \
        escape(values);                                                                                      \
        if (values[index])                                                                                   \
            sink++;                                                                                          \
    }

// clang-format off
LEAF(leaf, 8) // expect: UninitCondition
LEAF(leaf_after_leaf, 8) // expect: UninitCondition
LEAF(large_leaf, 300) // expect: UninitCondition
LEAF(leaf_after_leap, 8) // expect: UninitCondition
LEAF(leaf_after_signal, 8) // expect: UninitCondition
CALLER(small, int values[4], 1) // expect: UninitCondition
CALLER(large, int values[4000], 2000) // expect: UninitCondition
CALLER(aligned, _Alignas(64) int values[16], 9) // expect: UninitCondition
CALLER(variable, int values[three * 9], 9) // expect: UninitCondition
CALLER(allocated, int *values = alloca(three * 99), 9) // expect: UninitCondition
CALLER(after_leap, int values[40], 20) // expect: UninitCondition
CALLER(deep_after_leap, int values[4000], 20) // expect: UninitCondition
CALLER(after_signal, int values[400], 200) // expect: UninitCondition
CALLER(in_thread, int values[40], 20) // expect: UninitCondition
CALLER(in_later_thread, int values[40], 20) // expect: UninitCondition
// clang-format on

static void *work(void *function)
{
    ((void (*)(void))function)();
    paint(0);
    return NULL;
}

static void handle(int number)
{
    paint(0);
}

int main(void)
{
    void (*functions[])(void) = {leaf, large_leaf, small, large, aligned, variable, allocated};
    for (int i = 0; i < 7; i++) {
        paint(0);
        functions[i]();
    }
    paint_red_zone();
    leaf_after_leaf();
    if (!setjmp(back))
        paint(1);
    leaf_after_leap();
    if (!setjmp(back))
        paint(1);
    after_leap();
    if (!setjmp(back))
        paint(1);
    deep_after_leap();
    signal(SIGUSR1, handle);
    raise(SIGUSR1);
    leaf_after_signal();
    raise(SIGUSR1);
    after_signal();
    pthread_t thread;
    pthread_create(&thread, NULL, work, in_thread);
    pthread_join(thread, NULL);
    pthread_create(&thread, NULL, work, in_later_thread);
    pthread_join(thread, NULL);
}
