/* The captured bytes, as capture.h writes them and show.c reads them.
 *
 * A record opens with its root: one word for each of the phase's moves. Blocks follow, each a copy of what
 * one pointer pointed to. A pointer that was followed, in the root or in a block, is replaced by a link: the
 * offset of its block in the record. Null stays 0.
 */
#ifndef UG_VALUES_RECORD_H
#define UG_VALUES_RECORD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "values_layouts.h"

typedef uint64_t ug_any_u64 __attribute__((aligned(1), may_alias));
typedef uint32_t ug_any_u32 __attribute__((aligned(1), may_alias));
typedef uint16_t ug_any_u16 __attribute__((aligned(1), may_alias));

#define UG_PART(program, type, offset) ((const struct type *)((const uint8_t *)(program) + (offset)))
#define UG_LINK_CUT 1 /* the record was full */

/* The upper half of a root's status word. The lower half is errno. */
#define UG_STATUS_FAILED (1ull << 32)
#define UG_STATUS_MISSING (1ull << 33) /* the stack could not be read, or the entry's registers were lost */

static inline size_t ug_whole_words(size_t size)
{
    return (size + 7) & ~(size_t)7;
}

static inline uint64_t ug_load_unsigned(const uint8_t *at, unsigned size)
{
    return size == 8   ? *(const ug_any_u64 *)at
           : size == 4 ? *(const ug_any_u32 *)at
           : size == 2 ? *(const ug_any_u16 *)at
                       : *at;
}

static inline int64_t ug_extend_sign(uint64_t value, unsigned bits)
{
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

static inline bool ug_all_zero(const uint8_t *at, size_t size)
{
    while (size && !at[size - 1])
        size--;
    return !size;
}

/* How many elements a string or an array has at most, or -1 if that is not known. `enclosing` is the offset
 * of the struct around it or around the pointer to it, and `end` is where the bytes of that struct end. */
static inline int64_t ug_length(const struct ug_node *node, const uint8_t *record, size_t enclosing,
                                size_t end)
{
    if (!node->length_size)
        return node->length;
    size_t at = node->length + (node->flags & UG_LENGTH_IN_FIELD ? enclosing : 0);
    if (at + node->length_size > end)
        return -1;
    uint64_t length = ug_load_unsigned(record + at, node->length_size);
    if (node->flags & UG_SIGNED_NUMBER && ug_extend_sign(length, 8 * node->length_size) < 0)
        return node->flags & UG_UNTIL_ZERO ? INT64_MAX : -1;
    return length > INT64_MAX ? INT64_MAX : (int64_t)length;
}

/* How many elements to copy. One more than is shown tells whether the terminator comes next. */
static inline size_t ug_wanted(int64_t length, uint32_t limit, bool until_zero)
{
    return length < 0 ? 0 : length <= limit ? (size_t)length : (size_t)limit + until_zero;
}

#endif
