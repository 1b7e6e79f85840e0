/* Turns system calls into messages. Under got and preload, wrappers.c presents libc's functions as those. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "scope.h"

#define CLOSE_RANGE_ONLY_MARKS 4 /* CLOSE_RANGE_CLOEXEC */

const int32_t ug_calls_before[] = {SYS_close, SYS_close_range, -1};
// clang-format off
const int32_t ug_calls_after[] = {
    SYS_read, SYS_pread64, SYS_readv, SYS_preadv, SYS_preadv2, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg,
    SYS_write, SYS_pwrite64, SYS_writev, SYS_pwritev, SYS_pwritev2, SYS_sendto, SYS_sendmsg, SYS_sendmmsg,
    SYS_sendfile, SYS_splice, SYS_copy_file_range,
    SYS_open, SYS_creat, SYS_openat, SYS_openat2, SYS_unlink, SYS_unlinkat, SYS_rmdir,
    SYS_stat, SYS_lstat, SYS_newfstatat, SYS_statx, SYS_access, SYS_faccessat, SYS_faccessat2,
    SYS_dup, SYS_dup2, SYS_dup3, SYS_fcntl, SYS_socket, SYS_accept, SYS_accept4, SYS_connect, SYS_getsockopt,
    SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid,
    -1,
};
// clang-format on

/* A close is told beforehand: afterwards, another thread may already have been given the number. */
void ug_before_system_call(struct ug_thread *thread, uint64_t number, const uint64_t arguments[6])
{
    if (number == SYS_close)
        ug_forget(thread, arguments[0], arguments[0]);
    else if (number == SYS_close_range && !(arguments[2] & CLOSE_RANGE_ONLY_MARKS))
        ug_forget(thread, arguments[0], arguments[1]);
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
        ug_transferred(thread, &transfer);
        break;
    case SYS_sendto:
        transfer.peer = arguments[4];
        transfer.peer_size = arguments[5];
        __attribute__((fallthrough));
    case SYS_write:
    case SYS_pwrite64:
        ug_transferred(thread, &transfer);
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
        ug_transferred(thread, &transfer);
        break;
    case SYS_recvmsg:
        if (!(c & (MSG_PEEK | MSG_ERRQUEUE)))
            ug_passed_message(thread, UG_SCOPE_READ, a, result, b);
        break;
    case SYS_sendmsg:
        ug_passed_message(thread, UG_SCOPE_WROTE, a, result, b);
        break;
    case SYS_recvmmsg:
        if (!(d & (MSG_PEEK | MSG_ERRQUEUE)))
            ug_passed_messages(thread, UG_SCOPE_READ, a, result, (const struct mmsghdr *)b);
        break;
    case SYS_sendmmsg:
        ug_passed_messages(thread, UG_SCOPE_WROTE, a, result, (const struct mmsghdr *)b);
        break;
    case SYS_sendfile:
        ug_copied(thread, b, a, result);
        break;
    case SYS_splice:
    case SYS_copy_file_range:
        ug_copied(thread, a, c, result);
        break;
    case SYS_open:
    case SYS_creat:
        ug_opened(thread, AT_FDCWD, a, result);
        break;
    case SYS_openat:
    case SYS_openat2:
        ug_opened(thread, a, b, result);
        break;
    case SYS_stat:
    case SYS_lstat:
    case SYS_access:
        if (result == -ENOENT)
            ug_send_path(thread, UG_SCOPE_STAT_FAILED, AT_FDCWD, ENOENT, a);
        break;
    case SYS_newfstatat:
    case SYS_statx:
    case SYS_faccessat:
    case SYS_faccessat2:
        if (result == -ENOENT)
            ug_send_path(thread, UG_SCOPE_STAT_FAILED, a, ENOENT, b);
        break;
    case SYS_unlink:
    case SYS_rmdir:
        if (!result)
            ug_send_path(thread, UG_SCOPE_DELETED, AT_FDCWD, 0, a);
        break;
    case SYS_unlinkat:
        if (!result)
            ug_send_path(thread, UG_SCOPE_DELETED, a, 0, b);
        break;
    case SYS_fcntl:
        if ((int)b != F_DUPFD && (int)b != F_DUPFD_CLOEXEC)
            break;
        __attribute__((fallthrough));
    case SYS_dup:
    case SYS_dup2:
    case SYS_dup3:
        ug_duplicated(thread, a, result);
        break;
    case SYS_socket: /* the number's last close may have been out of sight */
        if (result >= 0 && known_use(thread, result))
            ug_forget(thread, result, result);
        break;
    case SYS_accept:
    case SYS_accept4:
        if (result >= 0)
            ug_describe_socket(thread, result, UG_ORIGIN_ACCEPTED, 0, 0);
        break;
    case SYS_connect:
        ug_connected(thread, a, b, c, -result);
        break;
    case SYS_getsockopt: /* how a program learns the outcome of a connect that did not wait */
        if (!result && (int)b == SOL_SOCKET && (int)c == SO_ERROR) {
            int error = 0, size = 0;
            ug_copy(&size, (const void *)arguments[4], sizeof size);
            if (size == sizeof error && ug_copy(&error, (const void *)d, sizeof error) && error)
                ug_send(thread, UG_SCOPE_SOCKET_FAILED, (int)a, error, NULL, 0);
        }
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
