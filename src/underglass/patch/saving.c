/* Moves a rewritten program's state to a file as the program starts, by mapping the file in its place.
 *
 * The file is then always up to date, however the program ends. Only the code of this image is copied into
 * the program, so it may have no variables. */
#include <asm/stat.h>
#include <asm/unistd.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/mman.h>
#include <linux/resource.h>
#include <linux/stat.h>

#include "runtime.h"
#include "saving_layouts.h"

#define MOST_TRIES 10000

__attribute__((visibility("hidden"))) void ug_save_hook(void);

static char *put_text(char *to, const char *text)
{
    while ((*to = *text++))
        to++;
    return to;
}

static char *put_number(char *to, uint32_t number)
{
    if (number >= 10)
        to = put_number(to, number / 10);
    *to++ = '0' + number % 10;
    *to = 0;
    return to;
}

static void put_path(char *to, const struct ug_saving *saving, uint32_t attempt)
{
    to = put_text(to, saving->before);
    if (saving->numbered) {
        to = put_number(to, ug_syscall(__NR_getpid, 0, 0, 0, 0));
        if (attempt > 1)
            to = put_number(put_text(to, "-"), attempt);
    }
    put_text(to, saving->after);
}

/* Only an empty file, or one of saved state, may be replaced. */
static bool is_replaceable(const char *path, const struct ug_saved_header *ours)
{
    struct stat status = {0};
    int64_t result =
        ug_syscall(__NR_newfstatat, AT_FDCWD, (uint64_t)path, (uint64_t)&status, AT_SYMLINK_NOFOLLOW);
    if (result < 0 || !S_ISREG(status.st_mode))
        return result == -ENOENT;
    int64_t file = ug_syscall(__NR_openat, AT_FDCWD, (uint64_t)path, O_RDONLY | O_CLOEXEC, 0);
    if (file < 0)
        return file == -ENOENT;
    char magic[sizeof ours->magic] = {0};
    int64_t count = ug_syscall(__NR_read, file, (uint64_t)magic, sizeof magic, 0);
    ug_syscall(__NR_close, file, 0, 0, 0);
    for (size_t index = 0; count && index < sizeof magic; index++)
        if (magic[index] != ours->magic[index])
            return false;
    return true;
}

/* Always a new file, since an earlier run may still have the old one mapped. */
static int64_t create(char *path, const struct ug_saving *saving, const struct ug_saved_header *state)
{
    int64_t file = -EEXIST;
    for (uint32_t attempt = 1; file == -EEXIST && attempt <= MOST_TRIES; attempt++) {
        put_path(path, saving, attempt);
        file = ug_syscall(__NR_openat, AT_FDCWD, (uint64_t)path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file == -EEXIST && !saving->numbered) {
            if (!is_replaceable(path, state))
                break;
            int64_t removed = ug_syscall(__NR_unlinkat, AT_FDCWD, (uint64_t)path, 0, 0);
            if (removed < 0 && removed != -ENOENT)
                return removed;
        }
    }
    return file;
}

/* Every byte is written, so that a full disk shows now and not as a SIGBUS. */
static bool fill_and_map(int64_t file, uint64_t state, uint64_t size)
{
    for (uint64_t done = 0; done < size;) {
        int64_t count = ug_syscall(__NR_write, file, state + done, size - done, 0);
        if (count <= 0 && count != -EINTR)
            return false;
        done += count > 0 ? count : 0;
    }
    /* MAP_FIXED would unmap the state even where it then failed. */
    int64_t copy = ug_syscall6(__NR_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    return copy > 0 &&
           ug_syscall6(__NR_mremap, copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, state, 0) > 0;
}

/* Gives the reason for a failure, or NULL. */
static const char *save(char *path, const struct ug_saving *saving)
{
    const struct ug_saved_header *state = (const void *)((uintptr_t)saving + saving->distance);
    put_path(path, saving, 1);
    if (ug_syscall(__NR_getuid, 0, 0, 0, 0) != ug_syscall(__NR_geteuid, 0, 0, 0, 0) ||
        ug_syscall(__NR_getgid, 0, 0, 0, 0) != ug_syscall(__NR_getegid, 0, 0, 0, 0))
        return "the program runs with another user's rights; run it as its owner";
    struct rlimit limit = {0};
    if (!ug_syscall(__NR_getrlimit, RLIMIT_FSIZE, (uint64_t)&limit, 0, 0) && limit.rlim_cur < saving->size)
        return "it would be too large; raise ulimit -f";
    int64_t file = create(path, saving, state);
    if (file < 0)
        return file == -EEXIST ? "something else has that name; move it away"
                               : "it cannot be created; check that its folder exists and is writable";
    bool is_mapped = fill_and_map(file, (uint64_t)state, saving->size);
    ug_syscall(__NR_close, file, 0, 0, 0);
    if (is_mapped)
        return NULL;
    ug_syscall(__NR_unlinkat, AT_FDCWD, (uint64_t)path, 0, 0);
    return "it cannot be written and mapped; use a local disk that has room";
}

/* The hook's word is the distance from the hook to a struct ug_saving. Runs before main, or under the lock
 * of the dynamic linker. */
void ug_save(struct ug_frame *frame)
{
    struct ug_saving *saving = (struct ug_saving *)((uintptr_t)ug_save_hook + frame->word);
    if (__atomic_exchange_n(&saving->done, 1, __ATOMIC_RELAXED))
        return;
    char message[2 * UG_LONGEST_PATH + 256];
    char *end = put_text(message, "underglass: no state is saved in ");
    const char *reason = save(end, saving);
    if (reason) {
        while (*end)
            end++;
        end = put_text(put_text(put_text(end, ": "), reason), "\n");
        ug_syscall(__NR_write, 2, (uint64_t)message, end - message, 0);
    }
}
