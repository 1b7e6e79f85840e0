/* Runs every query on a unit, and digests the answers. */
#pragma once

#include <stdlib.h>

#include "reader.h"

struct tally {
    uint64_t digest, answers, faults;
};

static void mix(struct tally *tally, uint64_t number)
{
    tally->digest = tally->digest * 1000003 + number;
}

/* Reads every byte, so that a sanitizer checks the bounds that the reader gave. */
static void mix_bytes(struct tally *tally, struct ug_bytes bytes)
{
    for (size_t i = 0; bytes.start && i < bytes.size; i++)
        mix(tally, bytes.start[i]);
}

static struct ug_vector ask(struct tally *tally, struct ug_file *file, ug_query *query, uint64_t offset,
                            const uint64_t *numbers, size_t count)
{
    struct ug_task task;
    struct ug_vector results = {0};
    if (ug_run(&task, file, query, &(struct ug_request){offset, numbers, count})) {
        results = task.results;
        task.results.items = NULL;
    } else {
        tally->faults++;
    }
    ug_finish(&task);
    tally->answers += results.count;
    mix(tally, results.count);
    return results;
}

#define FOR_EACH(type, item, ...)                                                                            \
    for (struct ug_vector all = ask(tally, file, __VA_ARGS__); all.items; free(all.items), all.items = NULL) \
        for (type *item = all.items; item < (type *)all.items + all.count; item++)

static void read_code(struct tally *tally, struct ug_file *file, uint64_t offset, uint64_t address)
{
    FOR_EACH (struct ug_frame, frame, ug_query_frames, offset, &address, 1)
        mix_bytes(tally, frame->name);
    FOR_EACH (struct ug_row, row, ug_query_rows_at, offset, &address, 1)
        mix(tally, row->line);
}

static void read_tree(struct tally *tally, struct ug_file *file, uint64_t offset, uint64_t *entries_left)
{
    if (!*entries_left)
        return;
    --*entries_left;
    FOR_EACH (struct ug_attribute, attribute, ug_query_entry, offset, NULL, 0) {
        mix(tally, attribute->number);
        mix_bytes(tally, attribute->bytes);
    }
    FOR_EACH (struct ug_pair, ancestor, ug_query_ancestors, offset, NULL, 0)
        mix(tally, ancestor->key);
    FOR_EACH (struct ug_pair, range, ug_query_ranges, offset, NULL, 0)
        read_code(tally, file, offset, range->key);
    FOR_EACH (struct ug_pair, child, ug_query_children, offset, NULL, 0)
        read_tree(tally, file, child->key, entries_left);
}

static void read_unit(struct tally *tally, struct ug_file *file, uint64_t offset, uint64_t most_entries)
{
    FOR_EACH (uint64_t, name, ug_query_names, 0, &offset, 1)
        mix(tally, *name);
    FOR_EACH (uint64_t, function, ug_query_functions, offset, NULL, 0)
        mix(tally, *function);
    FOR_EACH (struct ug_path, path, ug_query_paths, offset, NULL, 0)
        mix_bytes(tally, path->name);
    FOR_EACH (struct ug_row, row, ug_query_rows, offset, NULL, 0)
        mix(tally, row->address + row->line);
    FOR_EACH (struct ug_header, header, ug_query_header, offset, NULL, 0)
        read_tree(tally, file, header->root, &most_entries);
}

/* An image is a 4-byte size for each section, then the sections. Each is copied to a block of its own. */
static bool open_image(struct ug_file *file, const uint8_t *image, size_t size)
{
    uint32_t sizes[UG_SECTION_COUNT];
    if (size < sizeof sizes)
        return false;
    memcpy(sizes, image, sizeof sizes);
    size_t offset = sizeof sizes;
    *file = (struct ug_file){0};
    for (int i = 0; i < UG_SECTION_COUNT; i++) {
        size_t length = sizes[i] < size - offset ? sizes[i] : size - offset;
        file->sections[i] = (struct ug_section){"", memcpy(malloc(length), image + offset, length), length};
        offset += length;
    }
    if (!ug_open(file))
        abort();
    return true;
}

static void close_image(struct ug_file *file)
{
    ug_close(file);
    for (int i = 0; i < UG_SECTION_COUNT; i++)
        free((void *)file->sections[i].start);
}
