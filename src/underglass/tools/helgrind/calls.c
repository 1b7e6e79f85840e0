/* What string functions and system calls do to the program's memory. The C library's own code is not checked:
 * it reads past the ends of strings, and has locks of its own. */
#include <asm/stat.h>
#include <asm/unistd.h>

#include "helgrind.h"

#define IS(how) (!!(call->tag & UG_##how))
#define UNREADABLE (-1)
#define PIPE_SYNCS 1024
#define SIGNALS (NOT_MEMORY | (2 + PIPE_SYNCS))

/* Reads a string a word at a time, and never faults. */
struct reader {
    uint64_t address, word;
    bool is_loaded;
};

static inline int next_byte(struct reader *reader)
{
    if (!reader->is_loaded || reader->address % 8 == 0)
        reader->is_loaded = ug_peek_word(&reader->word, reader->address & -8);
    return reader->is_loaded ? (int)(reader->word >> reader->address++ % 8 * 8 & 0xff) : UNREADABLE;
}

/* How many bytes the function needs. */
static uint64_t extent(const struct ug_wrapped_call *call, uint64_t string, uint64_t limit)
{
    struct reader one = {.address = string}, other = {.address = call->arguments[1]};
    uint64_t count = 0;
    while (count < limit) {
        int byte = next_byte(&one);
        if (byte == UNREADABLE)
            break;
        count++;
        if ((IS(ENDED) && !byte) || (IS(COMPARES) && byte != next_byte(&other)) ||
            (IS(SEARCHES) && byte == (uint8_t)call->arguments[1]))
            break;
    }
    return count;
}

UG_WRAPPER(string)
{
    if (!watch_of(guest)->is_on)
        return;
    uint64_t first = call->arguments[0], second = call->arguments[1];
    uint64_t limit = IS(COUNTED) ? call->arguments[2] : ~0ull, size = limit;
    if (IS(ENDED) || IS(COMPARES) || IS(SEARCHES))
        size = extent(call, IS(FIRST_WRITTEN) ? second : first, limit);
    if (IS(APPENDS))
        first += extent(call, first, ~0ull) - 1;
    watch_of(guest)->callers = 0;
    if (IS(SECOND_READ))
        touch_range(guest, second, size, UG_AT_ENTRY);
    if (IS(FIRST_WRITTEN) && IS(COUNTED) && !IS(APPENDS))
        size = limit;
    touch_range(guest, first, size, UG_AT_ENTRY | (IS(FIRST_WRITTEN) ? UG_WRITES : 0));
}

/* How much it will write is not known yet, but the first byte is certain. */
UG_WRAPPER(formatting)
{
    if (!watch_of(guest)->is_on || (IS(COUNTED) && !call->arguments[1]))
        return;
    watch_of(guest)->callers = 0;
    touch_range(guest, call->arguments[0], 1, UG_AT_ENTRY | UG_WRITES);
}

/* The sync of what is sent through a descriptor, or 0. The ends of a pipe have one inode, but those of a
 * socket have not, so all sockets and event descriptors share a sync. */
static uint64_t channel_of(uint64_t descriptor)
{
    enum { KIND = 0170000, PIPE = 0010000, SOCKET = 0140000 };
    struct stat status;
    if (ug_syscall(__NR_fstat, descriptor, (uint64_t)&status, 0, 0))
        return 0;
    unsigned kind = status.st_mode & KIND;
    return kind == PIPE              ? NOT_MEMORY | (2 + status.st_ino % PIPE_SYNCS)
           : kind == SOCKET || !kind ? NOT_MEMORY | 1
                                     : 0;
}

/* The memory of an UNCHECKED call is what threads synchronise through, or is not accessed as data. */
enum direction { NEITHER, SENDS, RECEIVES, SENDS_SIGNAL, RECEIVES_SIGNAL, UNCHECKED };

static enum direction direction_of(uint64_t number)
{
    static const uint8_t directions[] = {
        [__NR_write] = SENDS,
        [__NR_writev] = SENDS,
        [__NR_pwrite64] = SENDS,
        [__NR_pwritev] = SENDS,
        [__NR_sendto] = SENDS,
        [__NR_sendmsg] = SENDS,
        [__NR_pwritev2] = SENDS,
        [__NR_sendmmsg] = SENDS,
        [__NR_read] = RECEIVES,
        [__NR_readv] = RECEIVES,
        [__NR_pread64] = RECEIVES,
        [__NR_preadv] = RECEIVES,
        [__NR_recvfrom] = RECEIVES,
        [__NR_recvmsg] = RECEIVES,
        [__NR_epoll_wait] = RECEIVES,
        [__NR_epoll_pwait] = RECEIVES,
        [__NR_preadv2] = RECEIVES,
        [__NR_recvmmsg] = RECEIVES,
        [__NR_kill] = SENDS_SIGNAL,
        [__NR_tkill] = SENDS_SIGNAL,
        [__NR_tgkill] = SENDS_SIGNAL,
        [__NR_rt_sigqueueinfo] = SENDS_SIGNAL,
        [__NR_rt_tgsigqueueinfo] = SENDS_SIGNAL,
        [__NR_rt_sigtimedwait] = RECEIVES_SIGNAL,
        [__NR_futex] = UNCHECKED,
        [__NR_futex_waitv] = UNCHECKED,
        [__NR_clone] = UNCHECKED,
        [__NR_clone3] = UNCHECKED,
        [__NR_set_tid_address] = UNCHECKED,
        [__NR_set_robust_list] = UNCHECKED,
        [__NR_rseq] = UNCHECKED,
        [__NR_madvise] = UNCHECKED,
        [__NR_msync] = UNCHECKED,
        [__NR_io_uring_enter] = UNCHECKED,
    };
    return number < sizeof directions ? directions[number] : NEITHER;
}

void on_system_call(struct ug_guest *guest, const struct ug_event *event)
{
    struct thread *self = watch_of(guest)->is_on ? thread_of(guest) : NULL;
    if (!self)
        return;
    if (event->kind == UG_EVENT_CALL) {
        self->direction = direction_of(event->detail);
        bool has_descriptor = self->direction == SENDS || self->direction == RECEIVES;
        self->channel = has_descriptor ? channel_of(*(const uint64_t *)event->address) : 0;
        if (self->direction == SENDS_SIGNAL)
            release(guest, self, SIGNALS);
        watch_of(guest)->callers = 0;
    }
    if (event->kind == UG_EVENT_CALL_READS && self->direction != UNCHECKED)
        touch_range(guest, event->address, event->size, 0);
    if (self->channel && self->direction == SENDS && event->kind != UG_EVENT_CALL_RETURN)
        release(guest, self, self->channel);
    if (self->channel && self->direction == RECEIVES && event->kind >= UG_EVENT_CALL_WROTE)
        acquire(self, self->channel);
    if (self->direction == RECEIVES_SIGNAL && event->kind >= UG_EVENT_CALL_WROTE)
        acquire(self, SIGNALS);
    if (event->kind == UG_EVENT_CALL_WROTE && self->direction != UNCHECKED)
        touch_range(guest, event->address, event->size, UG_WRITES);
}

void on_signal(struct ug_guest *guest)
{
    struct thread *self = watch_of(guest)->is_on ? thread_of(guest) : NULL;
    watch_of(guest)->callers = 0;
    if (self)
        acquire(self, SIGNALS);
}
