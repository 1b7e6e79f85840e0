#include "text.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

void ug_text_grow(struct ug_text *text, size_t more)
{
    text->capacity = 2 * (text->size + more) + 256;
    text->data = realloc(text->data, text->capacity);
    if (!text->data) {
        fputs("underglass: out of memory while writing the trace; try lower -s and -A limits\n", stderr);
        abort();
    }
}

char *ug_put_many_digits(char *to, uint64_t value, unsigned width)
{
    to = ug_put_unsigned(to, value / 100000000, width > 8 ? width - 8 : 1);
    return ug_put_digits(to, value % 100000000, 8);
}

/* Copies the leading words that are all printable ASCII, with no quote or backslash. Returns their size. */
static size_t copy_plain_words(char *to, const uint8_t *from, size_t size, uint8_t quote)
{
    const uint64_t ones = 0x0101010101010101;
    size_t done = 0;
    for (uint64_t word; done + 8 <= size; done += 8) {
        memcpy(&word, from + done, 8);
        uint64_t odd = word | (word + ones) | (word - ones * ' ') | ((word ^ ones * quote) - ones) |
                       ((word ^ ones * '\\') - ones);
        if (odd & ones * 0x80)
            break;
        memcpy(to + done, &word, 8);
    }
    return done;
}

void ug_text_escaped(struct ug_text *text, const void *bytes, size_t size, char quote)
{
    const uint8_t *from = bytes;
    char *to = ug_text_reserve(text, 4 * size);
    size_t i = copy_plain_words(to, from, size, quote);
    for (to += i; i < size; i++) {
        uint8_t byte = from[i];
        if (byte >= ' ' && byte <= '~' && byte != quote && byte != '\\') {
            *to++ = byte;
            continue;
        }
        *to++ = '\\';
        if (byte == quote || byte == '\\') {
            *to++ = byte;
        } else if (byte >= '\a' && byte <= '\r') {
            *to++ = "abtnvfr"[byte - '\a'];
        } else if (!byte && (i + 1 == size || from[i + 1] < '0' || from[i + 1] > '7')) {
            *to++ = '0';
        } else {
            for (int shift = 6; shift >= 0; shift -= 3)
                *to++ = '0' + (byte >> shift & 7);
        }
    }
    text->size = to - text->data;
}

/* The size of the well-formed sequence of two to four bytes at `at`, or 0 (Unicode 15, table 3-7). */
static size_t utf8_size(const uint8_t *at, size_t left)
{
    size_t size = at[0] < 0xc2 ? 0 : at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : at[0] < 0xf5 ? 4 : 0;
    if (!size || size > left)
        return 0;
    uint8_t low = at[0] == 0xe0 ? 0xa0 : at[0] == 0xf0 ? 0x90 : 0x80;
    uint8_t high = at[0] == 0xed ? 0x9f : at[0] == 0xf4 ? 0x8f : 0xbf;
    bool valid = at[1] >= low && at[1] <= high;
    for (size_t i = 2; i < size; i++)
        valid &= (at[i] & 0xc0) == 0x80;
    return valid ? size : 0;
}

void ug_text_json_string(struct ug_text *text, const void *bytes, size_t size)
{
    const uint8_t *from = bytes;
    char *to = ug_text_reserve(text, 6 * size + 2);
    *to++ = '"';
    size_t i = copy_plain_words(to, from, size, '"');
    for (to += i; i < size;) {
        /* The bytes may change under us, so each sequence is checked and written from one copy. */
        uint8_t sequence[4] = {from[i]}, byte = sequence[0];
        size_t length = 1;
        uint32_t code = byte;
        if (byte >= 0x80) {
            length = size - i < 4 ? size - i : 4;
            memcpy(sequence + 1, from + i + 1, length - 1);
            length = utf8_size(sequence, length);
            code = !length ? 0xdc00 | byte : byte == 0xc2 ? sequence[1] : 0x100;
            length += !length;
        }
        i += length;
        if (code == '"' || code == '\\' || code == '\n' || code == '\t') {
            *to++ = '\\';
            *to++ = code == '\n' ? 'n' : code == '\t' ? 't' : code;
        } else if (code < ' ' || (code >= 0x7f && code < 0xa0) || code >= 0xdc00) {
            uint64_t digits = ug_hex_digits(code) >> 32;
            memcpy(to, "\\u", 2);
            memcpy(to + 2, &digits, 4);
            to += 6;
        } else {
            for (size_t k = 0; k < length; k++)
                *to++ = sequence[k];
        }
    }
    *to++ = '"';
    text->size = to - text->data;
}

void ug_text_fixed(struct ug_text *text, long double value)
{
    enum { MILLION = 1000000, MOST_DIGITS = 4940 };
    struct {
        uint64_t significand;
        uint16_t sign_and_exponent;
    } parts;
    memcpy(&parts, &value, 10);
    int shift = 16383 + 63 - (parts.sign_and_exponent & 0x7fff);
    if (parts.sign_and_exponent & 0x8000)
        ug_text_char(text, '-');
    if (!isfinite(value)) {
        ug_text_string(text, isinf(value) ? "inf" : "nan");
    } else if (shift < 0) { /* a whole number, so the locale has no decimal point to change */
        char *digits = ug_text_reserve(text, MOST_DIGITS);
        text->size += snprintf(digits, MOST_DIGITS, "%.0Lf", fabsl(value));
        ug_text_string(text, ".000000");
    } else {
        shift = shift < 100 ? shift : 100;
        uint64_t whole = shift < 64 ? parts.significand >> shift : 0;
        uint64_t fraction = parts.significand - (shift < 64 ? whole << shift : 0);
        unsigned __int128 scaled = (unsigned __int128)fraction * MILLION, one = (unsigned __int128)1 << shift;
        uint64_t millionths = scaled >> shift;
        millionths += 2 * (scaled & (one - 1)) + (millionths & 1) > one; /* to nearest, ties to even */
        ug_text_unsigned(text, whole + millionths / MILLION);
        ug_text_char(text, '.');
        ug_text_padded(text, millionths % MILLION, 6);
    }
}
