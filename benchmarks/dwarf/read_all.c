/* One thread opens a file, indexes each unit's names, and builds its tables of functions and lines. */
#include "reader.h"

/* Returns how many records came back, or 0 on damage. */
size_t read_all(const struct ug_section *sections)
{
    struct ug_file file = {0};
    memcpy(file.sections, sections, sizeof file.sections);
    size_t records = 0;
    bool sound = ug_open(&file);
    for (size_t i = 0; sound && i < file.unit_count; i++) {
        ug_query *queries[] = {ug_query_names, ug_query_functions, ug_query_rows_at};
        for (size_t j = 0; j < sizeof queries / sizeof *queries; j++) {
            struct ug_task task;
            uint64_t offset = file.extents[i].key;
            sound &= ug_run(&task, &file, queries[j], &(struct ug_request){offset, &offset, 1});
            records += task.results.count;
            ug_finish(&task);
        }
    }
    ug_close(&file);
    return sound ? records : 0;
}
