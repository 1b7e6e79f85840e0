/* Between the files of scope's hooks. */
#pragma once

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

#pragma GCC visibility pop
