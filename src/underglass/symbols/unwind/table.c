/* Puts the FDEs in order and packs their rows. Equal rules are stored once. */
#include <stdlib.h>

#include "builder.h"

static const struct ug_unwind_rule NO_RULE = {.kind = UG_RULE_NONE};

struct located_fde {
    uint32_t code_offset;
    uint32_t section;
    size_t entry_offset;
};

/* Gives false, and notes it, when memory runs out. */
static inline bool append(struct builder *builder, struct array *array, const void *item, size_t size)
{
    if (array->count == array->capacity) {
        size_t capacity = array->capacity ? 2 * array->capacity : 256;
        void *items = realloc(array->items, capacity * size);
        if (!items) {
            builder->out_of_memory = true;
            return false;
        }
        *array = (struct array){items, array->count, capacity};
    }
    memcpy((char *)array->items + size * array->count++, item, size);
    return true;
}

/* The slot that holds the rule, or the empty one where it belongs. */
static uint32_t *rule_slot(const struct builder *builder, const struct ug_unwind_rule *rule)
{
    const struct ug_unwind_rule *rules = builder->rules.items;
    uint64_t words[3], hash = 0;
    _Static_assert(sizeof words == sizeof *rule, "a rule has no padding");
    memcpy(words, rule, sizeof words);
    for (size_t i = 0; i < 3; i++)
        hash = (hash ^ hash >> 32 ^ words[i] ^ words[i] >> 32) * 0x9e3779b97f4a7c15;
    for (hash >>= 32;; hash++) {
        uint32_t *slot = &builder->rule_slots[hash & (builder->rule_slot_count - 1)];
        if (!*slot || !memcmp(&rules[*slot - 1], rule, sizeof *rule))
            return slot;
    }
}

static bool grow_rule_slots(struct builder *builder)
{
    const struct ug_unwind_rule *rules = builder->rules.items;
    free(builder->rule_slots);
    builder->rule_slot_count = builder->rule_slot_count ? 4 * builder->rule_slot_count : 1024;
    builder->rule_slots = calloc(builder->rule_slot_count, sizeof *builder->rule_slots);
    for (size_t i = 0; builder->rule_slots && i < builder->rules.count; i++)
        *rule_slot(builder, &rules[i]) = i + 1;
    return builder->rule_slots;
}

static uint32_t rule_index(struct builder *builder, const struct ug_unwind_rule *rule)
{
    size_t count = builder->rules.count;
    if (count > UG_RULE_MASK || (2 * count >= builder->rule_slot_count && !grow_rule_slots(builder))) {
        builder->out_of_memory = true;
        return 0;
    }
    uint32_t *slot = rule_slot(builder, rule);
    if (!*slot && append(builder, &builder->rules, rule, sizeof *rule))
        *slot = count + 1;
    return *slot - 1;
}

static void open_buckets_through(struct builder *builder, uint64_t bucket)
{
    uint32_t next_row = builder->rows.count;
    while (builder->buckets.count <= bucket && append(builder, &builder->buckets, &next_row, sizeof next_row))
        continue;
}

void ug_add_unwind_row(struct builder *builder, uint64_t address, const struct ug_unwind_rule *rule)
{
    if (builder->out_of_memory || address >= builder->code_end)
        return;
    uint32_t index = rule_index(builder, rule), *rows = builder->rows.items;
    uint32_t *last = &rows[builder->rows.count - 1];
    if (last != rows && address <= builder->last_row_address) {
        *last = (*last & ~UG_RULE_MASK) | index;
    } else if ((*last & UG_RULE_MASK) != index) {
        uint64_t offset = address - builder->code_start;
        uint32_t row = (uint32_t)offset << UG_RULE_BITS | index;
        open_buckets_through(builder, offset >> UG_BUCKET_BITS);
        append(builder, &builder->rows, &row, sizeof row);
        builder->last_row_address = address;
    }
}

