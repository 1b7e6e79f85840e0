/* Gives each thread of a preloaded library its ring, with no ptrace. Any thread; signal-safe. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "preload.h"

#define PREFIX "UNDERGLASS_POOL="
#define TOKEN_DIGITS 16 /* in hexadecimal, and then comes the path */

extern char **environ;

static struct ug_pool *pool;
static char variable[128];
static enum { UNTRIED, OPENING, TRIED } state;
static uint32_t *own_pid; /* 0 in a child of fork, where the kernel wipes its page */

static UG_THREAD_LOCAL struct ug_thread *own_thread;
static UG_THREAD_LOCAL uint32_t claimed_in;
static UG_THREAD_LOCAL volatile bool is_claiming;

int32_t ug_libc_errno(void)
{
    return errno;
}

const char *ug_variable(char *const *environment, const char *prefix)
{
    for (; environment && *environment; environment++) {
        size_t index = 0;
        while (prefix[index] && prefix[index] == (*environment)[index])
            index++;
        if (!prefix[index])
            return *environment;
    }
    return NULL;
}

static bool is_served(void)
{
    return pool && __atomic_load_n(&pool->controller, __ATOMIC_RELAXED);
}

const char *ug_pool_variable(void)
{
    return is_served() ? variable : NULL;
}

