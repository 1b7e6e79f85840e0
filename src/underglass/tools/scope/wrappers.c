/* For got and preload, which cannot see system calls: the functions of libc that make them. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>

#include "scope.h"

#define WORDS uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f

static inline struct ug_thread *enter(uint64_t number)
{
#ifdef UG_PRELOAD
    /* A child of vfork passes for its parent here, and would seem to close the parent's descriptors. */
    bool closes =
        number == SYS_close || number == SYS_close_range || number == SYS_dup2 || number == SYS_dup3;
    struct ug_thread *thread = ug_this_thread();
    if (thread && closes && ug_syscall(SYS_getpid, 0, 0, 0, 0) != thread->pid)
        return NULL;
#endif
    (void)number;
    return ug_enter();
}

static void before(uint64_t number, const uint64_t arguments[6])
{
    struct ug_thread *thread = enter(number);
    if (thread) {
        ug_before_system_call(thread, number, arguments);
        ug_leave(thread);
    }
}

static int64_t after(uint64_t number, const uint64_t arguments[6], int64_t result)
{
    struct ug_thread *thread = enter(number);
    if (thread) {
        int error = result == -1 ? ug_errno() : 0;
        ug_after_system_call(thread, number, arguments, error ? -error : result);
        ug_leave(thread);
    }
    return result;
}

/* The last parameters are the system call's arguments, from those of the function. */
#define AFTER_WITH(type, name, call, ...)                                                                    \
    UG_HOOK(type, name, WORDS)                                                                               \
    {                                                                                                        \
        return after(SYS_##call, (const uint64_t[6]){__VA_ARGS__}, UG_ORIGINAL(a, b, c, d, e, f));           \
    }
#define AFTER(type, name, call) AFTER_WITH(type, name, call, a, b, c, d, e, f)
#define BEFORE(name, call, ...)                                                                              \
    UG_HOOK(int, name, WORDS)                                                                                \
    {                                                                                                        \
        before(SYS_##call, (const uint64_t[6]){__VA_ARGS__});                                                \
        return UG_ORIGINAL(a, b, c, d, e, f);                                                                \
    }

static bool is_listed(const int32_t *numbers, int64_t number)
{
    while (*numbers != -1 && *numbers != number)
        numbers++;
    return *numbers != -1;
}

/* libuv closes in this way. */
UG_HOOK(long, syscall, uint64_t number, WORDS)
{
    const uint64_t arguments[6] = {a, b, c, d, e, f};
    if (is_listed(ug_calls_before, number))
        before(number, arguments);
    long result = UG_ORIGINAL(number, a, b, c, d, e, f);
    return is_listed(ug_calls_after, number) ? after(number, arguments, result) : result;
}

/* A stream closes its descriptor out of sight, and the number's next use would count as the same file.
 * The offset is that of the descriptor in glibc's structure, so the kernel has to confirm it. */
#define CLOSES_STREAM(name, offset)                                                                          \
    UG_HOOK(int, name, const char *stream)                                                                   \
    {                                                                                                        \
        int descriptor = -1;                                                                                 \
        ug_read_bytes(&descriptor, (uint64_t)stream + offset, sizeof descriptor);                            \
        int result = UG_ORIGINAL(stream);                                                                    \
        if (descriptor >= 0 && ug_syscall(SYS_fcntl, descriptor, F_GETFD, 0, 0) == -EBADF)                   \
            before(SYS_close, (const uint64_t[6]){descriptor});                                              \
        return result;                                                                                       \
    }

CLOSES_STREAM(fclose, 112)
CLOSES_STREAM(pclose, 112)
CLOSES_STREAM(closedir, 0)

BEFORE(close, close, a)
BEFORE(close_range, close_range, a, b, c)
BEFORE(closefrom, close_range, a, UINT32_MAX)

AFTER(long, read, read)
AFTER(long, __read_chk, read)
AFTER(long, pread, pread64)
AFTER(long, pread64, pread64)
AFTER(long, __pread_chk, pread64)
AFTER(long, __pread64_chk, pread64)
AFTER(long, readv, readv)
AFTER(long, preadv, preadv)
AFTER(long, preadv64, preadv)
AFTER(long, preadv2, preadv2)
AFTER(long, preadv64v2, preadv2)
AFTER_WITH(long, recv, recvfrom, a, b, c, d)
AFTER_WITH(long, __recv_chk, recvfrom, a, b, c, e)
AFTER(long, recvfrom, recvfrom)
AFTER_WITH(long, __recvfrom_chk, recvfrom, a, b, c, e)
AFTER(long, recvmsg, recvmsg)
AFTER(int, recvmmsg, recvmmsg)

AFTER(long, write, write)
AFTER(long, pwrite, pwrite64)
AFTER(long, pwrite64, pwrite64)
AFTER(long, writev, writev)
AFTER(long, pwritev, pwritev)
AFTER(long, pwritev64, pwritev)
AFTER(long, pwritev2, pwritev2)
AFTER(long, pwritev64v2, pwritev2)
AFTER_WITH(long, send, sendto, a, b, c, d)
AFTER(long, sendto, sendto)
AFTER(long, sendmsg, sendmsg)
AFTER(int, sendmmsg, sendmmsg)

AFTER(long, sendfile, sendfile)
AFTER(long, sendfile64, sendfile)
AFTER(long, splice, splice)
AFTER(long, copy_file_range, copy_file_range)

AFTER(int, open, open)
AFTER(int, open64, open)
AFTER(int, __open_2, open)
AFTER(int, __open64_2, open)
AFTER(int, creat, creat)
AFTER(int, creat64, creat)
AFTER(int, openat, openat)
AFTER(int, openat64, openat)
AFTER(int, __openat_2, openat)
AFTER(int, __openat64_2, openat)

AFTER(int, stat, stat)
AFTER(int, stat64, stat)
AFTER(int, lstat, lstat)
AFTER(int, lstat64, lstat)
AFTER(int, fstatat, newfstatat)
AFTER(int, fstatat64, newfstatat)
AFTER_WITH(int, __xstat, stat, b) /* these serve programs that were linked before glibc 2.33 */
AFTER_WITH(int, __xstat64, stat, b)
AFTER_WITH(int, __lxstat, lstat, b)
AFTER_WITH(int, __lxstat64, lstat, b)
AFTER_WITH(int, __fxstatat, newfstatat, b, c)
AFTER_WITH(int, __fxstatat64, newfstatat, b, c)
AFTER(int, statx, statx)
AFTER(int, eaccess, access)
AFTER(int, euidaccess, access)
AFTER(int, access, access)
AFTER(int, faccessat, faccessat)

AFTER(int, unlink, unlink)
AFTER(int, unlinkat, unlinkat)
AFTER(int, rmdir, rmdir)
AFTER(int, remove, unlink)

AFTER(int, dup, dup)
AFTER(int, dup2, dup2)
AFTER(int, dup3, dup3)
AFTER(int, fcntl, fcntl)
AFTER(int, fcntl64, fcntl)

AFTER(int, socket, socket)
AFTER(int, accept, accept)
AFTER(int, accept4, accept4)
AFTER(int, connect, connect)
AFTER(int, getsockopt, getsockopt)

AFTER(int, setuid, setuid)
AFTER(int, setgid, setgid)
AFTER(int, seteuid, setuid)
AFTER(int, setegid, setgid)
AFTER(int, setreuid, setreuid)
AFTER(int, setregid, setregid)
AFTER(int, setresuid, setresuid)
AFTER(int, setresgid, setresgid)
