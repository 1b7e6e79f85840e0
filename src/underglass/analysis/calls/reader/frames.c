/* The stacks of calls. Each distinct frame is described once. */
#include "reader.h"

static struct frame *place_of(const struct reader *reader, uint64_t layout, uint64_t word)
{
    for (size_t index = (word + (layout << 8)) * UG_MAP_MULTIPLIER >> 20;; index++) {
        struct frame *frame = &reader->frames[index & (reader->frame_capacity - 1)];
        if (!frame->lines.size || (frame->word == word && frame->layout == layout))
            return frame;
    }
}

static void grow(struct reader *reader)
{
    struct frame *old = reader->frames;
    size_t old_capacity = reader->frame_capacity;
    reader->frame_capacity = old_capacity ? 2 * old_capacity : 256;
    reader->frames = ug_resize(NULL, reader->frame_capacity, sizeof *old);
    memset(reader->frames, 0, reader->frame_capacity * sizeof *old);
    for (size_t index = 0; index < old_capacity; index++)
        if (old[index].lines.size)
            *place_of(reader, old[index].layout, old[index].word) = old[index];
    free(old);
}

static const struct ug_text *lines_of(struct reader *reader, uint64_t layout, uint64_t word)
{
    if (2 * reader->frame_count >= reader->frame_capacity)
        grow(reader);
    struct frame *frame = place_of(reader, layout, word);
    if (!frame->lines.size) {
        *frame = (struct frame){.layout = layout, .word = word};
        ug_describe_frame(reader->describer, layout, word, &frame->lines);
        reader->frame_count++;
    }
    return &frame->lines;
}

void ug_learn_stack(struct reader *reader, const struct call *call)
{
    const uint64_t *words = (const uint64_t *)(call->values + call->values_size);
    for (size_t index = 0; index + 1 < call->stack_words; index++)
        lines_of(reader, words[call->stack_words - 1], words[index]);
}

void ug_write_stack(struct reader *reader, const struct call *call)
{
    const uint64_t *words = (const uint64_t *)(call->values + call->values_size);
    bool json = reader->format.output == OUTPUT_JSON;
    int written = 0;
    for (size_t index = 0; index + 1 < call->stack_words && written < reader->format.stack_depth; index++) {
        const struct ug_text *lines = lines_of(reader, words[call->stack_words - 1], words[index]);
        const char *line = lines->data, *end = line + lines->size;
        for (; line < end && written < reader->format.stack_depth; written++) {
            const char *next = (const char *)memchr(line, '\n', end - line) + 1;
            if (json && written)
                ug_text_string(&reader->text, ", ");
            ug_text_bytes(&reader->text, line, next - line - json);
            line = next;
        }
    }
}
