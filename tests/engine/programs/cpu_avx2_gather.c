// AVX2 gathers follow negative indices and never touch the addresses of masked-off lanes.
// build: -O2 -mavx2
// needs: avx2
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIZE = 256, FAR_AWAY = 1 << 28 };

__attribute__((noipa)) static int count_wrong_lanes(const int *middle, int pattern)
{
    int indices[8], enabled[8], gathered[8], wrong = 0;
    for (int lane = 0; lane < 8; lane++) {
        enabled[lane] = pattern >> lane & 1 ? -1 : 0;
        indices[lane] = enabled[lane] ? (pattern * 7 + lane * 37) % SIZE - SIZE / 2 : FAR_AWAY;
    }
    __m256i result =
        _mm256_mask_i32gather_epi32(_mm256_set1_epi32(-1), middle, _mm256_loadu_si256((__m256i *)indices),
                                    _mm256_loadu_si256((__m256i *)enabled), 4);
    _mm256_storeu_si256((__m256i *)gathered, result);
    for (int lane = 0; lane < 8; lane++)
        wrong += gathered[lane] != (enabled[lane] ? middle[indices[lane]] : -1);
    return wrong;
}

int main(void)
{
    int *table = malloc(SIZE * sizeof *table), wrong = 0;
    for (int i = 0; i < SIZE; i++)
        table[i] = i * i;
    for (int pattern = 0; pattern < 256; pattern++)
        wrong += count_wrong_lanes(table + SIZE / 2, pattern);

    int wide[4], tail[8];
    __m256i wide_indices = _mm256_setr_epi64x(255, 0, 17, 100);
    _mm_storeu_si128((__m128i *)wide, _mm256_i64gather_epi32(table, wide_indices, 4));
    __m256i first_two = _mm256_setr_epi32(-1, -1, 0, 0, 0, 0, 0, 0);
    _mm256_storeu_si256((__m256i *)tail, _mm256_maskload_epi32(table + SIZE - 2, first_two));
    free(table);

    printf("wrong lanes %d\n", wrong);
    printf("wide %d %d %d %d\n", wide[0], wide[1], wide[2], wide[3]);
    printf("tail %d %d %d\n", tail[0], tail[1], tail[2]);
    return wrong || wide[0] != 65025 || wide[2] != 289 || tail[1] != 65025 || tail[2] != 0;
}
