/* Copies a call's values, and what they point to, as a program from program.py directs.
 *
 * Any thread; signal-safe. Freestanding, and with no recursion: the record itself is the queue of blocks
 * whose pointers are yet to be followed. Before including this file, define
 *
 *     static inline size_t ug_read_some(void *to, uint64_t from, size_t size);
 *
 * which copies what is readable from the start of the range, returns the count, and never faults.
 */
#ifndef UG_VALUES_CAPTURE_H
#define UG_VALUES_CAPTURE_H

#include "record.h"

struct ug_values {
    uint64_t integer[6];
    uint64_t stack;        /* the address of the first stack argument; 0 at a return whose entry was lost */
    uint64_t result[2];    /* rax, rdx */
    const uint8_t *fxsave; /* a 512-byte FXSAVE image; needed only if the program's flags ask for floats */
    int32_t error;         /* errno at the return, or 0 */
};

struct ug_capture {
    uint8_t *out;
    uint32_t used, capacity;
};

#define UG_READ_PAGE 4096
#define UG_READ_FIRST 64

/* The offset just past the first zero element that starts at or after `at`, or 0 if none ends by `end`. */
static inline size_t ug_find_terminator(const uint8_t *data, size_t at, size_t end, size_t stride)
{
    if (stride == 1) {
        for (at &= ~(size_t)7; at < end; at += 8) {
            uint64_t word = *(const ug_any_u64 *)(data + at);
            uint64_t zeros = (word - 0x0101010101010101) & ~word & 0x8080808080808080;
            if (zeros) {
                at += __builtin_ctzll(zeros) / 8;
                return at < end ? at + 1 : 0;
            }
        }
        return 0;
    }
    for (at -= at % stride; at + stride <= end; at += stride)
        if (ug_all_zero(data + at, stride))
            return at + stride;
    return 0;
}

/* Never touches a page that lies wholly past the terminator: it may be a guard, or a device's. */
static inline size_t ug_read_terminated(uint8_t *to, uint64_t from, size_t size, size_t stride)
{
    size_t done = 0;
    while (done < size) {
        size_t step = UG_READ_PAGE - (from + done) % UG_READ_PAGE;
        step = step < UG_READ_FIRST + done ? step : UG_READ_FIRST + done;
        step = step < size - done ? step : size - done;
        size_t count = ug_read_some(to + done, from + done, step);
        size_t end = ug_find_terminator(to, done, done + count, stride);
        if (end)
            return end;
        done += count;
        if (count < step)
            break;
    }
    return done;
}

/* Replaces a pointer with a link to a copy of at most `size` bytes, which end early at a zero element of
 * `terminator_size` bytes unless that is 0. */
static inline void ug_copy_block(struct ug_capture *capture, ug_any_u64 *pointer, uint32_t node, size_t size,
                                 uint32_t terminator_size)
{
    size_t room = capture->capacity - capture->used;
    if (room < sizeof(struct ug_block) + (size != 0)) {
        *pointer = UG_LINK_CUT;
        return;
    }
    room -= sizeof(struct ug_block);
    size = size < room ? size : room;
    struct ug_block *block = (struct ug_block *)(capture->out + capture->used);
    uint64_t address = *pointer;
    *pointer = capture->used;
    block->address = address;
    block->node = node;
    if (terminator_size)
        size = ug_read_terminated((uint8_t *)(block + 1), address, size, terminator_size);
    else if (size)
        size = ug_read_some(block + 1, address, size);
    block->size = size;
    capture->used += sizeof *block + ug_whole_words(size);
}

