/* Turns system calls into messages. Under got and preload, wrappers.c presents libc's functions as those.
 *
 * The controller is told what a descriptor is before its first use in each process, so it needs to know
 * nothing of forks, of execs, or of what came before an attach. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "scope.h"

#define TABLE_SIZE (1 << 20)
#define CLOSE_RANGE_ONLY_MARKS 4 /* CLOSE_RANGE_CLOEXEC */
#define DNS_HEADER_SIZE 12

enum use { UNKNOWN, IGNORED, REGULAR, DATAGRAMS, STREAM, HTTP };

/* Each is pid << 8 | use, so that what a child has inherited, or shares after vfork, is unknown to it. */
static uint32_t table[TABLE_SIZE], table_end;

static inline enum use known_use(struct ug_thread *thread, uint32_t descriptor)
{
    uint32_t entry = descriptor < TABLE_SIZE ? table[descriptor] : 0;
    return entry >> 8 == thread->pid ? entry & 0xff : UNKNOWN;
}

static enum use remember(struct ug_thread *thread, uint32_t descriptor, enum use use)
{
    if (descriptor >= TABLE_SIZE) /* it is described at each use */
        return use;
    table[descriptor] = thread->pid << 8 | use;
    for (uint32_t end; (end = table_end) <= descriptor;)
        __sync_bool_compare_and_swap(&table_end, end, descriptor + 1);
    return use;
}

static void forget(struct ug_thread *thread, uint32_t first, uint32_t last)
{
    for (uint32_t each = first; each <= last && each < table_end; each++)
        if (known_use(thread, each))
            table[each] = 0;
    ug_send(thread, first == last ? UG_SCOPE_CLOSED : UG_SCOPE_CLOSED_RANGE, first, last, NULL, 0);
}

static size_t copy_path(char *to, uint64_t path)
{
    size_t size = ug_copy_string(to, (const char *)path, PATH_MAX);
    return size - (size && !to[size - 1]);
}

static void send_path(struct ug_thread *thread, uint32_t kind, int directory, int error, uint64_t path)
{
    char *room = path ? ug_begin(thread, PATH_MAX) : NULL;
    if (room)
        ug_finish(thread, kind, directory, error, room, copy_path(room, path));
}

