/* Reads many rings, and the controller's own records, in the order of time. */
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "reader.h"

#define RELEASE_STEP (1 << 16)

static const struct ug_record *next_record(const struct source *source)
{
    return (const void *)(source->records + (source->position & (source->size - 1)));
}

static void release(struct source *source)
{
    struct ug_thread *ring = source->ring;
    __atomic_store_n(&ring->tail, source->released = source->position, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&ring->waiting, __ATOMIC_SEQ_CST)) {
        __atomic_store_n(&ring->waiting, 0, __ATOMIC_SEQ_CST);
        syscall(SYS_futex, &ring->waiting, FUTEX_WAKE, INT_MAX);
    }
}

/* Notes the time of the source's next record, and says whether that is due. */
static inline bool is_due(struct source *source, uint64_t until)
{
    if (source->position == source->end)
        return false;
    source->time = next_record(source)->time;
    if (source->time > until && source->time - until < UG_MOST_TICKS_AHEAD)
        return false;
    source->time = source->time < until ? source->time : until;
    return true;
}

static inline void take_from_ring(struct reader *reader, struct source *source)
{
    const struct ug_record *record = next_record(source);
    uint64_t size = *(const volatile uint32_t *)&record->size;
    uint64_t next = source->position + size, lap_end = (source->position | (source->size - 1)) + 1;
    next = next < lap_end ? next : lap_end;
    if (size < sizeof *record || size % 8 || size > source->size / 2 ||
        next - source->position > source->end - source->position) {
        reader->damaged++;
        source->position = source->end;
        return;
    }
    __builtin_prefetch((const char *)record + 1024);
    if (!source->thread)
        source->thread = ug_thread_by_id(reader, source->tid);
    ug_take_record(reader, source->thread, record, size);
    source->position = next;
    if (next - source->released >= RELEASE_STEP)
        release(source);
}

/* Each of the controller's records is followed by the id of its thread, in a word. */
static void take_note(struct reader *reader, struct source *notes, struct source *sources, size_t count)
{
    const struct ug_record *record = next_record(notes);
    struct thread *thread = ug_thread_by_id(reader, *(const uint64_t *)((const char *)record + record->size));
    notes->position += record->size + sizeof(uint64_t);
    if (record->kind < UG_RECORD_BIRTH) {
        ug_take_record(reader, thread, record, record->size);
        return;
    }
    for (size_t index = 0; record->kind == UG_RECORD_END && index < count; index++)
        sources[index].thread = NULL;
    ug_take_event(reader, thread, (const void *)record);
}

static void sift_down(struct source **heap, size_t count, size_t parent)
{
    for (size_t child; (child = 2 * parent + 1) < count; parent = child) {
        child += child + 1 < count && heap[child + 1]->time < heap[child]->time;
        if (heap[parent]->time <= heap[child]->time)
            return;
        struct source *earlier = heap[child];
        heap[child] = heap[parent];
        heap[parent] = earlier;
    }
}

static void open_ring(struct reader *reader, struct source *source)
{
    source->position = source->released = source->ring->tail;
    source->end = __atomic_load_n(&source->ring->head, __ATOMIC_ACQUIRE);
    source->tid = source->ring->tid; /* after the head: a ring changes hands only while it is empty */
    if (source->end - source->position > source->size * 3 / 2 || (source->end | source->position) % 8) {
        reader->damaged++;
        source->position = source->end;
    }
}

/* `until` was read before the rings are. So whatever led to a record of that time is in them as well. */
uint64_t ug_merge(struct reader *reader, struct source *sources, size_t count, uint64_t until)
{
    struct source **heap = ug_resize(NULL, count, sizeof *heap);
    size_t due = 0;
    uint64_t taken = 0;
    for (struct source *source = sources; source < sources + count; source++) {
        if (source->ring)
            open_ring(reader, source);
        if (is_due(source, until))
            heap[due++] = source;
    }
    for (size_t index = due / 2; index--;)
        sift_down(heap, due, index);
    for (; due; taken++) {
        if (heap[0]->ring)
            take_from_ring(reader, heap[0]);
        else
            take_note(reader, heap[0], sources, count);
        if (!is_due(heap[0], until))
            heap[0] = heap[--due];
        sift_down(heap, due, 0);
    }
    for (struct source *source = sources; source < sources + count; source++)
        if (source->ring && source->position != source->released)
            release(source);
    free(heap);
    return taken;
}
