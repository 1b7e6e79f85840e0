/* Walks a program's nodes beside a record. Nodes form no cycle, every read of the record is checked against
 * the end of its block, and the blocks shown may not add up to more than the record, so this always ends. */
#include "show.h"

#include "error_names.h"
#include "scalars.h"

/* A range of the record. */
struct span {
    uint32_t at, end;
};

static void show_value(struct view *view, const struct ug_node *node, struct span span, uint32_t enclosing);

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