/* Follows the pointers of the root, then those of each block in turn. */
static inline void ug_follow(struct ug_capture *capture, const struct ug_program *program,
                             const struct ug_node *node)
{
    uint32_t start = 0, end = capture->used;
    for (;;) {
        const struct ug_pointer_site *first = UG_PART(program, ug_pointer_site, node->sites),
                                     *last = first + node->site_count;
        for (uint32_t i = 0; first != last && start < end && i < node->limit; i++, start += node->size) {
            for (const struct ug_pointer_site *site = first; site != last; site++) {
                ug_any_u64 *pointer = (ug_any_u64 *)(capture->out + start + site->at);
                if (start + site->at + 8 > end || !*pointer)
                    continue;
                const struct ug_node *target = UG_PART(program, ug_node, site->target);
                bool until_zero = target->flags & UG_UNTIL_ZERO;
                int64_t length = ug_length(target, capture->out, start + site->enclosing, end);
                ug_copy_block(capture, pointer, site->target,
                              ug_wanted(length, target->limit, until_zero) * target->size,
                              until_zero ? target->size : 0);
            }
        }
        start = ug_whole_words(end);
        if (!(program->flags & UG_NESTED_POINTERS) || start >= capture->used)
            return;
        const struct ug_block *block = (const struct ug_block *)(capture->out + start);
        node = UG_PART(program, ug_node, block->node);
        start += sizeof *block;
        end = start + block->size;
    }
}

static inline uint32_t ug_parse_decimal(const uint8_t **cursor)
{
    uint32_t number = 0;
    for (; **cursor >= '0' && **cursor <= '9'; ++*cursor)
        number = number < INT32_MAX / 10 ? number * 10 + **cursor - '0' : INT32_MAX;
    return number;
}

/* The N of "N$", or 0. */
static inline uint32_t ug_parse_position(const uint8_t **cursor)
{
    const uint8_t *after = *cursor;
    uint32_t position = ug_parse_decimal(&after);
    if (*after != '$')
        return 0;
    *cursor = after + 1;
    return position;
}

/* The arguments that a format has named so far. */
struct ug_variadics {
    struct ug_variadic *table;
    uint16_t count, capacity, taken;
    bool cut;
};

/* Describes the argument at `position`, or the next one if that is 0. Returns its position. */
static inline uint32_t ug_name_variadic(struct ug_variadics *list, uint32_t position, uint8_t kind,
                                        uint8_t size, int32_t precision)
{
    position = position ? position : ++list->taken;
    if (position > list->capacity) {
        list->cut = true;
        return position;
    }
    while (list->count < position)
        list->table[list->count++].kind = UG_UNKNOWN;
    struct ug_variadic *argument = &list->table[position - 1];
    if (argument->kind == UG_UNKNOWN) {
        argument->kind = kind;
        argument->size = size;
        argument->precision = precision;
    }
    return position;
}

/* Parses what follows a '%' (C23 7.23.6.1, with the additions of POSIX and glibc), and returns its end. A
 * precision is noted as itself, as INT32_MAX if there is none, or as minus the position of its argument. */
static inline const uint8_t *ug_parse_conversion(struct ug_variadics *list, const uint8_t *at)
{
    uint32_t position = ug_parse_position(&at);
    while (*at == '-' || *at == '+' || *at == ' ' || *at == '#' || *at == '0' || *at == '\'' || *at == 'I')
        at++;
    if (*at == '*') {
        at++;
        ug_name_variadic(list, ug_parse_position(&at), UG_SIGNED, 4, 0);
    }
    ug_parse_decimal(&at);
    int32_t precision = INT32_MAX;
    if (*at == '.' && *++at == '*') {
        at++;
        precision = -ug_name_variadic(list, ug_parse_position(&at), UG_SIGNED, 4, 0);
    } else if (at[-1] == '.') {
        precision = ug_parse_decimal(&at);
    }

    uint8_t size = 4, kind;
    bool long_double = false;
    if (*at == 'h') {
        size = *++at == 'h' ? 1 : 2;
        at += size == 1;
    } else if (*at == 'l' || *at == 'L' || *at == 'q' || *at == 'j' || *at == 'z' || *at == 'Z' ||
               *at == 't') {
        size = 8;
        at += at[0] == 'l' && at[1] == 'l' ? (long_double = true) : 0;
        long_double |= *at == 'L' || *at == 'q';
        at++;
    } else if (*at == 'w') {
        bool fast = *++at == 'f';
        at += fast;
        uint32_t bits = ug_parse_decimal(&at);
        size = bits == 8 ? 1 : fast || bits == 64 ? 8 : bits == 16 ? 2 : 4;
    }

    uint8_t letter = *at, lower = letter | 0x20;
    if (letter == '%' || letter == 'm')
        return at + 1;
    if (letter == 'd' || letter == 'i' || letter == 'u' || letter == 'o') {
        kind = letter == 'u' ? UG_UNSIGNED : letter == 'o' ? UG_OCTAL : UG_SIGNED;
    } else if (lower == 's' || lower == 'c') {
        kind = lower == 's' ? UG_STRING : UG_CHAR;
        size = size == 8 || letter != lower ? 4 : 1;
    } else if (lower == 'x' || lower == 'b') {
        kind = UG_HEX;
    } else if (letter == 'p' || letter == 'n') {
        kind = UG_ADDRESS;
        size = 8;
    } else if (lower == 'a' || lower == 'e' || lower == 'f' || lower == 'g') {
        kind = UG_FLOAT;
        size = long_double ? 16 : 8;
    } else {
        list->cut = true; /* a library's own conversion may take any argument, so the rest is not known */
        return at;
    }
    ug_name_variadic(list, position, kind, size, precision);
    return at + 1;
}

