/* What each descriptor is.
 *
 * The controller is told that before a descriptor's first use in each process, so it needs to know nothing of
 * forks, of execs, or of what came before an attach. */
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "scope.h"

uint32_t ug_uses[MOST_DESCRIPTORS];
static uint32_t table_end;

enum use ug_remember(struct ug_thread *thread, uint32_t descriptor, enum use use)
{
    if (descriptor >= MOST_DESCRIPTORS) /* it is described at each use */
        return use;
    ug_uses[descriptor] = thread->pid << 8 | use;
    for (uint32_t end; (end = table_end) <= descriptor;)
        __sync_bool_compare_and_swap(&table_end, end, descriptor + 1);
    return use;
}

void ug_forget(struct ug_thread *thread, uint32_t first, uint32_t last)
{
    for (uint32_t each = first; each <= last && each < table_end; each++)
        if (known_use(thread, each))
            ug_uses[each] = 0;
    ug_send(thread, first == last ? UG_SCOPE_CLOSED : UG_SCOPE_CLOSED_RANGE, first, last, NULL, 0);
}

static size_t copy_path(char *to, uint64_t path)
{
    size_t size = ug_copy_string(to, (const char *)path, PATH_MAX);
    return size - (size && !to[size - 1]);
}

void ug_send_path(struct ug_thread *thread, uint32_t kind, int directory, int error, uint64_t path)
{
    char *room = path ? ug_begin(thread, PATH_MAX) : NULL;
    if (room)
        ug_finish(thread, kind, directory, error, room, copy_path(room, path));
}

static void ask_address(uint64_t number, int descriptor, struct ug_address *address)
{
    address->size = sizeof address->content;
    if (ug_syscall(number, descriptor, (uint64_t)address->content, (uint64_t)&address->size, 0) < 0)
        address->size = 0;
}

static int type_of(int descriptor)
{
    int type = 0, size = sizeof type;
    ug_syscall6(SYS_getsockopt, descriptor, SOL_SOCKET, SO_TYPE, (uint64_t)&type, (uint64_t)&size, 0);
    return type;
}

/* `peer` serves where the kernel knows none: while connecting, and for datagrams. */
enum use ug_describe_socket(struct ug_thread *thread, int descriptor, int origin, uint64_t peer,
                            uint32_t peer_size)
{
    struct ug_socket_facts *facts = ug_begin(thread, sizeof *facts);
    if (!facts)
        return IGNORED;
    int type = type_of(descriptor);
    ask_address(SYS_getsockname, descriptor, &facts->local);
    ask_address(SYS_getpeername, descriptor, &facts->peer);
    if (!facts->peer.size && peer && peer_size <= sizeof facts->peer.content)
        facts->peer.size = ug_copy(facts->peer.content, (const void *)peer, peer_size);
    struct stat status;
    status.st_ino = 0;
    if (facts->local.content[0] == AF_UNIX)
        ug_syscall(SYS_fstat, descriptor, (uint64_t)&status, 0, 0);
    facts->inode = status.st_ino;
    facts->type = type;
    ug_finish(thread, UG_SCOPE_SOCKET, descriptor, origin, facts, sizeof *facts);
    return ug_remember(thread, descriptor, type == SOCK_STREAM ? STREAM : DATAGRAMS);
}

static struct ug_file_facts *begin_file(struct ug_thread *thread, int descriptor)
{
    struct stat status;
    struct ug_file_facts *facts = ug_begin(thread, sizeof *facts + PATH_MAX);
    if (!facts || ug_syscall(SYS_fstat, descriptor, (uint64_t)&status, 0, 0) < 0)
        return NULL;
    *facts = (struct ug_file_facts){status.st_mode, status.st_uid, status.st_gid};
    return facts;
}

enum use ug_describe(struct ug_thread *thread, int descriptor, uint64_t peer, uint32_t peer_size)
{
    struct ug_file_facts *facts = begin_file(thread, descriptor);
    if (!facts)
        return IGNORED;
    if (S_ISSOCK(facts->mode))
        return ug_describe_socket(thread, descriptor, UG_ORIGIN_FOUND, peer, peer_size);
    char link[32] = "/proc/thread-self/fd/", *end = link + sizeof "/proc/thread-self/fd/" - 1;
    for (uint32_t place = 1000000000; place; place /= 10)
        if ((uint32_t)descriptor >= place || place == 1)
            *end++ = '0' + descriptor / place % 10;
    char *path = (char *)(facts + 1);
    int64_t size = ug_syscall(SYS_readlink, (uint64_t)link, (uint64_t)path, PATH_MAX, 0);
    if (size <= 0 || *path != '/') /* a pipe, an eventfd or the like */
        return ug_remember(thread, descriptor, IGNORED);
    ug_finish(thread, UG_SCOPE_FOUND_FILE, descriptor, 0, facts, sizeof *facts + size);
    return ug_remember(thread, descriptor, REGULAR);
}

void ug_opened(struct ug_thread *thread, int directory, uint64_t path, int64_t result)
{
    if (result < 0) {
        if (result != -EFAULT && result != -EINVAL && result != -EINTR && result != -ENOSYS)
            ug_send_path(thread, UG_SCOPE_OPEN_FAILED, directory, -result, path);
        return;
    }
    struct ug_file_facts *facts = begin_file(thread, result);
    if (!facts)
        return;
    size_t size = sizeof *facts + copy_path((char *)(facts + 1), path);
    ug_finish(thread, UG_SCOPE_OPENED, result, directory, facts, size);
    ug_remember(thread, result, REGULAR);
}

void ug_duplicated(struct ug_thread *thread, int old, int64_t new)
{
    if (new < 0 || new == old)
        return;
    enum use use = known_use(thread, old);
    if (use > IGNORED) {
        ug_remember(thread, new, use);
        ug_send(thread, UG_SCOPE_DUPLICATED, old, new, NULL, 0);
    } else {
        ug_forget(thread, new, new);
    }
}

void ug_connected(struct ug_thread *thread, int descriptor, uint64_t peer, uint32_t peer_size, int error)
{
    if (!error || error == EINPROGRESS || error == EINTR || error == EALREADY || error == EISCONN) {
        /* libc connects datagram sockets only to learn of routes, so those wait for their first use. */
        if (!known_use(thread, descriptor) && type_of(descriptor) == SOCK_STREAM)
            ug_describe_socket(thread, descriptor, UG_ORIGIN_CONNECTED, peer, peer_size);
    } else if (error != EFAULT && error != EINVAL && type_of(descriptor) == SOCK_STREAM) {
        struct ug_address address = {0};
        address.size =
            ug_copy(address.content, (const void *)peer, peer_size <= sizeof address.content ? peer_size : 0);
        ug_send(thread, UG_SCOPE_SOCKET_FAILED, descriptor, error, &address, sizeof address);
    }
}
