/* Walks a program's nodes beside a record. Nodes form no cycle, every read of the record is checked against
 * the end of its block, and the blocks shown may not add up to more than the record, so this always ends. */
#include "show.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "error_names.h"

struct view {
    struct ug_text *text;
    bool json;
    const struct ug_program *program;
    const uint8_t *record;
    size_t size, unshown;
};

/* A range of the record. */
struct span {
    uint32_t at, end;
};

#define SAY(view, as_text, as_json)                                                                          \
    ((view)->json ? ug_text_string((view)->text, as_json) : ug_text_string((view)->text, as_text))

static void show_value(struct view *view, const struct ug_node *node, struct span span, uint32_t enclosing);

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

static size_t count_until_zero(const uint8_t *bytes, size_t count, size_t stride)
{
    if (stride == 1)
        return strnlen((const char *)bytes, count);
    size_t i = 0;
    while (i < count && !ug_all_zero(bytes + i * stride, stride))
        i++;
    return i;
}

/* A string or an array of at most `length` elements. */
static void show_sequence(struct view *view, const struct ug_node *node, struct span span, int64_t length,
                          uint32_t enclosing)
{
    if (length < 0)
        return show_unknown(view);
    const uint8_t *bytes = view->record + span.at;
    bool until_zero = node->flags & UG_UNTIL_ZERO;
    size_t wanted = ug_wanted(length, node->limit, until_zero), present = span.end - span.at;
    present = node->size == 1 ? present : present / node->size;
    present = present < wanted ? present : wanted;
    size_t count = until_zero ? count_until_zero(bytes, present, node->size) : present;
    bool cut = count > node->limit || (count == present && (int64_t)count < length);
    count = count < node->limit ? count : node->limit;

    if (cut)
        SAY(view, "", "{\"@cut\": ");
    if (node->kind == UG_STRING) {
        show_string(view, bytes, count, node->size);
        if (cut)
            SAY(view, "...", "}");
        return;
    }
    SAY(view, "[ ", "[");
    for (size_t i = 0; i < count; i++, span.at += node->size) {
        if (i)
            ug_text_string(view->text, ", ");
        show_value(view, UG_PART(view->program, ug_node, node->first), span, enclosing);
    }
    if (cut)
        SAY(view, "... ]", "]}");
    else
        SAY(view, count ? " ]" : "]", "]");
}

static void show_bit_field(struct view *view, const struct ug_member *member, struct span span)
{
    unsigned __int128 bits = 0;
    size_t size = (member->bit_offset + member->bit_size + 7) / 8;
    if (span.at + size > span.end)
        return show_unknown(view);
    memcpy(&bits, view->record + span.at, size);
    show_integer(view, UG_PART(view->program, ug_node, member->node), bits >> member->bit_offset,
                 member->bit_size);
}

static void show_struct(struct view *view, const struct ug_node *node, struct span span)
{
    const struct ug_member *members = UG_PART(view->program, ug_member, node->first);
    bool named = node->flags & UG_NAMED_FIELDS;
    SAY(view, "{ ", named ? "{" : "[");
    for (uint32_t i = 0; i < node->count; i++) {
        const struct ug_member *member = &members[i];
        if (i)
            ug_text_string(view->text, ", ");
        if (member->name_size || (named && view->json)) {
            SAY(view, "", "\"");
            if (member->name_size)
                ug_text_bytes(view->text, (const char *)members + member->name, member->name_size);
            else
                ug_text_unsigned(view->text, i);
            SAY(view, " = ", "\": ");
        }
        struct span field = {span.at + member->at, span.end};
        if (member->bit_size)
            show_bit_field(view, member, field);
        else
            show_value(view, UG_PART(view->program, ug_node, member->node), field, span.at);
    }
    SAY(view, node->count ? " }" : "}", named ? "}" : "]");
}

/* Finds the block of a link. If there is none, shows what stands in its place. */
static inline bool open_block(struct view *view, uint64_t link, uint64_t *address, struct span *contents)
{
    struct ug_block block;
    if (link <= UG_LINK_CUT) {
        link ? show_ellipsis(view) : show_unfollowed(view, 0);
        return false;
    }
    if (view->unshown >= sizeof block && link <= view->size - sizeof block) {
        memcpy(&block, view->record + link, sizeof block);
        size_t size = sizeof block + block.size;
        if (size <= view->unshown && size <= view->size - link) {
            view->unshown -= size;
            *address = block.address;
            *contents = (struct span){link + sizeof block, link + size};
            return true;
        }
    }
    show_unknown(view);
    return false;
}

