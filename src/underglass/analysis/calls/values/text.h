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

/* The ug_put functions write at a place with this much room, and return the end of the number. */
#define UG_NUMBER_ROOM 32

/* The last `width` digits, from 1 to 8, of a number below 10^8; or more if it has more. */
static inline char *ug_put_digits(char *to, uint64_t value, unsigned width)
{
    /* Splits into halves, pairs and digits, dividing all lanes at once: 10486 / 2^20 is 1 / 100. */
    uint64_t lanes = value / 10000 | value % 10000 << 32;
    uint64_t high = lanes * 10486 >> 20 & 0x0000007f0000007f;
    lanes = high | (lanes - high * 100) << 16;
    high = lanes * 103 >> 10 & 0x000f000f000f000f;
    lanes = high | (lanes - high * 10) << 8;
    unsigned zeros = __builtin_ctzll(lanes | 1ull << 8 * (8 - width)) / 8;
    lanes = (lanes + 0x3030303030303030) >> 8 * zeros;
    memcpy(to, &lanes, 8);
    return to + 8 - zeros;
}

char *ug_put_many_digits(char *to, uint64_t value, unsigned width);

/* In decimal, with leading zeros up to `width` digits, which is from 1 to 20. */
static inline char *ug_put_unsigned(char *to, uint64_t value, unsigned width)
{
    if (value >= 100000000 || width > 8)
        return ug_put_many_digits(to, value, width);
    return ug_put_digits(to, value, width);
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
static inline char *ug_put_hex(char *to, uint64_t value)
{
    unsigned zeros = __builtin_clzll(value | 1) / 4;
    value <<= 4 * zeros;
    uint64_t high = ug_hex_digits(value >> 32), low = ug_hex_digits(value);
    memcpy(to, "0x", 2);
    memcpy(to + 2, &high, 8);
    memcpy(to + 10, &low, 8);
    return to + 18 - zeros;
}

static inline void ug_text_padded(struct ug_text *text, uint64_t value, unsigned width)
{
    char *end = ug_put_unsigned(ug_text_reserve(text, UG_NUMBER_ROOM), value, width ? width : 1);
    text->size = end - text->data;
}

static inline void ug_text_unsigned(struct ug_text *text, uint64_t value)
{
    ug_text_padded(text, value, 1);
}

static inline void ug_text_decimal(struct ug_text *text, int64_t value)
{
    if (value < 0)
        ug_text_char(text, '-');
    ug_text_unsigned(text, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

static inline void ug_text_hex(struct ug_text *text, uint64_t value)
{
    char *end = ug_put_hex(ug_text_reserve(text, UG_NUMBER_ROOM), value);
    text->size = end - text->data;
}

#endif
