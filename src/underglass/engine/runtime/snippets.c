/* Runs the snippets of a tool, and gives them what snippets/helpers.c gives those in a patched process. */
#include <linux/fcntl.h>
#include <linux/mman.h>

#include "internal.h"
#include "area_layouts.h"
#include "event.h"

static char *area;

static char *append_number(char *to, uint32_t number)
{
    if (number >= 10)
        to = append_number(to, number / 10);
    *to = '0' + number % 10;
    return to + 1;
}

/* The descriptor is open for a moment only. */
static __attribute__((noinline)) char *map_area(struct thread *thread)
{
    lock_channel(thread);
    if (!area) {
        uint64_t place = ask(thread, UG_ASK_SNIPPETS, UG_NEED_AREA, 0, 0);
        char path[32] = "/proc/", *end = append_number(path + 6, place >> 32);
        append_number((char *)memcpy(end, "/fd/", 4) + 4, place);
        int64_t file = ug_syscall(__NR_open, (uint64_t)path, O_RDWR | O_CLOEXEC, 0, 0), mapped = file;
        if (!failed(file)) {
            mapped = ug_syscall6(__NR_mmap, 0, UG_AREA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
            ug_syscall(__NR_close, file, 0, 0, 0);
        }
        int64_t result = failed(mapped)
                             ? mapped
                             : ug_syscall(__NR_mprotect, mapped, UG_AREA_STATE, PROT_READ | PROT_EXEC, 0);
        if (failed(result))
            ask(thread, UG_ASK_SNIPPETS, UG_NO_AREA, -result, 0); /* which ends the run */
        note_own(mapped, UG_AREA_SIZE, false);
        ug_syscall(__NR_madvise, mapped, UG_AREA_SIZE, MADV_DONTDUMP, 0);
        __atomic_store_n(&area, (char *)mapped, __ATOMIC_RELEASE);
    }
    unlock_channel(thread);
    return area;
}

UG_HELPER(snippet)
{
    const struct ug_snippet_site *data = ug_site_data(site);
    char *start = __atomic_load_n(&area, __ATOMIC_ACQUIRE);
    if (ug_unlikely(!start))
        start = map_area(thread_of(guest));
    ((void (*)(struct ug_guest *, const struct ug_site *, uint64_t))(start + data->code))(guest, site, input);
}

size_t ug_read_bytes(void *to, uint64_t from, size_t size)
{
    return ug_peek(to, from, size);
}

size_t ug_copy(void *to, const void *from, size_t size)
{
    return ug_peek(to, (uint64_t)from, size);
}

size_t ug_read_string(void *to, uint64_t from, size_t size)
{
    for (size_t count = 0; count < size; count++) {
        uint64_t word, at = from + count;
        if (!ug_peek_word(&word, at & -8))
            return count;
        if (!(((char *)to)[count] = word >> at % 8 * 8))
            return count + 1;
    }
    return size;
}

/* `to` has room for a word, and a word is far quicker to copy than a part of one. */
int64_t ug_snippet_read(uint64_t *to, uint64_t from, uint64_t size)
{
    bool is_in_one_page = from % UG_PAGE_SIZE <= UG_PAGE_SIZE - sizeof *to;
    return (is_in_one_page ? ug_peek_word(to, from) : ug_peek(to, from, size) == size) ? 0 : UG_BAD_ADDRESS;
}

/* One store, as the program's other threads may be reading. */
int64_t ug_snippet_write(uint64_t address, uint64_t value, uint64_t size)
{
    int done = 1;
#define STORE(instruction)                                                                                   \
    __asm__ volatile("1: " instruction ", (%1); 2:" UG_RECOVER("1b", "2b")                                   \
                     : "+a"(done)                                                                            \
                     : "r"(address), "r"(value)                                                              \
                     : "memory")
    if (size == 1)
        STORE("movb %b2");
    else if (size == 2)
        STORE("movw %w2");
    else if (size == 4)
        STORE("movl %k2");
    else
        STORE("movq %2");
#undef STORE
    return done ? 0 : UG_BAD_ADDRESS;
}

int64_t ug_snippet_thread_id(void)
{
    return ug_current_guest()->tid;
}

int64_t ug_snippet_emit(uint64_t emitter, const struct ug_event_field *fields, uint64_t count)
{
    struct thread *thread = thread_of(ug_current_guest());
    struct ug_records *records = thread->records;
    uint64_t room = UG_RECORDS_SIZE - sizeof *records - ug_largest_event(fields, count);
    if (ug_unlikely(!records || records->used > room))
        thread->records = records = (void *)(area + ask(thread, UG_ASK_SNIPPETS, UG_NEED_RECORDS, 0, 0));
    char *start = (char *)(records + 1);
    char *end = ug_write_event((uint64_t *)(start + records->used), emitter, fields, count);
    if (!end)
        return UG_BAD_ADDRESS;
    __atomic_store_n(&records->used, end - start, __ATOMIC_RELEASE);
    return 0;
}
