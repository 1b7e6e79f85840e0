/* Shows the values that have no parts: numbers, names and strings. Only show.c includes this. */
#pragma once

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "show.h"

/* A record that is being shown. */
struct view {
    struct ug_text *text;
    bool json;
    const struct ug_program *program;
    const uint8_t *record;
    size_t size;
    size_t unshown; /* how many more bytes of blocks may be shown */
};

#define SAY(view, as_text, as_json)                                                                          \
    ((view)->json ? ug_text_string((view)->text, as_json) : ug_text_string((view)->text, as_text))

static void show_unknown(struct view *view)
{
    SAY(view, "?", "{\"@unknown\": true}");
}

static void show_ellipsis(struct view *view)
{
    SAY(view, "...", "{\"@unknown\": true}");
}

static void show_hex(struct view *view, uint64_t value)
{
    if (view->json || !value)
        ug_text_unsigned(view->text, value);
    else
        ug_text_hex(view->text, value);
}

static void show_unfollowed(struct view *view, uint64_t address)
{
    if (!address) {
        SAY(view, "nil", "null");
        return;
    }
    SAY(view, "", "{\"@address\": ");
    show_hex(view, address);
    SAY(view, "", "}");
}

static void show_octal(struct ug_text *text, uint64_t value)
{
    ug_text_char(text, '0');
    for (int shift = (63 - __builtin_clzll(value | 1)) / 3 * 3; shift >= 0; shift -= 3)
        ug_text_char(text, '0' + (value >> shift & 7));
}

/* Text gives runs, such as <0,2-4>, and those of the complement after a ~ if most bits are set. */
static void show_bit_positions(struct view *view, uint64_t value, uint64_t mask)
{
    if (!view->json && __builtin_popcountll(value) > __builtin_popcountll(mask & ~value)) {
        ug_text_char(view->text, '~');
        value = mask & ~value;
    }
    SAY(view, "<", "[");
    while (value) {
        uint64_t rest = value & (view->json ? value - 1 : value + (value & -value));
        int first = __builtin_ctzll(value), last = 63 - __builtin_clzll(value ^ rest);
        ug_text_unsigned(view->text, first);
        if (last != first) {
            ug_text_char(view->text, '-');
            ug_text_unsigned(view->text, last);
        }
        if ((value = rest))
            SAY(view, ",", ", ");
    }
    SAY(view, ">", "]");
}

/* Names are safe as they stand, both for a terminal and inside a JSON string. */
static void show_name(struct view *view, const struct ug_name *names, const struct ug_name *name)
{
    ug_text_bytes(view->text, (const char *)names + name->text, name->text_size);
}

static bool show_enumerator(struct view *view, const struct ug_node *node, uint64_t value)
{
    const struct ug_name *names = UG_PART(view->program, ug_name, node->first);
    uint32_t low = 0, high = node->count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (names[middle].value < value)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == node->count || names[low].value != value)
        return false;
    SAY(view, "", "\"");
    show_name(view, names, &names[low]);
    SAY(view, "", "\"");
    return true;
}

/* A name whose bits are all covered by earlier ones is left out, as O_DSYNC is after O_SYNC. */
static void show_flags(struct view *view, const struct ug_node *node, uint64_t value)
{
    const struct ug_name *names = UG_PART(view->program, ug_name, node->first);
    uint64_t covered = 0;
    SAY(view, "", "\"");
    for (const struct ug_name *name = names; name < names + node->count; name++) {
        if ((value & name->mask) != name->value || !(name->mask & ~covered))
            continue;
        if (covered)
            ug_text_char(view->text, '|');
        show_name(view, names, name);
        covered |= name->mask;
    }
    if (value & ~covered) {
        if (covered)
            ug_text_char(view->text, '|');
        ug_text_hex(view->text, value & ~covered);
    } else if (!covered) {
        ug_text_char(view->text, '0');
    }
    SAY(view, "", "\"");
}

static void show_character(struct view *view, uint8_t character)
{
    if (view->json) {
        ug_text_json_string(view->text, &character, 1);
        return;
    }
    ug_text_char(view->text, '\'');
    ug_text_escaped(view->text, &character, 1, '\'');
    ug_text_char(view->text, '\'');
}

/* A number of a kind up to UG_GUESS. Here and below, only the low `bits` bits of `value` count. */
__attribute__((always_inline)) static inline char *put_plain(char *to, bool json, unsigned kind,
                                                             uint64_t value, unsigned bits)
{
    enum { SMALL = 10000 };
    int64_t number = ug_extend_sign(value, bits);
    value = value << (64 - bits) >> (64 - bits);
    if (kind == UG_SIGNED || (kind == UG_GUESS && (json || (number >= -SMALL && number <= SMALL)))) {
        *to = '-';
        to += number < 0;
        value = number < 0 ? -(uint64_t)number : (uint64_t)number;
    } else if (kind != UG_UNSIGNED && !json && value) {
        return ug_put_hex(to, value);
    }
    return ug_put_unsigned(to, value, 1);
}

