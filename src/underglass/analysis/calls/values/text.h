/* A growing buffer of text, which starts as all zeros and is released with free(text.data). */
#ifndef UG_VALUES_TEXT_H
#define UG_VALUES_TEXT_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct ug_text {
    char *data;
    size_t size, capacity;
};

/* Ends the process with a message if memory has run out. */
void ug_text_grow(struct ug_text *text, size_t more);

/* In quotes. A byte that is not part of valid UTF-8 becomes \udcXX, as Python's surrogateescape has it. */
void ug_text_json_string(struct ug_text *text, const void *bytes, size_t size);

/* Without quotes, and with C's escapes for all that is not printable ASCII. */
void ug_text_escaped(struct ug_text *text, const void *bytes, size_t size, char quote);

/* As "%Lf" in the C locale. */
void ug_text_fixed(struct ug_text *text, long double value);

/* Makes room for `more` bytes, and returns where they go. The caller adds to `size`. */
static inline char *ug_text_reserve(struct ug_text *text, size_t more)
{
    if (__builtin_expect(text->capacity - text->size <= more, 0))
        ug_text_grow(text, more);
    return text->data + text->size;
}

static inline void ug_text_bytes(struct ug_text *text, const void *bytes, size_t size)
{
    memcpy(ug_text_reserve(text, size), bytes, size);
    text->size += size;
}

static inline void ug_text_string(struct ug_text *text, const char *string)
{
    ug_text_bytes(text, string, strlen(string));
}

static inline void ug_text_char(struct ug_text *text, char character)
{
    *ug_text_reserve(text, 1) = character;
    text->size++;
}

/* In decimal, with leading zeros up to `width` digits, which is at most 20. */
static inline void ug_text_padded(struct ug_text *text, uint64_t value, unsigned width)
{
    extern const uint64_t ug_powers_of_ten[20];
    extern const char ug_digit_pairs[201];
    unsigned count = (64 - __builtin_clzll(value | 1)) * 1233 >> 12; /* 1233 / 4096 is log10(2) */
    count += (value | 1) >= ug_powers_of_ten[count];
    count = count > width ? count : width;
    char *digits = ug_text_reserve(text, 20);
    text->size += count;
    for (; count >= 2; count -= 2, value /= 100)
        memcpy(digits + count - 2, ug_digit_pairs + value % 100 * 2, 2);
    if (count)
        digits[0] = '0' + value;
}

static inline void ug_text_unsigned(struct ug_text *text, uint64_t value)
{
    ug_text_padded(text, value, 0);
}

static inline void ug_text_decimal(struct ug_text *text, int64_t value)
{
    if (value < 0)
        ug_text_char(text, '-');
    ug_text_unsigned(text, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

/* The eight hexadecimal digits of a number, in the order of memory. */
static inline uint64_t ug_hex_digits(uint32_t value)
{
    uint64_t nibbles = ((uint64_t)value << 16 | value) & 0x0000ffff0000ffff;
    nibbles = (nibbles << 8 | nibbles) & 0x00ff00ff00ff00ff;
    nibbles = (nibbles << 4 | nibbles) & 0x0f0f0f0f0f0f0f0f;
    uint64_t letters = (nibbles + 0x0606060606060606) >> 4 & 0x0101010101010101;
    return __builtin_bswap64(nibbles + 0x3030303030303030 + letters * ('a' - '0' - 10));
}

/* With 0x before it, even if it is 0. */
static inline void ug_text_hex(struct ug_text *text, uint64_t value)
{
    unsigned zeros = __builtin_clzll(value | 1) / 4;
    value <<= 4 * zeros;
    uint64_t high = ug_hex_digits(value >> 32), low = ug_hex_digits(value);
    char *digits = ug_text_reserve(text, 18);
    memcpy(digits, "0x", 2);
    memcpy(digits + 2, &high, 8);
    memcpy(digits + 10, &low, 8);
    text->size += 18 - zeros;
}

#endif