/* Leaves the program no descriptor. */
static void open_pool(void)
{
    const char *entry = ug_variable(environ, PREFIX), *digits = variable + sizeof PREFIX - 1;
    if (!entry || ug_copy_string(variable, entry, sizeof variable - 1) < sizeof PREFIX + TOKEN_DIGITS)
        return;
    uint64_t token = 0, found = 0;
    for (int index = 0; index < TOKEN_DIGITS; index++)
        token = token << 4 | (digits[index] - (digits[index] > '9' ? 'a' - 10 : '0'));
    int64_t file = ug_syscall(SYS_open, (uint64_t)digits + TOKEN_DIGITS,
                              O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0, 0);
    if (file < 0)
        return;
    if (ug_syscall(SYS_pread64, file, (uint64_t)&found, sizeof found, 0) == sizeof found && found == token) {
        const int rights = PROT_READ | PROT_WRITE;
        int64_t page = ug_syscall6(SYS_mmap, 0, UG_PAGE_SIZE, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        int64_t shared = ug_syscall6(SYS_mmap, 0, UG_POOL_SIZE, rights, MAP_SHARED, file, 0);
        if (page > 0 && shared > 0 && !ug_syscall(SYS_madvise, page, UG_PAGE_SIZE, MADV_WIPEONFORK, 0)) {
            ug_syscall(SYS_madvise, shared, UG_POOL_SIZE, MADV_DONTDUMP, 0);
            own_pid = (uint32_t *)page;
            pool = (struct ug_pool *)shared;
        }
    }
    ug_syscall(SYS_close, file, 0, 0, 0);
}

/* The controller frees a slot, and zeroes it, once its thread has ended. */
static struct ug_thread *claim(uint32_t pid, uint32_t tid)
{
    for (uint32_t index = 0; index < UG_POOL_SLOTS; index++) {
        struct ug_thread *thread = (void *)((char *)pool + UG_PAGE_SIZE + (size_t)index * UG_POOL_SLOT_SIZE);
        if (thread->tid || !__sync_bool_compare_and_swap(&thread->tid, 0, tid))
            continue;
        thread->ring_size = UG_RING_SIZE;
        thread->setting = pool->setting;
        __atomic_store_n(&thread->pid, pid, __ATOMIC_RELEASE);
        for (uint32_t used; (used = __atomic_load_n(&pool->slots_used, __ATOMIC_RELAXED)) <= index;)
            __sync_bool_compare_and_swap(&pool->slots_used, used, index + 1);
        return thread;
    }
    __atomic_fetch_add(&pool->unserved, 1, __ATOMIC_RELAXED);
    return NULL;
}

void ug_expect(int pid)
{
    if (is_served())
        claim(pid, pid);
}

static void announce(struct ug_thread *thread)
{
    void *line = ug_begin(thread, UG_MOST_DATA);
    if (!line)
        return;
    int64_t file = ug_syscall(SYS_open, (uint64_t)"/proc/self/cmdline", O_RDONLY | O_CLOEXEC, 0, 0);
    int64_t size = ug_syscall(SYS_read, file, (uint64_t)line, UG_MOST_DATA, 0);
    ug_syscall(SYS_close, file, 0, 0, 0);
    uint64_t ids = (uint64_t)ug_syscall(SYS_geteuid, 0, 0, 0, 0) << 32 | ug_syscall(SYS_getegid, 0, 0, 0, 0);
    ug_finish(thread, UG_MESSAGE_STARTED, ug_syscall(SYS_getppid, 0, 0, 0, 0), ids, line,
              size < 0 ? 0 : size);
}

static __attribute__((noinline)) struct ug_thread *first_use(void)
{
    if (is_claiming || (state == UNTRIED && !environ))
        return NULL;
    is_claiming = true;
    if (__sync_bool_compare_and_swap(&state, UNTRIED, OPENING)) {
        open_pool();
        __atomic_store_n(&state, TRIED, __ATOMIC_RELEASE);
    }
    struct ug_thread *thread = NULL;
    if (__atomic_load_n(&state, __ATOMIC_ACQUIRE) == TRIED && is_served()) {
        uint32_t pid = ug_syscall(SYS_getpid, 0, 0, 0, 0);
        /* A child of vfork has its parent's variables, which it must leave as they are. */
        if ((!*own_pid || *own_pid == pid) && (thread = claim(pid, ug_syscall(SYS_gettid, 0, 0, 0, 0)))) {
            if (__sync_bool_compare_and_swap(own_pid, 0, pid))
                announce(thread);
            own_thread = thread;
            claimed_in = pid;
        }
    }
    is_claiming = false;
    return thread;
}

struct ug_thread *ug_preloaded_thread(void)
{
    if (ug_likely(own_thread && claimed_in == *own_pid))
        return is_served() ? own_thread : NULL;
    return first_use();
}

/* A controller that was killed has no descriptors, even before it is reaped. A chroot hides them too. */
static bool is_abandoned(void)
{
    const char *path = variable + sizeof PREFIX - 1 + TOKEN_DIGITS;
    return ug_syscall(SYS_kill, pool->controller, 0, 0, 0) == -ESRCH ||
           (ug_syscall(SYS_access, (uint64_t)path, 0, 0, 0) == -ENOENT &&
            !ug_syscall(SYS_access, (uint64_t)"/proc/self", 0, 0, 0));
}

/* In place of the runtime's, which asks through ptrace. */
bool ug_wait_for_room(struct ug_thread *thread, uint64_t size)
{
    const int64_t patience[2] = {0, 100 * 1000 * 1000};
    for (;;) {
        if (ug_has_room(thread, size))
            return true;
        if (!is_served())
            return false;
        if (!__atomic_exchange_n(&thread->waiting, 1, __ATOMIC_SEQ_CST))
            continue; /* the tail may have moved before the reader could see the flag */
        __atomic_store_n(&pool->bell, 1, __ATOMIC_SEQ_CST);
        ug_syscall(SYS_futex, (uint64_t)&pool->bell, FUTEX_WAKE, 1, 0);
        if (ug_syscall(SYS_futex, (uint64_t)&thread->waiting, FUTEX_WAIT, 1, (uint64_t)patience) ==
                -ETIMEDOUT &&
            is_abandoned())
            pool->controller = 0;
    }
}

static int count_changes(struct dl_phdr_info *module, size_t size, void *count)
{
    (void)size;
    *(uint64_t *)count = module->dlpi_adds + module->dlpi_subs + 1;
    return 1;
}

/* NULL unless a library has been loaded or unloaded since the last time. */
const void *ug_newer_stack_tables(struct ug_thread *thread)
{
    static uint64_t known;
    uint64_t changes = 0;
    dl_iterate_phdr(count_changes, &changes);
    if (changes == __atomic_load_n(&known, __ATOMIC_RELAXED))
        return NULL;
    thread->answer = 0;
    ug_send(thread, UG_MESSAGE_MODULES, (int64_t)pool, (char *)thread - (char *)pool, NULL, 0);
    ug_catch_up(thread);
    __atomic_store_n(&known, changes, __ATOMIC_RELAXED);
    return (const void *)thread->answer;
}

/* A daemon's parent may end before the child has run at all. */
static void before_fork(void)
{
    __atomic_fetch_add(&pool->births, 1, __ATOMIC_SEQ_CST);
}

static void in_child(void)
{
    ug_preloaded_thread();
    __atomic_fetch_sub(&pool->births, 1, __ATOMIC_SEQ_CST);
}

static __attribute__((constructor)) void start(void)
{
    if (ug_preloaded_thread())
        pthread_atfork(before_fork, NULL, in_child);
}
