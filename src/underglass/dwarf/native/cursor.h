/* Every read of a section goes through a cursor, which fails the task at its bound. */
#pragma once

#include <string.h>

#include "task.h"

#define UG_INLINE static inline __attribute__((always_inline))

struct ug_cursor {
    const uint8_t *at, *end;
    const struct ug_section *section;
    struct ug_task *task;
};

struct ug_bytes {
    const uint8_t *start; /* NULL if absent */
    size_t size;
};

UG_INLINE uint64_t ug_tell(const struct ug_cursor *cursor)
{
    return cursor->at - cursor->section->start;
}

UG_INLINE void ug_require(const struct ug_cursor *cursor, bool condition, const char *cause)
{
    if (__builtin_expect(!condition, 0))
        ug_fail(cursor->task, cursor->section, ug_tell(cursor), cause);
}

UG_INLINE struct ug_cursor ug_seek(struct ug_task *task, const struct ug_section *section, uint64_t offset)
{
    if (offset > section->size)
        ug_fail(task, section, offset, "a reference points past its end");
    return (struct ug_cursor){section->start + offset, section->start + section->size, section, task};
}

UG_INLINE const uint8_t *ug_take(struct ug_cursor *cursor, uint64_t size)
{
    ug_require(cursor, size <= (uint64_t)(cursor->end - cursor->at), "the data ends too soon");
    cursor->at += size;
    return cursor->at - size;
}

/* A cursor over the next bytes, which this one steps over. */
UG_INLINE struct ug_cursor ug_split(struct ug_cursor *cursor, uint64_t size)
{
    const uint8_t *start = ug_take(cursor, size);
    return (struct ug_cursor){start, start + size, cursor->section, cursor->task};
}

/* A little-endian number of up to 8 bytes. */
UG_INLINE uint64_t ug_fixed(struct ug_cursor *cursor, unsigned size)
{
    const uint8_t *start = ug_take(cursor, size);
    uint64_t number = 0;
    if (!__builtin_constant_p(size) && cursor->end - start >= 8) {
        memcpy(&number, start, 8); /* one load, where a copy of unknown size is a call */
        return size < 8 ? number & ((UINT64_C(1) << 8 * size) - 1) : number;
    }
    memcpy(&number, start, size);
    return number;
}

/* Bits beyond the 64th are dropped. */
UG_INLINE uint64_t ug_leb(struct ug_cursor *cursor, bool is_signed)
{
    uint64_t number = 0;
    for (unsigned shift = 0;; shift += 7) {
        ug_require(cursor, shift < 256, "a number does not end");
        uint64_t byte = *ug_take(cursor, 1);
        if (shift < 64)
            number |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return is_signed && byte & 0x40 && shift < 57 ? number | UINT64_MAX << (shift + 7) : number;
    }
}

UG_INLINE uint64_t ug_uleb(struct ug_cursor *cursor)
{
    return cursor->at < cursor->end && *cursor->at < 0x80 ? *cursor->at++ : ug_leb(cursor, false);
}

UG_INLINE struct ug_bytes ug_string(struct ug_cursor *cursor)
{
    const uint8_t *start = cursor->at, *zero = memchr(start, 0, cursor->end - start);
    ug_require(cursor, zero, "a string does not end");
    cursor->at = zero + 1;
    return (struct ug_bytes){start, zero - start};
}

/* The length that opens a unit or a table also tells 32-bit DWARF from 64-bit (DWARF 5, 7.4). */
UG_INLINE struct ug_cursor ug_contribution(struct ug_cursor *cursor, uint8_t *offset_size)
{
    uint64_t length = ug_fixed(cursor, 4);
    *offset_size = length == UINT32_MAX ? 8 : 4;
    return ug_split(cursor, *offset_size == 8 ? ug_fixed(cursor, 8) : length);
}