/* Descriptions */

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
static enum use describe_socket(struct ug_thread *thread, int descriptor, int origin, uint64_t peer,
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
    return remember(thread, descriptor, type == SOCK_STREAM ? STREAM : DATAGRAMS);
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

static __attribute__((noinline)) enum use describe(struct ug_thread *thread, int descriptor, uint64_t peer,
                                                   uint32_t peer_size)
{
    struct ug_file_facts *facts = begin_file(thread, descriptor);
    if (!facts)
        return IGNORED;
    if (S_ISSOCK(facts->mode))
        return describe_socket(thread, descriptor, UG_ORIGIN_FOUND, peer, peer_size);
    char link[32] = "/proc/thread-self/fd/", *end = link + sizeof "/proc/thread-self/fd/" - 1;
    for (uint32_t place = 1000000000; place; place /= 10)
        if ((uint32_t)descriptor >= place || place == 1)
            *end++ = '0' + descriptor / place % 10;
    char *path = (char *)(facts + 1);
    int64_t size = ug_syscall(SYS_readlink, (uint64_t)link, (uint64_t)path, PATH_MAX, 0);
    if (size <= 0 || *path != '/') /* a pipe, an eventfd or the like */
        return remember(thread, descriptor, IGNORED);
    ug_finish(thread, UG_SCOPE_FOUND_FILE, descriptor, 0, facts, sizeof *facts + size);
    return remember(thread, descriptor, REGULAR);
}

static void opened(struct ug_thread *thread, int directory, uint64_t path, int64_t result)
{
    if (result < 0) {
        if (result != -EFAULT && result != -EINVAL && result != -EINTR && result != -ENOSYS)
            send_path(thread, UG_SCOPE_OPEN_FAILED, directory, -result, path);
        return;
    }
    struct ug_file_facts *facts = begin_file(thread, result);
    if (!facts)
        return;
    size_t size = sizeof *facts + copy_path((char *)(facts + 1), path);
    ug_finish(thread, UG_SCOPE_OPENED, result, directory, facts, size);
    remember(thread, result, REGULAR);
}

static void duplicated(struct ug_thread *thread, int old, int64_t new)
{
    if (new < 0 || new == old)
        return;
    enum use use = known_use(thread, old);
    if (use > IGNORED) {
        remember(thread, new, use);
        ug_send(thread, UG_SCOPE_DUPLICATED, old, new, NULL, 0);
    } else {
        forget(thread, new, new);
    }
}

/* Transfers */

struct transfer {
    uint32_t kind;
    int descriptor;
    int64_t result;
    const struct iovec *parts; /* none where the bytes never pass through the program */
    size_t part_count;
    uint64_t peer;
    uint32_t peer_size;
};

/* Capitals, up to a space or a slash: a method, or the HTTP of a status line. */
static bool may_be_http(const char *start, size_t size)
{
    size_t count = 0;
    while (count < size && start[count] >= 'A' && start[count] <= 'Z')
        count++;
    return count == size || (count >= 3 && (start[count] == ' ' || start[count] == '/'));
}

/* One question, and the opcode of a query (RFC 1035, 4.1.1). */
static bool may_be_dns(const char *start, size_t size)
{
    return size >= DNS_HEADER_SIZE && !(start[2] & 0x78) && !start[4] && start[5] == 1;
}

static bool is_wanted(struct ug_thread *thread, const struct transfer *transfer, enum use use)
{
    if (use == HTTP)
        return true;
    char start[DNS_HEADER_SIZE];
    struct iovec first = {0};
    for (size_t index = 0; index < transfer->part_count && !first.iov_len; index++)
        ug_copy(&first, &transfer->parts[index], sizeof first);
    size_t size = first.iov_len < (size_t)transfer->result ? first.iov_len : (size_t)transfer->result;
    if (!(size = ug_copy(start, first.iov_base, size < sizeof start ? size : sizeof start)))
        return false;
    if (use == DATAGRAMS)
        return !scratch_of(thread)->is_resolving && may_be_dns(start, size);
    return may_be_http(start, size) && remember(thread, transfer->descriptor, HTTP);
}

/* Small parts share a message. Gives how many of the bytes were not at hand. */
static size_t send_parts(struct ug_thread *thread, uint32_t kind, const struct transfer *transfer)
{
    size_t left = transfer->result, index = 0;
    struct iovec part = {0};
    while (left) {
        size_t room = left < UG_MOST_DATA ? left : UG_MOST_DATA, size = 0;
        char *data = ug_begin(thread, room);
        while (data && size < room && (part.iov_len || index < transfer->part_count)) {
            if (!part.iov_len)
                ug_copy(&part, &transfer->parts[index++], sizeof part);
            size_t wanted = part.iov_len < room - size ? part.iov_len : room - size;
            ug_copy(data + size, part.iov_base, wanted);
            size += wanted;
            part = (struct iovec){(char *)part.iov_base + wanted, part.iov_len - wanted};
        }
        if (!size)
            break;
        ug_finish(thread, kind, transfer->descriptor, size, data, size);
        left -= size;
    }
    return left;
}

static void transferred(struct ug_thread *thread, struct transfer transfer)
{
    int descriptor = transfer.descriptor;
    enum use use = known_use(thread, descriptor);
    if (ug_unlikely(!use)) {
        if (transfer.result < 0 && transfer.result != -EAGAIN)
            return;
        use = describe(thread, descriptor, transfer.result < 0 ? 0 : transfer.peer, transfer.peer_size);
    }
    if (use >= STREAM) {
        scratch_of(thread)->socket_calls++;
        scratch_of(thread)->last_socket = descriptor;
        if (transfer.result == -ECONNRESET || transfer.result == -EPIPE)
            ug_send(thread, UG_SCOPE_READ, descriptor, 0, NULL, 0);
    }
    if (transfer.result < 0)
        return;
    if (thread->setting & UG_WANTS_CONSOLE && transfer.kind == UG_SCOPE_WROTE &&
        (descriptor == 1 || descriptor == 2))
        send_parts(thread, UG_SCOPE_CONSOLE, &transfer);
    if (use >= DATAGRAMS && transfer.result && is_wanted(thread, &transfer, use) &&
        !(transfer.result = send_parts(thread, transfer.kind, &transfer)))
        return;
    if (use != IGNORED)
        ug_send(thread, transfer.kind, descriptor, transfer.result, NULL, 0);
}

static void passed_message(struct ug_thread *thread, uint32_t kind, int descriptor, int64_t result,
                           uint64_t address)
{
    struct msghdr message = {0};
    if (result >= 0)
        ug_copy(&message, (const void *)address, sizeof message);
    transferred(thread, (struct transfer){kind, descriptor, result, message.msg_iov, message.msg_iovlen,
                                          (uint64_t)message.msg_name, message.msg_namelen});
}

static void passed_messages(struct ug_thread *thread, uint32_t kind, int descriptor, int64_t count,
                            const struct mmsghdr *messages)
{
    for (int64_t index = 0; index < count; index++) {
        unsigned size = 0;
        ug_copy(&size, &messages[index].msg_len, sizeof size);
        passed_message(thread, kind, descriptor, size, (uint64_t)&messages[index]);
    }
}

static void copied(struct ug_thread *thread, int from, int to, int64_t result)
{
    if (result <= 0)
        return;
    transferred(thread, (struct transfer){.kind = UG_SCOPE_READ, .descriptor = from, .result = result});
    transferred(thread, (struct transfer){.kind = UG_SCOPE_WROTE, .descriptor = to, .result = result});
}

const int32_t ug_calls_before[] = {SYS_close, SYS_close_range, -1};
const int32_t ug_calls_after[] = {SYS_read,
                                  SYS_pread64,
                                  SYS_readv,
                                  SYS_preadv,
                                  SYS_preadv2,
                                  SYS_recvfrom,
                                  SYS_recvmsg,
                                  SYS_recvmmsg,
                                  SYS_write,
                                  SYS_pwrite64,
                                  SYS_writev,
                                  SYS_pwritev,
                                  SYS_pwritev2,
                                  SYS_sendto,
                                  SYS_sendmsg,
                                  SYS_sendmmsg,
                                  SYS_sendfile,
                                  SYS_splice,
                                  SYS_copy_file_range,
                                  SYS_open,
                                  SYS_creat,
                                  SYS_openat,
                                  SYS_openat2,
                                  SYS_stat,
                                  SYS_lstat,
                                  SYS_newfstatat,
                                  SYS_statx,
                                  SYS_access,
                                  SYS_faccessat,
                                  SYS_faccessat2,
                                  SYS_unlink,
                                  SYS_unlinkat,
                                  SYS_rmdir,
                                  SYS_dup,
                                  SYS_dup2,
                                  SYS_dup3,
                                  SYS_fcntl,
                                  SYS_socket,
                                  SYS_accept,
                                  SYS_accept4,
                                  SYS_connect,
                                  SYS_setuid,
                                  SYS_setgid,
                                  SYS_setreuid,
                                  SYS_setregid,
                                  SYS_setresuid,
                                  SYS_setresgid,
                                  -1};

/* A close is told beforehand: afterwards, another thread may already have been given the number. */
void ug_before_system_call(struct ug_thread *thread, uint64_t number, const uint64_t arguments[6])
{
    if (number == SYS_close)
        forget(thread, arguments[0], arguments[0]);
    else if (number == SYS_close_range && !(arguments[2] & CLOSE_RANGE_ONLY_MARKS))
        forget(thread, arguments[0], arguments[1]);
}

void ug_after_system_call(struct ug_thread *thread, uint64_t number, const uint64_t arguments[6],
                          int64_t result)
{
    const uint64_t a = arguments[0], b = arguments[1], c = arguments[2], d = arguments[3];
    const struct iovec whole = {(void *)b, c};
    struct transfer transfer = {UG_SCOPE_WROTE, a, result, &whole, 1, 0, 0};
    switch (number) {
    case SYS_recvfrom:
        if (d & (MSG_PEEK | MSG_ERRQUEUE))
            break;
        transfer.part_count = !(d & MSG_TRUNC); /* with it, TCP throws the bytes away */
        if (result >= 0 && (transfer.peer = arguments[4]))
            ug_copy(&transfer.peer_size, (const void *)arguments[5], sizeof transfer.peer_size);
        __attribute__((fallthrough));
    case SYS_read:
    case SYS_pread64:
        transfer.kind = UG_SCOPE_READ;
        transferred(thread, transfer);
        break;
    case SYS_sendto:
        transfer.peer = arguments[4];
        transfer.peer_size = arguments[5];
        __attribute__((fallthrough));
    case SYS_write:
    case SYS_pwrite64:
        transferred(thread, transfer);
        break;
    case SYS_readv:
    case SYS_preadv:
    case SYS_preadv2:
        transfer.kind = UG_SCOPE_READ;
        __attribute__((fallthrough));
    case SYS_writev:
    case SYS_pwritev:
    case SYS_pwritev2:
        transfer.parts = (const struct iovec *)b;
        transfer.part_count = c;
        transferred(thread, transfer);
        break;
    case SYS_recvmsg:
        if (!(c & (MSG_PEEK | MSG_ERRQUEUE)))
            passed_message(thread, UG_SCOPE_READ, a, result, b);
        break;
    case SYS_sendmsg:
        passed_message(thread, UG_SCOPE_WROTE, a, result, b);
        break;
    case SYS_recvmmsg:
        if (!(d & (MSG_PEEK | MSG_ERRQUEUE)))
            passed_messages(thread, UG_SCOPE_READ, a, result, (const struct mmsghdr *)b);
        break;
    case SYS_sendmmsg:
        passed_messages(thread, UG_SCOPE_WROTE, a, result, (const struct mmsghdr *)b);
        break;
    case SYS_sendfile:
        copied(thread, b, a, result);
        break;
    case SYS_splice:
    case SYS_copy_file_range:
        copied(thread, a, c, result);
        break;
    case SYS_open:
    case SYS_creat:
        opened(thread, AT_FDCWD, a, result);
        break;
    case SYS_openat:
    case SYS_openat2:
        opened(thread, a, b, result);
        break;
    case SYS_stat:
    case SYS_lstat:
    case SYS_access:
        if (result == -ENOENT)
            send_path(thread, UG_SCOPE_STAT_FAILED, AT_FDCWD, ENOENT, a);
        break;
    case SYS_newfstatat:
    case SYS_statx:
    case SYS_faccessat:
    case SYS_faccessat2:
        if (result == -ENOENT)
            send_path(thread, UG_SCOPE_STAT_FAILED, a, ENOENT, b);
        break;
    case SYS_unlink:
    case SYS_rmdir:
        if (!result)
            send_path(thread, UG_SCOPE_DELETED, AT_FDCWD, 0, a);
        break;
    case SYS_unlinkat:
        if (!result)
            send_path(thread, UG_SCOPE_DELETED, a, 0, b);
        break;
    case SYS_fcntl:
        if ((int)b != F_DUPFD && (int)b != F_DUPFD_CLOEXEC)
            break;
        __attribute__((fallthrough));
    case SYS_dup:
    case SYS_dup2:
    case SYS_dup3:
        duplicated(thread, a, result);
        break;
    case SYS_socket: /* the number's last close may have been out of sight */
        if (result >= 0 && known_use(thread, result))
            forget(thread, result, result);
        break;
    case SYS_accept:
    case SYS_accept4:
        if (result >= 0)
            describe_socket(thread, result, UG_ORIGIN_ACCEPTED, 0, 0);
        break;
    case SYS_connect:
        if (result && result != -EINPROGRESS && result != -EINTR && result != -EALREADY && result != -EISCONN)
            ug_send(thread, UG_SCOPE_CONNECT_FAILED, (int)a, -result, NULL, 0);
        /* libc connects datagram sockets only to learn of routes, so those wait for their first use. */
        else if (!known_use(thread, a) && type_of(a) == SOCK_STREAM)
            describe_socket(thread, a, UG_ORIGIN_CONNECTED, b, c);
        break;
    case SYS_setuid:
    case SYS_setgid:
    case SYS_setreuid:
    case SYS_setregid:
    case SYS_setresuid:
    case SYS_setresgid:
        ug_send(thread, UG_SCOPE_IDS, ug_syscall(SYS_geteuid, 0, 0, 0, 0),
                ug_syscall(SYS_getegid, 0, 0, 0, 0), NULL, 0);
        break;
    }
}
