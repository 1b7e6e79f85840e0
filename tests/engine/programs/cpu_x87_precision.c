// x87 arithmetic keeps its 64-bit significand and wide exponent and obeys precision control.
// build: -O2 -lm
#include <float.h>
#include <fpu_control.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>

static int failures;

static void check(const char *what, int holds)
{
    printf("%s: %s\n", what, holds ? "ok" : "FAILED");
    failures += !holds;
}

__attribute__((noipa)) static long double divide(long double a, long double b)
{
    return a / b;
}

static long double third_at(fpu_control_t precision)
{
    fpu_control_t saved, changed;
    _FPU_GETCW(saved);
    changed = (saved & ~_FPU_EXTENDED) | precision;
    _FPU_SETCW(changed);
    volatile long double third = divide(1, 3);
    _FPU_SETCW(saved);
    return third;
}

int main(void)
{
    volatile long double one = 1, two = 2, large = 1e300L;
    volatile uint64_t odd = UINT64_MAX - 2;
    volatile long double converted = odd;

    check("epsilon is visible", one + LDBL_EPSILON > one);
    check("64-bit integers are exact", (uint64_t)converted == odd);
    check("range exceeds double", divide(large * large, large) < 1.1e300L);
    check("square root", sqrtl(two) == 0xb.504f333f9de6484p-3L);
    check("single precision", third_at(_FPU_SINGLE) == 0xa.aaaabp-5L);
    check("double precision", third_at(_FPU_DOUBLE) == 0xa.aaaaaaaaaaaa8p-5L);
    check("extended precision", third_at(_FPU_EXTENDED) == 0xa.aaaaaaaaaaaaaabp-5L);
    printf("%.21Lg\n", divide(22, 7));
    return failures;
}
