// BMI2 bit shuffles and ADX's two interleaved carry chains agree with plain arithmetic.
// build: -O2 -mbmi2 -madx
// needs: adx
#include <immintrin.h>
#include <stdint.h>
#include <stdio.h>

typedef unsigned __int128 uint128_t;

static uint64_t next_random(void)
{
    static uint64_t state = 1;
    state = state * 0x9e3779b97f4a7c15 + 0x1234567;
    return state ^ state >> 29;
}

static uint64_t extract_slowly(uint64_t value, uint64_t mask)
{
    uint64_t result = 0;
    for (int bit = 63; bit >= 0; bit--)
        if (mask >> bit & 1)
            result = result << 1 | (value >> bit & 1);
    return result;
}

// Computes a * b + c + d, which always fits, with one addend on each carry chain.
static uint128_t multiply_add(uint64_t a, uint64_t b, uint64_t c, uint64_t d)
{
    uint64_t low, high, zero;
    __asm__("   xor %k[zero], %k[zero]\n"
            "   mulx %[b], %[low], %[high]\n"
            "   adcx %[c], %[low]\n"
            "   adox %[d], %[low]\n"
            "   jmp 1f\n"
            "1: adcx %[zero], %[high]\n"
            "   adox %[zero], %[high]\n"
            : [low] "=&r"(low), [high] "=&r"(high), [zero] "=&r"(zero)
            : "d"(a), [b] "r"(b), [c] "m"(c), [d] "r"(d));
    return (uint128_t)high << 64 | low;
}

int main(void)
{
    int wrong = 0;
    uint64_t digest = 0;
    for (unsigned round = 0; round < 5000; round++) {
        uint64_t a = next_random(), b = next_random(), c = next_random(), d = next_random();
        uint128_t sum = multiply_add(a, b, c, d);
        wrong += sum != (uint128_t)a * b + c + d;
        wrong += _pext_u64(a, b) != extract_slowly(a, b);
        wrong += _pdep_u64(_pext_u64(c, d), d) != (c & d);
        wrong += _bzhi_u64(a, round % 64) != a % (1ULL << round % 64);
        digest += (uint64_t)(sum >> 64) ^ _pdep_u64(a, c);
    }
    printf("digest %016lx, wrong %d\n", digest, wrong);
    return wrong != 0;
}
