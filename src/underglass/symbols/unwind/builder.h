/* From call frame information to a table: entries.c finds the descriptions, instructions.c runs them, and
 * table.c packs the rows. The input is not trusted; the table that comes out is always well formed. */
#ifndef UG_UNWIND_BUILDER_H
#define UG_UNWIND_BUILDER_H

#include "reader.h"
#include "unwind_table.h"

#pragma GCC visibility push(hidden)

struct frame_section {
    const uint8_t *data;
    size_t size;
    uint64_t link_address;
    bool is_eh_frame; /* or else in the form of .debug_frame */
    size_t damaged_count, first_damaged_offset;
};

/* A common information entry. */
struct cie {
    const uint8_t *entry;
    uint64_t code_alignment, data_alignment, return_column;
    uint8_t address_encoding;
    bool has_augmentation, is_signal_frame;
    struct reader instructions;
};

/* A frame description entry. */
struct fde {
    uint64_t start, end;
    struct frame_section *section;
    const struct cie *cie;
    struct reader instructions;
};

/* The CIEs that were read last. A section has few, unless its linker did not merge them. */
struct cie_cache {
    struct cie slots[16];
};

struct array {
    void *items;
    size_t count, capacity;
};

struct builder {
    uint64_t code_start, code_end;
    uint64_t last_row_address;
    struct array buckets, rows, rules;
    uint32_t *rule_slots; /* a hash set of indexes into `rules`, each plus one */
    size_t rule_slot_count;
    bool out_of_memory;
};

enum entry_kind { ENTRY_FDE, ENTRY_OTHER, ENTRY_DAMAGED, ENTRY_END };

/* Reads the entry at `offset`, and moves that to the next. An FDE lasts until the cache is used again. */
enum entry_kind ug_read_frame_entry(struct frame_section *, size_t *offset, struct cie_cache *, struct fde *);
uint64_t ug_read_frame_address(struct reader *, const struct frame_section *, uint8_t encoding);

/* Adds the rows of an FDE. If it is damaged, gives false and ends them with UG_RULE_STOP. */
bool ug_run_frame_instructions(struct builder *, const struct fde *);

/* The rule applies from `address` on. Of those given for one address, or for earlier ones, the last counts.
 */
void ug_add_unwind_row(struct builder *, uint64_t address, const struct ug_unwind_rule *);

/* Where two sections describe a function, the earlier wins. The code is under 4 GiB. Gives a table to free,
 * or null for lack of memory. */
struct ug_unwind_table *ug_build_unwind_table(struct frame_section *, size_t count, uint64_t code_start,
                                              uint64_t code_end);

static inline size_t table_size(const struct ug_unwind_table *table)
{
    size_t words = (size_t)table->bucket_count + 1 + table->row_count;
    size_t size =
        sizeof *table + sizeof(uint32_t) * words + sizeof(struct ug_unwind_rule) * table->rule_count;
    return (size + 7) & ~(size_t)7;
}

#pragma GCC visibility pop

#endif