/* Reads the arguments in order, up to the first that has no description or cannot be read. */
static inline uint32_t ug_fetch_variadics(const struct ug_format *format, const struct ug_values *values,
                                          struct ug_variadic *table, uint32_t count)
{
    uint32_t integer = format->integer, vector = format->vector, i = 0;
    uint64_t stack = values->stack + format->stack;
    for (; i < count && table[i].kind != UG_UNKNOWN; i++) {
        bool is_float = table[i].kind == UG_FLOAT, long_double = table[i].size == 16;
        if (!is_float && integer < 6) {
            table[i].value = values->integer[integer++];
        } else if (is_float && !long_double && vector < format->vector_end) {
            table[i].value = *(const ug_any_u64 *)(values->fxsave + vector);
            vector += 16;
        } else {
            size_t size = long_double ? 10 : 8;
            stack += long_double ? (values->stack - stack) % 16 : 0;
            if (ug_read_some(&table[i], stack, size) != size)
                break;
            stack += ug_whole_words(size);
        }
    }
    return i;
}

/* The root's word after the format gets a link to a block of ug_variadic. That block's address says whether
 * the format has more arguments than these. */
__attribute__((noinline, unused)) static uint32_t ug_capture_variadics(const struct ug_program *program,
                                                                       const struct ug_values *values,
                                                                       uint8_t *out, uint32_t used)
{
    const struct ug_format *format = UG_PART(program, ug_format, program->format);
    uint64_t *links = (uint64_t *)(out + format->at);
    size_t room = program->entry_size - used;
    links[1] = links[0] ? UG_LINK_CUT : 0;
    if (links[0] <= UG_LINK_CUT || room < sizeof(struct ug_block))
        return used;
    struct ug_block *text = (struct ug_block *)(out + links[0]), *block = (struct ug_block *)(out + used);
    if (!text->size)
        return used;
    room = (room - sizeof *block) / sizeof(struct ug_variadic);
    struct ug_variadic *table = (struct ug_variadic *)(block + 1);
    struct ug_variadics list = {table, 0, room < UG_MAX_VARIADICS ? room : UG_MAX_VARIADICS, 0, false};

    uint8_t *last = (uint8_t *)(text + 1) + text->size - 1, kept = *last;
    *last = 0;
    for (const uint8_t *at = (const uint8_t *)(text + 1); at < last;)
        if (*at++ == '%' && (at = ug_parse_conversion(&list, at), list.cut))
            break;
    *last = kept;

    uint32_t count = ug_fetch_variadics(format, values, table, list.count);
    block->address = kept || list.cut || count < list.count;
    block->size = count * sizeof *table;
    links[1] = used;
    struct ug_capture capture = {out, used + sizeof *block + block->size, program->entry_size};
    for (struct ug_variadic *argument = table; argument < table + count; argument++) {
        if (argument->kind != UG_STRING || !argument->value)
            continue;
        if (argument->precision < 0) {
            uint32_t index = -argument->precision - 1;
            int32_t given = index < count ? (int32_t)table[index].value : 0;
            argument->precision = given < 0 ? INT32_MAX : given;
        }
        ug_copy_block(&capture, &argument->value, 0,
                      ug_wanted(argument->precision, format->limit, true) * argument->size, argument->size);
    }
    return capture.used;
}

