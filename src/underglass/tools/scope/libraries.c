/* What no system call shows: the plain text inside TLS, and names that are looked up. */
#include <netdb.h>

#include "scope.h"

#define LONGEST_NAME 256
#define MOST_ADDRESSES 64

static uint64_t socket_calls(void)
{
    struct ug_thread *thread = ug_this_thread();
    return thread ? scratch_of(thread)->socket_calls : 0;
}

/* A session need not know its socket. It is the one that was used during the call; failing that, the
 * controller remembers it; and for a session on memory buffers, it is the one that was used last before the
 * end of the handshake, or else before the first transfer. */
static void tell(uint32_t kind, uint64_t calls_before, const void *session, const char *text, int64_t size)
{
    struct ug_thread *thread = size > 0 ? ug_enter() : NULL;
    if (!thread)
        return;
    const struct scratch *scratch = scratch_of(thread);
    int64_t socket = scratch->socket_calls != calls_before ? scratch->last_socket : -2 - scratch->last_socket;
    for (int64_t part; size; text += part, size -= part) {
        part = size < UG_MOST_DATA ? size : UG_MOST_DATA;
        ug_send(thread, kind, socket, (int64_t)session, text, part);
    }
    ug_leave(thread);
}

#define GIVES_COUNT(type, name, kind)                                                                        \
    UG_HOOK(type, name, void *session, char *text, size_t size)                                              \
    {                                                                                                        \
        uint64_t calls = socket_calls();                                                                     \
        type count = UG_ORIGINAL(session, text, size);                                                       \
        tell(kind, calls, session, text, count);                                                             \
        return count;                                                                                        \
    }

#define STORES_COUNT(name, kind)                                                                             \
    UG_HOOK(int, name, void *session, char *text, size_t size, size_t *count)                                \
    {                                                                                                        \
        uint64_t calls = socket_calls();                                                                     \
        int result = UG_ORIGINAL(session, text, size, count);                                                \
        tell(kind, calls, session, text, result > 0 ? *count : 0);                                           \
        return result;                                                                                       \
    }

GIVES_COUNT(int, SSL_read, UG_SCOPE_TLS_READ)
GIVES_COUNT(int, SSL_write, UG_SCOPE_TLS_WROTE)
STORES_COUNT(SSL_read_ex, UG_SCOPE_TLS_READ)
STORES_COUNT(SSL_write_ex, UG_SCOPE_TLS_WROTE)
GIVES_COUNT(long, gnutls_record_recv, UG_SCOPE_TLS_READ)
GIVES_COUNT(long, gnutls_record_send, UG_SCOPE_TLS_WROTE)

UG_HOOK(int, SSL_do_handshake, void *session)
{
    int result = UG_ORIGINAL(session);
    struct ug_thread *thread = result == 1 ? ug_enter() : NULL;
    if (thread) {
        ug_send(thread, UG_SCOPE_TLS_BEGAN, scratch_of(thread)->last_socket, (int64_t)session, NULL, 0);
        ug_leave(thread);
    }
    return result;
}

static void tell_question(const char *name)
{
    struct ug_thread *thread = ug_enter();
    if (!thread)
        return;
    char *room = ug_begin(thread, LONGEST_NAME);
    if (room)
        ug_finish(thread, UG_SCOPE_LOOKING_UP, 0, 0, room, ug_copy_string(room, name, LONGEST_NAME));
    scratch_of(thread)->is_resolving = true;
    ug_leave(thread);
}

static void tell_answer(const struct addrinfo *answer)
{
    struct ug_thread *thread = ug_enter();
    if (!thread)
        return;
    struct ug_address *room = ug_begin(thread, MOST_ADDRESSES * sizeof *room);
    size_t count = 0;
    for (; room && answer && count < MOST_ADDRESSES; answer = answer->ai_next, count++) {
        size_t size = answer->ai_addrlen <= sizeof room->content ? answer->ai_addrlen : 0;
        room[count].size = ug_copy(room[count].content, answer->ai_addr, size);
    }
    if (room)
        ug_finish(thread, UG_SCOPE_LOOKED_UP, 0, 0, room, count * sizeof *room);
    scratch_of(thread)->is_resolving = false;
    ug_leave(thread);
}

UG_HOOK(int, getaddrinfo, const char *name, const char *service, const struct addrinfo *hints,
        struct addrinfo **answer)
{
    if (name)
        tell_question(name);
    int error = UG_ORIGINAL(name, service, hints, answer);
    if (name)
        tell_answer(error ? NULL : *answer);
    return error;
}
