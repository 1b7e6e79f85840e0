/* Counts what passes through a descriptor, and copies the bytes that may be HTTP or DNS. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/socket.h>

#include "scope.h"

#define DNS_HEADER_SIZE 12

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
    return may_be_http(start, size) && ug_remember(thread, transfer->descriptor, HTTP);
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

static void failed(struct ug_thread *thread, int descriptor, int error)
{
    if (error == ECONNRESET || error == EPIPE)
        ug_send(thread, UG_SCOPE_READ, descriptor, 0, NULL, 0);
    else if (error == ECONNREFUSED || error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH)
        ug_send(thread, UG_SCOPE_SOCKET_FAILED, descriptor, error, NULL, 0);
}

void ug_transferred(struct ug_thread *thread, const struct transfer *transfer)
{
    int descriptor = transfer->descriptor;
    int64_t count = transfer->result;
    enum use use = known_use(thread, descriptor);
    if (ug_unlikely(!use)) {
        if (count < 0 && count != -EAGAIN)
            return;
        use = ug_describe(thread, descriptor, count < 0 ? 0 : transfer->peer, transfer->peer_size);
    }
    if (use >= STREAM) {
        scratch_of(thread)->socket_calls++;
        scratch_of(thread)->last_socket = descriptor;
    }
    if (count < 0) {
        if (use >= DATAGRAMS)
            failed(thread, descriptor, -count);
        return;
    }
    if (thread->setting & UG_WANTS_CONSOLE && transfer->kind == UG_SCOPE_WROTE &&
        (descriptor == 1 || descriptor == 2))
        send_parts(thread, UG_SCOPE_CONSOLE, transfer);
    if (use >= DATAGRAMS && count && is_wanted(thread, transfer, use) &&
        !(count = send_parts(thread, transfer->kind, transfer)))
        return;
    if (use != IGNORED)
        ug_send(thread, transfer->kind, descriptor, count, NULL, 0);
}

void ug_passed_message(struct ug_thread *thread, uint32_t kind, int descriptor, int64_t result,
                       uint64_t address)
{
    struct msghdr message = {0};
    if (result >= 0)
        ug_copy(&message, (const void *)address, sizeof message);
    ug_transferred(thread, &(struct transfer){kind, descriptor, result, message.msg_iov, message.msg_iovlen,
                                              (uint64_t)message.msg_name, message.msg_namelen});
}

void ug_passed_messages(struct ug_thread *thread, uint32_t kind, int descriptor, int64_t count,
                        const struct mmsghdr *messages)
{
    for (int64_t index = 0; index < count; index++) {
        unsigned size = 0;
        ug_copy(&size, &messages[index].msg_len, sizeof size);
        ug_passed_message(thread, kind, descriptor, size, (uint64_t)&messages[index]);
    }
}

void ug_copied(struct ug_thread *thread, int from, int to, int64_t result)
{
    if (result <= 0)
        return;
    ug_transferred(thread, &(struct transfer){.kind = UG_SCOPE_READ, .descriptor = from, .result = result});
    ug_transferred(thread, &(struct transfer){.kind = UG_SCOPE_WROTE, .descriptor = to, .result = result});
}
