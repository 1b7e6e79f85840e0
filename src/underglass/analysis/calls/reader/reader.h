/* Turns the records of all threads into lines of text, JSON or counts.
 *
 * Records lie in memory that a wild target can overwrite: nothing in them is trusted. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>

#include "runtime_layouts.h"

#include "calls_layouts.h"
#include "show.h"

enum output { OUTPUT_TEXT, OUTPUT_JSON, OUTPUT_COUNTS };
enum stamp { STAMP_NONE, STAMP_SECONDS, STAMP_MICROSECONDS, STAMP_EPOCH, STAMP_RELATIVE };

struct format {
    int output, stamp;
    int durations, addresses; /* whether each is shown */
    int indent, column;
    int stack_depth;
    int all_ids, bare_ids; /* whether the first thread's lines have an id too; and "N " for "[pid N] " */
};

struct callee {
    struct ug_text opening, resuming; /* what a line starts with */
    struct ug_program *program;
    uint64_t calls, ticks;
};

#define SMALL_VALUES 128

/* One that has yet to return. */
struct call {
    uint64_t stack, return_address, time;
    uint64_t stalled;         /* the thread's, at the start */
    struct call *tail_caller; /* the call that ended by jumping to this one; also links spare calls */
    struct call *same_bucket;
    uint32_t callee, depth;
    size_t values_size, stack_words;
    uint8_t values[]; /* and after them the words of the stack */
};

struct thread {
    uint32_t tid, pid;
    uint64_t stalled;      /* ticks in all */
    struct call *newest;   /* most calls return before the next begins, and never enter the table */
    struct call **buckets; /* the others, by stack address */
    size_t bucket_count, call_count;
    uint64_t *enclosing; /* the stack addresses of the calls that seem to enclose the present one */
    size_t depth, most_depth;
    struct thread *same_bucket;
};

struct clock {
    uint64_t first_ticks, first_nanoseconds; /* of the monotonic clock */
    uint64_t ticks, epoch_nanoseconds;       /* a recent moment */
    double nanoseconds_per_tick;
};

#define THREAD_BUCKETS 256

/* The lines for a frame. */
struct frame {
    uint64_t layout, word;
    struct ug_text lines;
};

struct reader {
    struct format format;
    struct clock clock;
    struct callee *callees;
    size_t callee_count;
    struct thread *threads[THREAD_BUCKETS];
    uint32_t thread_count, first_tid;
    struct call *spare_calls;
    struct frame *frames; /* an open-addressing table */
    size_t frame_count, frame_capacity;
    void *describer;  /* for ug_describe_frame */
    uint64_t damaged; /* how many records made no sense */

    struct ug_text text;
    ptrdiff_t line_start;         /* in text; negative if part of the line has been handed on */
    const struct call *open_call; /* whose line is not finished */
    const struct thread *open_thread;
    uint64_t last_time, last_epoch_nanoseconds;
    int64_t formatted_second;
    char time_of_day[16];
};

/* What a return tells. */
struct ending {
    uint64_t time, ticks;  /* its moment, and the call's duration */
    const uint8_t *values; /* NULL if the result is unknown */
    size_t values_size;
};

/* A ring, or else the controller's records. Whoever calls ug_merge sets the first three, or four. */
struct source {
    struct ug_thread *ring;
    const uint8_t *records;
    uint64_t size; /* a power of two */
    uint64_t end;
    uint64_t position, released, time;
    uint32_t tid;
    struct thread *thread;
};

/* Ends the process with a message if memory has run out. */
void *ug_resize(void *memory, size_t count, size_t size);

/* merge.c. Takes the records up to a time, and says how many there were. */
uint64_t ug_merge(struct reader *reader, struct source *sources, size_t count, uint64_t until);

/* pairing.c */
struct thread *ug_thread_by_id(struct reader *reader, uint32_t tid);
void ug_take_record(struct reader *reader, struct thread *thread, const struct ug_record *record,
                    size_t size);
void ug_take_event(struct reader *reader, struct thread *thread, const struct ug_event_record *event);
void ug_end_all_threads(struct reader *reader);

/* module.c. Appends at least one line. */
void ug_describe_frame(void *describer, uint64_t layout, uint64_t word, struct ug_text *lines);

/* frames.c. The first has the frames described while their files are sure to be there.
 * The second writes them as lines of text, or as the inside of a JSON array. */
void ug_learn_stack(struct reader *reader, const struct call *call);
void ug_write_stack(struct reader *reader, const struct call *call);

/* lines.c */
void ug_close_line(struct reader *reader, bool interrupted);
void ug_write_call(struct reader *reader, const struct thread *thread, const struct call *call);
void ug_write_return(struct reader *reader, const struct thread *thread, const struct call *call,
                     const struct ending *ending);
void ug_write_abandoned(struct reader *reader, const struct thread *thread, const struct call *call);
void ug_write_event(struct reader *reader, const struct thread *thread, const struct ug_event_record *event);
