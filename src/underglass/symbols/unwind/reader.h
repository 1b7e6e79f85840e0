/* A bounds-checked cursor. After one read fails, all give zero, so a caller checks `failed` once. */
#ifndef UG_UNWIND_READER_H
#define UG_UNWIND_READER_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct reader {
    const uint8_t *at, *end;
    bool failed;
};

static inline uint64_t fail(struct reader *reader)
{
    reader->at = reader->end;
    reader->failed = true;
    return 0;
}

static inline uint64_t remaining(const struct reader *reader)
{
    return reader->end - reader->at;
}

/* A reader for the next `size` bytes, which this one skips. */
static inline struct reader read_block(struct reader *reader, uint64_t size)
{
    if (size > remaining(reader))
        size = fail(reader);
    reader->at += size;
    return (struct reader){reader->at - size, reader->at, reader->failed};
}

static inline uint64_t read_fixed(struct reader *reader, size_t size)
{
    uint64_t value = 0;
    if (size > remaining(reader))
        return fail(reader);
    memcpy(&value, reader->at, size);
    reader->at += size;
    return value;
}

static inline uint64_t read_leb128(struct reader *reader, bool is_signed)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = read_fixed(reader, 1);
        value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return is_signed && byte & 0x40 ? value - (0x80ull << shift) : value;
    }
    return fail(reader);
}

static inline uint64_t read_uleb(struct reader *reader)
{
    return read_leb128(reader, false);
}

/* In two's complement, so that sums and products of damaged numbers wrap. */
static inline uint64_t read_sleb(struct reader *reader)
{
    return read_leb128(reader, true);
}

/* Skips the next byte if it is this one. */
static inline bool read_if(struct reader *reader, uint8_t byte)
{
    bool found = remaining(reader) && *reader->at == byte;
    reader->at += found;
    return found;
}

#endif
