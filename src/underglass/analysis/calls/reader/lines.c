/* The lines of a trace: ltrace's text, in which a call's line stays open until it returns, or JSON. */
#include <time.h>

#include "reader.h"

#define BILLION 1000000000
#define MOST_INDENT 4096
#define PUT(text, literal) ug_text_bytes(text, literal, sizeof literal - 1)

static uint64_t nanoseconds_between(const struct reader *reader, uint64_t earlier, uint64_t later)
{
    return later > earlier ? (later - earlier) * reader->clock.nanoseconds_per_tick : 0;
}

static uint64_t epoch_nanoseconds(const struct reader *reader, uint64_t time)
{
    return reader->clock.epoch_nanoseconds - nanoseconds_between(reader, time, reader->clock.ticks);
}

static void put_spaces(struct ug_text *text, size_t count)
{
    memset(ug_text_reserve(text, count), ' ', count);
    text->size += count;
}

/* With 6 or 9 digits after the point. */
static void put_seconds(struct ug_text *text, uint64_t nanoseconds, unsigned digits)
{
    ug_text_unsigned(text, nanoseconds / BILLION);
    ug_text_char(text, '.');
    ug_text_padded(text, nanoseconds % BILLION / (digits == 6 ? 1000 : 1), digits);
}

static void put_time_of_day(struct reader *reader, uint64_t nanoseconds)
{
    time_t second = nanoseconds / BILLION;
    struct tm parts;
    if (second != reader->formatted_second && localtime_r(&second, &parts))
        strftime(reader->time_of_day, sizeof reader->time_of_day, "%H:%M:%S", &parts);
    reader->formatted_second = second;
    ug_text_string(&reader->text, reader->time_of_day);
    if (reader->format.stamp == STAMP_MICROSECONDS) {
        ug_text_char(&reader->text, '.');
        ug_text_padded(&reader->text, nanoseconds % BILLION / 1000, 6);
    }
}

static void put_stamp(struct reader *reader, uint64_t time)
{
    if (reader->format.stamp == STAMP_RELATIVE) {
        uint64_t gap = reader->last_time ? nanoseconds_between(reader, reader->last_time, time) : 0;
        put_spaces(&reader->text, (gap / BILLION < 10) + (gap / BILLION < 100));
        put_seconds(&reader->text, gap, 6);
        reader->last_time = time;
    } else {
        /* Each reading of the clock shifts the scale a little; only a clock that was set may step back. */
        uint64_t now = epoch_nanoseconds(reader, time);
        if (reader->last_epoch_nanoseconds - now > BILLION / 1000)
            reader->last_epoch_nanoseconds = now;
        if (reader->format.stamp == STAMP_EPOCH)
            put_seconds(&reader->text, reader->last_epoch_nanoseconds, 6);
        else
            put_time_of_day(reader, reader->last_epoch_nanoseconds);
    }
    ug_text_char(&reader->text, ' ');
}

void ug_close_line(struct reader *reader, bool interrupted)
{
    if (!reader->open_call)
        return;
    ug_text_string(&reader->text, interrupted ? " <no return ...>\n" : " <unfinished ...>\n");
    ug_write_stack(reader, reader->open_call);
    reader->open_call = NULL;
}

static inline void start_line(struct reader *reader, const struct thread *thread, uint64_t time, uint64_t pc,
                              size_t depth)
{
    const struct format *format = &reader->format;
    struct ug_text *text = &reader->text;
    ug_close_line(reader, false);
    reader->line_start = text->size;
    if (format->all_ids || thread->tid != reader->first_tid) {
        ug_text_string(text, format->bare_ids ? "" : "[pid ");
        ug_text_unsigned(text, thread->tid);
        ug_text_string(text, format->bare_ids ? " " : "] ");
    }
    if (format->stamp)
        put_stamp(reader, time);
    if (format->addresses) {
        ug_text_char(text, '[');
        ug_text_hex(text, pc);
        PUT(text, "] ");
    }
    if (format->indent)
        put_spaces(text, depth * format->indent < MOST_INDENT ? depth * format->indent : MOST_INDENT);
}

static void start_object(struct reader *reader, const struct thread *thread, const char *members, size_t size,
                         uint64_t time)
{
    struct ug_text *text = &reader->text;
    ug_text_char(text, '{');
    ug_text_bytes(text, members, size);
    PUT(text, ", \"pid\": ");
    ug_text_unsigned(text, thread->pid);
    PUT(text, ", \"tid\": ");
    ug_text_unsigned(text, thread->tid);
    PUT(text, ", \"time\": ");
    put_seconds(text, epoch_nanoseconds(reader, time), 6);
}