static void show_target(struct view *view, const struct ug_node *target, uint64_t link, int64_t length)
{
    uint64_t address;
    struct span contents;
    if (!open_block(view, link, &address, &contents))
        return;
    size_t present = contents.end - contents.at;
    if (target->kind == UG_STRING || target->kind == UG_ARRAY) {
        if (present >= target->size ||
            (length >= 0 && !ug_wanted(length, target->limit, target->flags & UG_UNTIL_ZERO)))
            return show_sequence(view, target, contents, length, 0);
    } else if (present >= target->size || (present && target->kind == UG_STRUCT)) {
        return show_value(view, target, contents, 0);
    }
    show_unfollowed(view, address);
}

static inline void show_pointer(struct view *view, const struct ug_node *node, uint64_t link,
                                uint32_t enclosing, uint32_t end)
{
    const struct ug_node *target = UG_PART(view->program, ug_node, node->first);
    show_target(view, target, link, ug_length(target, view->record, enclosing, end));
}

static void show_value(struct view *view, const struct ug_node *node, struct span span, uint32_t enclosing)
{
    if (span.at > span.end || node->kind == UG_UNKNOWN)
        return show_unknown(view);
    if (node->kind == UG_MORE)
        return show_ellipsis(view);
    if (node->kind == UG_VOID)
        return SAY(view, "<void>", "null");
    if (node->kind == UG_STRUCT)
        return show_struct(view, node, span);
    if (node->kind == UG_STRING || node->kind == UG_ARRAY)
        return show_sequence(view, node, span, ug_length(node, view->record, enclosing, span.end), enclosing);
    if (node->size > span.end - span.at)
        return show_unknown(view);
    const uint8_t *bytes = view->record + span.at;
    if (node->kind == UG_FLOAT)
        return show_float(view, bytes, node->size);
    if (node->size == 16)
        return show_integer128(view, node, bytes);
    uint64_t value = ug_load_unsigned(bytes, node->size);
    if (node->kind == UG_OPAQUE_POINTER)
        return show_unfollowed(view, value);
    if (node->kind != UG_POINTER)
        return show_integer(view, node, value, 8 * node->size);
    show_pointer(view, node, value, enclosing, span.end);
}

static uint64_t word_at(const struct view *view, size_t offset)
{
    return offset + 8 <= view->size ? ug_load_unsigned(view->record + offset, 8) : 0;
}

static void show_variadic(struct view *view, const struct ug_variadic *argument, uint32_t limit)
{
    struct ug_node node = {.kind = argument->kind, .size = argument->size, .limit = limit};
    unsigned size = argument->size;
    if (node.kind == UG_FLOAT) {
        show_float(view, argument, size);
    } else if (node.kind == UG_STRING && (size == 1 || size == 4)) {
        node.flags = UG_UNTIL_ZERO;
        show_target(view, &node, argument->value, argument->precision);
    } else if (node.kind < UG_ENUM && size >= 1 && size <= 8) {
        show_integer(view, &node, argument->value, 8 * size);
    } else {
        show_unknown(view);
    }
}

static void show_variadics(struct view *view)
{
    const struct ug_format *format = UG_PART(view->program, ug_format, view->program->format);
    uint64_t link = word_at(view, format->at + 8), more;
    struct span table;
    if (!link)
        return;
    ug_text_string(view->text, ", ");
    if (!open_block(view, link, &more, &table))
        return;
    for (struct ug_variadic argument; table.end - table.at >= sizeof argument; table.at += sizeof argument) {
        memcpy(&argument, view->record + table.at, sizeof argument);
        show_variadic(view, &argument, format->limit);
        ug_text_string(view->text, ", ");
    }
    if (more)
        show_ellipsis(view);
    else
        view->text->size -= strlen(", ");
}

static inline struct view view_of(struct ug_text *text, enum ug_style style, const struct ug_program *program,
                                  const uint8_t *record, size_t size)
{
    size = !record ? 0 : size < UG_MAX_RECORD ? size : UG_MAX_RECORD;
    return (struct view){text, style == UG_JSON, program, record, size, size};
}

static uint64_t status_of(const struct view *view, uint32_t root_offset)
{
    const struct ug_node *root = UG_PART(view->program, ug_node, root_offset);
    return root->flags & UG_HAS_STATUS ? word_at(view, root->size - 8) : 0;
}

static void show_argument(struct view *view, const struct ug_argument *argument, uint32_t root)
{
    const struct ug_node *node = UG_PART(view->program, ug_node, argument->node);
    if (argument->may_be_missing && status_of(view, root) & UG_STATUS_MISSING)
        show_unknown(view);
    else if (node->kind == UG_POINTER && argument->at + 8 <= view->size)
        show_pointer(view, node, word_at(view, argument->at), 0, view->size);
    else
        show_value(view, node, (struct span){argument->at, view->size}, 0);
    if (argument->is_format)
        show_variadics(view);
}