static void note_damage(struct frame_section *section, size_t offset)
{
    if (!section->damaged_count++)
        section->first_damaged_offset = offset;
}

static void locate_fdes(struct builder *builder, struct frame_section *sections, uint32_t index,
                        struct array *found)
{
    struct cie_cache cache = {0};
    struct fde fde;
    for (size_t offset = 0, next = 0; offset < sections[index].size; offset = next) {
        enum entry_kind kind = ug_read_frame_entry(&sections[index], &next, &cache, &fde);
        if (kind == ENTRY_END)
            break;
        if (kind == ENTRY_DAMAGED)
            note_damage(&sections[index], offset);
        /* For code that it dropped, a linker leaves an FDE that starts at 0 or at -1. */
        if (kind == ENTRY_FDE && fde.start && builder->code_start <= fde.start && fde.start < fde.end &&
            fde.start < builder->code_end) {
            struct located_fde located = {fde.start - builder->code_start, index, offset};
            append(builder, found, &located, sizeof located);
        }
    }
}

static int compare_fdes(const void *left, const void *right)
{
    const struct located_fde *a = left, *b = right;
    if (a->code_offset != b->code_offset)
        return a->code_offset < b->code_offset ? -1 : 1;
    return (a->section > b->section) - (a->section < b->section);
}

static void add_fdes(struct builder *builder, struct frame_section *sections, const struct array *found)
{
    const struct located_fde *located = found->items;
    struct cie_cache cache = {0};
    uint64_t covered = 0;
    for (size_t i = 0; i < found->count; i++) {
        struct frame_section *section = &sections[located[i].section];
        size_t offset = located[i].entry_offset;
        struct fde fde;
        if (ug_read_frame_entry(section, &offset, &cache, &fde) != ENTRY_FDE || fde.end <= covered ||
            fde.start - builder->code_start != located[i].code_offset) /* a mapped file can change */
            continue;
        if (!ug_run_frame_instructions(builder, &fde))
            note_damage(section, located[i].entry_offset);
        ug_add_unwind_row(builder, covered = fde.end, &NO_RULE);
    }
}

static struct ug_unwind_table *pack(struct builder *builder)
{
    uint64_t code_size = builder->code_end - builder->code_start;
    uint32_t bucket_count = (code_size >> UG_BUCKET_BITS) + 1;
    open_buckets_through(builder, bucket_count);
    struct ug_unwind_table header = {builder->code_start, code_size, bucket_count, builder->rows.count,
                                     builder->rules.count};
    struct ug_unwind_table *table = builder->out_of_memory ? NULL : calloc(1, table_size(&header));
    if (!table)
        return NULL;
    *table = header;
    uint32_t *rows = table->words + bucket_count + 1;
    memcpy(table->words, builder->buckets.items, sizeof(uint32_t) * (bucket_count + 1));
    memcpy(rows, builder->rows.items, sizeof(uint32_t) * table->row_count);
    memcpy(rows + table->row_count, builder->rules.items, sizeof(struct ug_unwind_rule) * table->rule_count);
    return table;
}

struct ug_unwind_table *ug_build_unwind_table(struct frame_section *sections, size_t count,
                                              uint64_t code_start, uint64_t code_end)
{
    struct builder builder = {.code_start = code_start, .code_end = code_end};
    uint32_t first_row = rule_index(&builder, &NO_RULE);
    append(&builder, &builder.rows, &first_row, sizeof first_row);

    struct array found = {0};
    for (size_t i = 0; i < count; i++)
        locate_fdes(&builder, sections, i, &found);
    if (found.count)
        qsort(found.items, found.count, sizeof(struct located_fde), compare_fdes);
    add_fdes(&builder, sections, &found);
    free(found.items);

    struct ug_unwind_table *table = pack(&builder);
    free(builder.buckets.items);
    free(builder.rows.items);
    free(builder.rules.items);
    free(builder.rule_slots);
    return table;
}
