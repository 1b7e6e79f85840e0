/* A libFuzzer target. The file is its own supplement, so that references into one are followed too. */
#include "everything.h"

int LLVMFuzzerTestOneInput(const uint8_t *image, size_t size)
{
    struct ug_file file;
    if (!open_image(&file, image, size))
        return 0;
    file.supplement = size & 1 ? &file : NULL;
    file.holds_types = size % 16 == 2;
    struct tally tally = {0};
    for (size_t i = 0; i < file.unit_count && i < 8; i++)
        read_unit(&tally, &file, file.extents[i].key, 200);
    close_image(&file);
    return 0;
}
