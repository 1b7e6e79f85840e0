// AVX-512 masks confine loads and stores to exact-size blocks and drive merges and compression.
// build: -O2 -mavx512f -mavx512bw
// needs: avx512bw
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((noipa)) static int capitalise(char *text, int length)
{
    __mmask64 inside = ~0ULL >> (64 - length);
    __m512i bytes = _mm512_maskz_loadu_epi8(inside, text);
    __mmask64 lower = _mm512_mask_cmpge_epi8_mask(inside, bytes, _mm512_set1_epi8('a'));
    bytes = _mm512_mask_sub_epi8(bytes, lower, bytes, _mm512_set1_epi8('a' - 'A'));
    _mm512_mask_storeu_epi8(text, inside, bytes);
    return __builtin_popcountll(lower);
}

__attribute__((noipa)) static void store_chosen_lane_numbers(int *out, __mmask16 chosen)
{
    __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    _mm512_mask_compressstoreu_epi32(out, chosen, lanes);
}

int main(void)
{
    int changed = 0, wrong = 0;
    for (int length = 1; length <= 64; length++) {
        char *text = malloc(length);
        for (int i = 0; i < length; i++)
            text[i] = (char)((i % 2 ? 'A' : 'a') + i % 26);
        changed += capitalise(text, length);
        for (int i = 0; i < length; i++)
            wrong += text[i] != 'A' + i % 26;
        free(text);
    }
    for (unsigned chosen = 1; chosen < 1 << 16; chosen += 251) {
        int *packed = malloc(__builtin_popcount(chosen) * sizeof *packed), next = 0;
        store_chosen_lane_numbers(packed, (__mmask16)chosen);
        for (int lane = 0; lane < 16; lane++)
            if (chosen >> lane & 1)
                wrong += packed[next++] != lane;
        free(packed);
    }
    printf("changed %d, wrong %d\n", changed, wrong);
    return changed != 1056 || wrong;
}
