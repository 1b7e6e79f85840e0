/* Between the files of scope's hooks. */
#pragma once

#include <sys/uio.h>

#include "interpose.h"

#include "scope_layouts.h"

#pragma GCC visibility push(hidden)

struct scratch {
    uint64_t socket_calls; /* transfers so far, even those that failed */
    int32_t last_socket;   /* the descriptor of the latest */
    bool is_resolving;     /* in getaddrinfo, whose packets would tell the same again */
};

static inline struct scratch *scratch_of(struct ug_thread *thread)
{
    return ug_scratch(thread);
}

/* descriptors.c */

#define MOST_DESCRIPTORS (1 << 20)

enum use { UNKNOWN, IGNORED, REGULAR, DATAGRAMS, STREAM, HTTP };

/* Each is pid << 8 | use, so that what a child has inherited, or shares after vfork, is unknown to it. */
extern uint32_t ug_uses[MOST_DESCRIPTORS];

static inline enum use known_use(struct ug_thread *thread, uint32_t descriptor)
{
    uint32_t entry = descriptor < MOST_DESCRIPTORS ? ug_uses[descriptor] : 0;
    return entry >> 8 == thread->pid ? entry & 0xff : UNKNOWN;
}

enum use ug_remember(struct ug_thread *thread, uint32_t descriptor, enum use use);
void ug_forget(struct ug_thread *thread, uint32_t first, uint32_t last);
void ug_send_path(struct ug_thread *thread, uint32_t kind, int directory, int error, uint64_t path);
enum use ug_describe_socket(struct ug_thread *thread, int descriptor, int origin, uint64_t peer,
                            uint32_t peer_size);
enum use ug_describe(struct ug_thread *thread, int descriptor, uint64_t peer, uint32_t peer_size);
void ug_opened(struct ug_thread *thread, int directory, uint64_t path, int64_t result);
void ug_duplicated(struct ug_thread *thread, int old, int64_t new);
void ug_connected(struct ug_thread *thread, int descriptor, uint64_t peer, uint32_t peer_size, int error);

/* transfers.c */

struct mmsghdr;

struct transfer {
    uint32_t kind;
    int descriptor;
    int64_t result;
    const struct iovec *parts; /* none where the bytes never pass through the program */
    size_t part_count;
    uint64_t peer;
    uint32_t peer_size;
};

void ug_transferred(struct ug_thread *thread, const struct transfer *transfer);
void ug_passed_message(struct ug_thread *thread, uint32_t kind, int descriptor, int64_t result,
                       uint64_t address);
void ug_passed_messages(struct ug_thread *thread, uint32_t kind, int descriptor, int64_t count,
                        const struct mmsghdr *messages);
void ug_copied(struct ug_thread *thread, int from, int to, int64_t result);

#pragma GCC visibility pop