/* `ending` is NULL for a call that never returned. */
static void write_object(struct reader *reader, const struct thread *thread, const struct call *call,
                         const struct ending *ending)
{
    const struct callee *callee = &reader->callees[call->callee];
    const uint8_t *values = ending ? ending->values : NULL;
    size_t size = ending ? ending->values_size : 0;
    struct ug_text *text = &reader->text;
    start_object(reader, thread, callee->opening.data, callee->opening.size, call->time);
    PUT(text, ", \"depth\": ");
    ug_text_unsigned(text, call->depth);
    PUT(text, ", \"address\": ");
    ug_text_unsigned(text, call->return_address);
    if (call->stack_words) {
        PUT(text, ", \"stack\": [");
        ug_write_stack(reader, call);
        ug_text_char(text, ']');
    }
    PUT(text, ", \"arguments\": [");
    ug_show_entry(text, UG_JSON, callee->program, call->values, call->values_size);
    ug_show_rest(text, UG_JSON, callee->program, call->values, call->values_size, values, size);
    if (!ending) {
        PUT(text, "], \"returned\": false}\n");
        return;
    }
    PUT(text, "], \"returned\": true, \"result\": ");
    if (values)
        ug_show_result(text, UG_JSON, callee->program, values, size);
    else
        PUT(text, "{\"@unknown\": true}");
    const char *error = values ? ug_captured_errno(callee->program, values, size) : NULL;
    if (error) {
        PUT(text, ", \"errno\": ");
        ug_text_json_string(text, error, strlen(error));
    }
    PUT(text, ", \"duration\": ");
    put_seconds(text, nanoseconds_between(reader, 0, ending->ticks), 9);
    PUT(text, "}\n");
}

void ug_write_call(struct reader *reader, const struct thread *thread, const struct call *call)
{
    const struct callee *callee = &reader->callees[call->callee];
    if (reader->format.output != OUTPUT_TEXT)
        return;
    start_line(reader, thread, call->time, call->return_address, call->depth);
    ug_text_bytes(&reader->text, callee->opening.data, callee->opening.size);
    ug_show_entry(&reader->text, UG_TEXT, callee->program, call->values, call->values_size);
    reader->open_call = call;
    reader->open_thread = thread;
}

void ug_write_return(struct reader *reader, const struct thread *thread, const struct call *call,
                     const struct ending *ending)
{
    const struct callee *callee = &reader->callees[call->callee];
    struct ug_text *text = &reader->text;
    if (reader->format.output == OUTPUT_JSON) {
        write_object(reader, thread, call, ending);
        return;
    }
    bool is_whole = reader->open_call == call;
    if (!is_whole) {
        start_line(reader, thread, ending->time, call->return_address, call->depth);
        ug_text_bytes(text, callee->resuming.data, callee->resuming.size);
    }
    reader->open_call = NULL;
    ug_show_rest(text, UG_TEXT, callee->program, call->values, call->values_size, ending->values,
                 ending->values_size);
    ug_text_char(text, ')');
    ptrdiff_t gap = reader->format.column - 1 - ((ptrdiff_t)text->size - reader->line_start);
    put_spaces(text, gap > 1 ? gap : 1);
    PUT(text, "= ");
    if (ending->values)
        ug_show_result(text, UG_TEXT, callee->program, ending->values, ending->values_size);
    else
        ug_text_char(text, '?');
    if (reader->format.durations) {
        PUT(text, " <");
        put_seconds(text, nanoseconds_between(reader, 0, ending->ticks), 6);
        ug_text_char(text, '>');
    }
    ug_text_char(text, '\n');
    if (call->stack_words && is_whole)
        ug_write_stack(reader, call);
}

void ug_write_abandoned(struct reader *reader, const struct thread *thread, const struct call *call)
{
    if (reader->format.output == OUTPUT_JSON)
        write_object(reader, thread, call, NULL);
    else if (reader->open_call == call)
        ug_close_line(reader, true);
}

void ug_write_event(struct reader *reader, const struct thread *thread, const struct ug_event_record *event)
{
    const char *words = (const char *)(event + 1);
    if (reader->format.output == OUTPUT_JSON) {
        start_object(reader, thread, words, event->text_size, event->record.time);
        PUT(&reader->text, "}\n");
        return;
    }
    ug_close_line(reader, reader->open_thread == thread);
    start_line(reader, thread, event->record.time, event->pc, thread->depth);
    ug_text_bytes(&reader->text, words, event->text_size);
    ug_text_char(&reader->text, '\n');
}