/* The short way, which most values take. */
__attribute__((always_inline)) static inline bool
show_if_plain(struct ug_text *text, enum ug_style style, const struct ug_program *program,
              const struct ug_argument *argument, const uint8_t *record, size_t size, bool comma)
{
    if (!argument->plain_bits || argument->at + 8 > size)
        return false;
    char *end = put_plain(ug_text_reserve(text, UG_NUMBER_ROOM), style == UG_JSON,
                          UG_PART(program, ug_node, argument->node)->kind,
                          ug_load_unsigned(record + argument->at, 8), argument->plain_bits);
    memcpy(end, ", ", 2);
    text->size = end + 2 * comma - text->data;
    return true;
}

void ug_show_entry(struct ug_text *text, enum ug_style style, const struct ug_program *program,
                   const uint8_t *entry, size_t entry_size)
{
    const struct ug_argument *arguments = UG_PART(program, ug_argument, program->arguments);
    uint32_t early = program->early_count, count = program->argument_count;
    if (program->last_needs) {
        struct view view = view_of(text, style, program, entry, entry_size);
        if (!(word_at(&view, arguments[count - 2].at) & program->last_needs))
            early = --count;
    }
    for (uint32_t i = 0; i < early; i++) {
        if (show_if_plain(text, style, program, &arguments[i], entry, entry_size, i + 1 < count))
            continue;
        struct view view = view_of(text, style, program, entry, entry_size);
        show_argument(&view, &arguments[i], program->entry_root);
        if (i + 1 < count)
            ug_text_string(text, ", ");
    }
}

/* A callee may overwrite its stack arguments, so a block counts only if it is from the entry's address. */
static void show_output(struct view *before, struct view *after, const struct ug_argument *argument)
{
    uint64_t address = word_at(before, argument->at), link = word_at(after, argument->return_offset);
    if (!address && argument->may_be_missing && status_of(before, before->program->entry_root))
        show_unknown(before);
    else if (link <= UG_LINK_CUT || link > after->size || word_at(after, link) != address)
        show_unfollowed(before, address);
    else
        show_value(after, UG_PART(after->program, ug_node, argument->node),
                   (struct span){argument->return_offset, after->size}, 0);
}

void ug_show_rest(struct ug_text *text, enum ug_style style, const struct ug_program *program,
                  const uint8_t *entry, size_t entry_size, const uint8_t *ret, size_t ret_size)
{
    if (program->early_count == program->argument_count)
        return;
    struct view before = view_of(text, style, program, entry, entry_size);
    struct view after = view_of(text, style, program, ret, ret_size);
    const struct ug_argument *arguments = UG_PART(program, ug_argument, program->arguments);
    for (uint32_t i = program->early_count; i < program->argument_count; i++) {
        if (arguments[i].is_output)
            show_output(&before, &after, &arguments[i]);
        else
            show_argument(&before, &arguments[i], program->entry_root);
        if (i + 1 < program->argument_count)
            ug_text_string(text, ", ");
    }
}

static void show_failure(struct view *view, int32_t error)
{
    if (word_at(view, 0))
        ug_text_string(view->text, "-1");
    else
        show_unfollowed(view, 0);
    if (!error || view->json)
        return;
    const char *name = error_name(error);
    if (!name) {
        ug_text_string(view->text, " errno ");
        return ug_text_decimal(view->text, error);
    }
    ug_text_char(view->text, ' ');
    ug_text_string(view->text, name);
    ug_text_string(view->text, " (");
    ug_text_string(view->text, error_description(error));
    ug_text_char(view->text, ')');
}

void ug_show_result(struct ug_text *text, enum ug_style style, const struct ug_program *program,
                    const uint8_t *ret, size_t ret_size)
{
    struct view view = view_of(text, style, program, ret, ret_size);
    const struct ug_argument *result =
        UG_PART(program, ug_argument, program->arguments) + program->argument_count;
    uint64_t status = program->failure_mask ? status_of(&view, program->return_root) : 0;
    if (status & UG_STATUS_FAILED)
        show_failure(&view, status);
    else if (!show_if_plain(text, style, program, result, ret, view.size, false))
        show_argument(&view, result, program->return_root);
}

const char *ug_captured_errno(const struct ug_program *program, const uint8_t *ret, size_t ret_size)
{
    struct view view = view_of(NULL, UG_TEXT, program, ret, ret_size);
    uint64_t status = status_of(&view, program->return_root);
    return status & UG_STATUS_FAILED ? error_name(status) : NULL;
}