/* All that the common call, with its values in integer registers, has no need of. */
__attribute__((noinline, unused)) static uint32_t ug_capture_pointers(const struct ug_program *program,
                                                                      const struct ug_node *root,
                                                                      uint8_t *out, uint32_t capacity)
{
    struct ug_capture capture = {out, root->size, capacity};
    ug_follow(&capture, program, root);
    return capture.used;
}

/* Makes the first `count` moves of a root, and zeroes the words of the others. */
static inline void ug_fill_root(const struct ug_program *program, const struct ug_node *root, uint32_t count,
                                const struct ug_values *values, uint64_t status, uint64_t *words)
{
    const struct ug_move *moves = UG_PART(program, ug_move, root->first);
    uint32_t total = root->count, i = 0;
    for (; i < count; i++) {
        uint32_t source = moves[i].source, operand = moves[i].operand;
        if (__builtin_expect(source == UG_FROM_INTEGER, 1)) {
            words[i] = values->integer[operand];
        } else if (source == UG_FROM_RESULT) {
            words[i] = values->result[operand];
        } else if (source == UG_FROM_FXSAVE) {
            words[i] = *(const ug_any_u64 *)(values->fxsave + operand);
        } else if (source == UG_FROM_STACK_ADDRESS) {
            words[i] = values->stack + operand;
        } else if (source == UG_FROM_NOWHERE) {
            words[i] = 0;
        } else if (ug_read_some(&words[i], values->stack + operand, 8) != 8) {
            words[i] = 0;
            status |= UG_STATUS_MISSING;
        }
    }
    for (; i < total; i++)
        ((volatile uint64_t *)words)[i] = 0; /* volatile, or the compiler would call memset */
    if (root->flags & UG_HAS_STATUS)
        words[total] = status;
}

/* Whether a result is one that errno explains. For any other, `error` is not looked at. */
static inline bool ug_call_failed(const struct ug_program *program, uint64_t result)
{
    if (!program->failure_mask)
        return false;
    if (program->flags & UG_SYSTEM_CALL)
        return result >= (uint64_t)-4095;
    return !(~result & program->failure_mask) || (!result && program->flags & UG_NULL_FAILS);
}

/* `out` is 8-aligned and has room for program->entry_size bytes. The size returned is a multiple of 8. */
static inline size_t ug_capture_entry(const struct ug_program *program, const struct ug_values *values,
                                      uint8_t *out)
{
    const struct ug_node *root = UG_PART(program, ug_node, program->entry_root);
    ug_fill_root(program, root, root->count, values, 0, (uint64_t *)out);
    if (!root->site_count)
        return root->size;
    uint32_t used = ug_capture_pointers(program, root, out, program->entry_size);
    return program->format ? ug_capture_variadics(program, values, out, used) : used;
}

/* Likewise, with room for program->return_size bytes. A system call's `error` may be left 0 if its result
 * is still the kernel's. After a failure, the output parameters hold nothing worth a look. */
static inline size_t ug_capture_return(const struct ug_program *program, const struct ug_values *values,
                                       uint8_t *out)
{
    const struct ug_node *root = UG_PART(program, ug_node, program->return_root);
    uint64_t status = 0;
    if (ug_call_failed(program, values->result[0])) {
        bool raw = program->flags & UG_SYSTEM_CALL && !values->error;
        status = UG_STATUS_FAILED | (uint32_t)(raw ? -values->result[0] : (uint64_t)values->error);
    } else if ((program->flags & (UG_ARGUMENTS_AT_RETURN | UG_SYSTEM_CALL)) == UG_ARGUMENTS_AT_RETURN &&
               !values->stack) {
        status = UG_STATUS_MISSING;
    }
    ug_fill_root(program, root, status ? program->result_words : root->count, values, status,
                 (uint64_t *)out);
    if (!root->site_count || status & UG_STATUS_FAILED)
        return root->size;
    return ug_capture_pointers(program, root, out, program->return_size);
}

#endif
