/* The DWARF reader, free of Python. Any number of threads may query one open file.
 *
 * What a query works out lazily is built in the thread's own arena and then published with one atomic
 * exchange. Threads that race each build a copy, and one copy wins; none waits for another. */
#pragma once

#include "arena.h"
#include "cursor.h"

/* SECTIONS in sections.py has the same order. */
enum {
    UG_INFO,
    UG_ABBREV,
    UG_STR,
    UG_LINE_STR,
    UG_STR_OFFSETS,
    UG_ADDR,
    UG_RANGES,
    UG_RNGLISTS,
    UG_LINE,
    UG_SECTION_COUNT
};

/* What a split unit inherits from its skeleton. */
struct ug_skeleton {
    uint64_t low_pc, addr_base, ranges_base;
};

struct ug_file {
    /* Set by the caller before ug_open; the rest is zero. No section's start is NULL. */
    struct ug_section sections[UG_SECTION_COUNT];
    struct ug_file *supplement;
    bool holds_types; /* UG_INFO is the .debug_types of DWARF 4 */
    struct ug_skeleton skeleton;

    struct ug_memory memory;
    struct ug_table abbreviation_sets;
    struct ug_pair *extents; /* each unit's offset and end */
    struct ug_lazy *lazy;    /* one for each unit */
    size_t unit_count;
};

struct ug_request {
    uint64_t offset; /* of an entry; where a query is about a unit, any offset inside it */
    const uint64_t *numbers;
    size_t count;
};

typedef void ug_query(struct ug_task *task, const struct ug_request *request);

/* Finds the units, up to the first whose length is damaged. False if memory ran out. */
bool ug_open(struct ug_file *file);
void ug_close(struct ug_file *file);
/* Leaves records in task->results, or returns false and sets task->fault. Call ug_finish either way. */
bool ug_run(struct ug_task *task, struct ug_file *file, ug_query *query, const struct ug_request *request);
void ug_finish(struct ug_task *task);

/* Each query follows the type of its records. */

struct ug_header {
    uint64_t root, abbrev_offset, signature, type_offset;
    uint16_t version;
    uint8_t type, offset_size;
};
ug_query ug_query_header;

struct ug_attribute {
    uint32_t name, form;
    enum { UG_UNSIGNED, UG_SIGNED, UG_TEXT, UG_BLOCK } type;
    uint64_t number; /* a reference is an offset from the start of the section */
    struct ug_bytes bytes;
};
ug_query ug_query_entry; /* first the tag, as an attribute named 0 */

/* struct ug_pair */
ug_query ug_query_children;  /* offset and tag */
ug_query ug_query_ancestors; /* offset and tag, from the root down */
ug_query ug_query_ranges;    /* first address and end, without code that the linker discarded */

/* uint64_t */
ug_query ug_query_addresses; /* the unit's slots of .debug_addr with these numbers */
ug_query ug_query_functions; /* the offsets of those in the unit that have code */
ug_query ug_query_names;     /* for the units with these offsets: hash << 40 | offset, sorted by hash */

enum ug_name_kind { UG_FUNCTION, UG_VARIABLE, UG_TYPE, UG_ENUMERATOR };
uint64_t ug_hash_name(enum ug_name_kind kind, struct ug_bytes name);

struct ug_path {
    struct ug_bytes name;
    int64_t directory; /* -1 for a directory */
};
/* Directories, then files, numbered as in DWARF 5: earlier versions get an empty name for each 0. */
ug_query ug_query_paths;

struct ug_row {
    uint64_t address;
    uint32_t file, line, discriminator;
    uint16_t column, flags;
};
enum { UG_IS_STMT = 1, UG_END_SEQUENCE = 2, UG_PROLOGUE_END = 4 };
ug_query ug_query_rows;    /* all rows or, given a number, those of that line */
ug_query ug_query_rows_at; /* one for each address; UG_END_SEQUENCE where no row covers it */

struct ug_frame {
    uint64_t position; /* of its address in the request */
    uint64_t offset;
    struct ug_bytes name; /* the linkage name, if there is one */
    uint32_t call_file, call_line, call_column, call_discriminator;
};
ug_query ug_query_frames; /* for each address, the inlined calls from the innermost, then the function */