static void show_integer(struct view *view, const struct ug_node *node, uint64_t value, unsigned bits)
{
    if (node->kind <= UG_GUESS) {
        char *end =
            put_plain(ug_text_reserve(view->text, UG_NUMBER_ROOM), view->json, node->kind, value, bits);
        view->text->size = end - view->text->data;
        return;
    }
    uint64_t mask = UINT64_MAX >> (64 - bits);
    int64_t number = ug_extend_sign(value, bits);
    value &= mask;
    switch (node->kind) {
    case UG_OCTAL:
        return view->json ? ug_text_unsigned(view->text, value) : show_octal(view->text, value);
    case UG_CHAR:
        if (value > UINT8_MAX) /* EOF, or a wide character */
            break;
        return show_character(view, value);
    case UG_BOOL:
        return ug_text_string(view->text, value ? "true" : "false");
    case UG_BITVEC:
        return show_bit_positions(view, value, mask);
    case UG_FLAGS:
        return show_flags(view, node, value);
    case UG_ENUM:
        if (bits < 8 * node->size && !(node->flags & UG_SIGNED_NUMBER))
            number = value;
        if (show_enumerator(view, node, number))
            return;
    }
    ug_text_decimal(view->text, number);
}

static void show_integer128(struct view *view, const struct ug_node *node, const uint8_t *bytes)
{
    const uint64_t unit = 10000000000000000000u;
    unsigned __int128 value;
    memcpy(&value, bytes, sizeof value);
    if (node->flags & UG_SIGNED_NUMBER && value >> 127) {
        ug_text_char(view->text, '-');
        value = -value;
    }
    uint64_t parts[3] = {value / unit / unit, value / unit % unit, value % unit};
    for (int first = parts[0] ? 0 : parts[1] ? 1 : 2, i = first; i < 3; i++)
        ug_text_padded(view->text, parts[i], i == first ? 0 : 19);
}

/* With the fewest digits, of those tried, that read back as the same number. */
static void show_json_float(struct ug_text *text, long double value, unsigned size)
{
    char digits[64];
    for (int precision = size == 4 ? 6 : size == 8 ? 15 : 18; precision <= 21; precision++) {
        if (size == 16)
            snprintf(digits, sizeof digits, "%.*Lg", precision, value);
        else
            snprintf(digits, sizeof digits, "%.*g", precision, (double)value);
        if (value == (size == 4   ? strtof(digits, NULL)
                      : size == 8 ? strtod(digits, NULL)
                                  : strtold(digits, NULL)))
            break;
    }
    size_t whole = strspn(digits, "-0123456789"), point = strcspn(digits + whole, "0123456789e");
    ug_text_bytes(text, digits, whole);
    ug_text_string(text, point ? "." : ".0"); /* whatever the locale's point is */
    ug_text_string(text, digits + whole + point);
}

static void show_float(struct view *view, const void *bytes, unsigned size)
{
    union {
        float single;
        double twice;
        long double extended;
    } as = {.extended = 0};
    long double value = size == 4   ? (memcpy(&as, bytes, 4), as.single)
                        : size == 8 ? (memcpy(&as, bytes, 8), as.twice)
                                    : (memcpy(&as, bytes, 10), as.extended);
    if (view->json && isfinite(value))
        return show_json_float(view->text, value, size);
    SAY(view, "", "\"");
    ug_text_fixed(view->text, value);
    SAY(view, "", "\"");
}

static void show_code_unit(struct ug_text *text, const char *prefix, uint32_t unit, unsigned digits)
{
    uint64_t all = ug_hex_digits(unit);
    ug_text_string(text, prefix);
    ug_text_bytes(text, (const char *)&all + 8 - digits, digits);
}

/* JSON has no escape for what lies beyond Unicode, so a string that holds any such becomes its numbers. */
static void show_wide(struct view *view, const uint8_t *bytes, size_t count, unsigned width)
{
    bool numbers = false;
    for (size_t i = 0; view->json && i < count; i++)
        numbers |= ug_load_unsigned(bytes + i * width, width) > 0x10ffff;
    ug_text_char(view->text, numbers ? '[' : '"');
    for (size_t i = 0; i < count; i++) {
        uint32_t code = ug_load_unsigned(bytes + i * width, width);
        uint8_t byte = code;
        if (numbers) {
            ug_text_string(view->text, i ? ", " : "");
            ug_text_unsigned(view->text, code);
        } else if (code < 0x7f && (code >= ' ' || (code && !view->json))) {
            ug_text_escaped(view->text, &byte, 1, '"');
        } else if (code <= 0xffff) {
            show_code_unit(view->text, "\\u", code, 4);
        } else if (view->json) {
            show_code_unit(view->text, "\\u", 0xd7c0 + (code >> 10), 4);
            show_code_unit(view->text, "\\u", 0xdc00 + (code & 0x3ff), 4);
        } else {
            show_code_unit(view->text, "\\U", code, 8);
        }
    }
    ug_text_char(view->text, numbers ? ']' : '"');
}

static void show_string(struct view *view, const uint8_t *bytes, size_t count, unsigned width)
{
    if (width != 1)
        return show_wide(view, bytes, count, width);
    if (view->json)
        return ug_text_json_string(view->text, bytes, count);
    ug_text_char(view->text, '"');
    ug_text_escaped(view->text, bytes, count, '"');
    ug_text_char(view->text, '"');
}
