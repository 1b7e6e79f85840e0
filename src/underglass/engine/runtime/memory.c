/* The runtime's own memory, and the system calls that change the program's. */
#include <linux/mman.h>
#include <linux/shm.h>

#include "internal.h"

static uint64_t program_break;

/* The kernel merges neighbouring mappings, so the controller cannot tell ours from its list. */
struct ug_own_range ug_own_ranges[UG_MOST_OWN_RANGES];
uint64_t ug_own_range_count;
static bool is_zone[UG_MOST_OWN_RANGES]; /* from ug_allocate_at; a tool may give parts to the program */

void *memcpy(void *to, const void *from, size_t size)
{
    void *next = to;
    __asm__ volatile("rep movsb" : "+D"(next), "+S"(from), "+c"(size) : : "memory");
    return to;
}

void *memmove(void *to, const void *from, size_t size)
{
    typedef volatile uint64_t __attribute__((aligned(1), may_alias)) word;
    if ((uintptr_t)to - (uintptr_t)from >= size)
        return memcpy(to, from, size);
    for (; size >= 8; size -= 8)
        *(word *)((char *)to + size - 8) = *(const word *)((const char *)from + size - 8);
    while (size--)
        ((volatile char *)to)[size] = ((const char *)from)[size];
    return to;
}

void *memset(void *to, int byte, size_t size)
{
    void *next = to;
    __asm__ volatile("rep stosb" : "+D"(next), "+c"(size) : "a"(byte) : "memory");
    return to;
}

size_t ug_poke(uint64_t to, const void *from, size_t size)
{
    size_t left = size;
    __asm__ volatile("1: rep movsb; 2:" UG_RECOVER("1b", "2b")
                     : "+D"(to), "+S"(from), "+c"(left)
                     :
                     : "rax", "memory");
    return size - left;
}

size_t ug_peek(void *to, uint64_t from, size_t size)
{
    return ug_poke((uint64_t)to, (const void *)from, size);
}

/* It takes no lock, so a fork may come at any time. */
bool note_own(uint64_t start, uint64_t size, bool may_extend)
{
    uint64_t end = start + whole_pages(size);
    for (uint64_t index = 0; index < UG_MOST_OWN_RANGES; index++) {
        struct ug_own_range *range = &ug_own_ranges[index];
        if ((may_extend && range->end == start && __sync_bool_compare_and_swap(&range->end, start, end)) ||
            (!range->start && __sync_bool_compare_and_swap(&range->start, 0, start))) {
            is_zone[index] = may_extend;
            __sync_bool_compare_and_swap(&range->end, 0, end);
            for (uint64_t count; (count = ug_own_range_count) <= index;)
                __sync_bool_compare_and_swap(&ug_own_range_count, count, index + 1);
            return true;
        }
    }
    return false;
}

/* Only a hint: once this has gone round, the kernel may find the place taken. */
uint64_t room_at_home(size_t size)
{
    static uint64_t used;
    uint64_t start = UG_HOME_START + whole_pages(ug_settings.image_size);
    return start + __atomic_fetch_add(&used, whole_pages(size), __ATOMIC_RELAXED) % (UG_HOME_END - start);
}

static void *allocate(uint64_t address, size_t size, int protection, int flags)
{
    int64_t mapped = ug_syscall6(__NR_mmap, address, size, protection,
                                 flags | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    /* Tables at fixed addresses grow and are never released, so their pieces can be one range. */
    bool may_extend = flags & MAP_FIXED_NOREPLACE && !(protection & PROT_EXEC);
    return failed(mapped) || !note_own(mapped, size, may_extend) ? NULL : (void *)mapped;
}

/* Where the kernel would put the program's next mapping. */
void *try_allocate_among_libraries(size_t size, int protection)
{
    return allocate(0, size, protection, 0);
}

/* At exactly `address`, unless that is 0. */
void *try_allocate(uint64_t address, size_t size, int protection)
{
    return allocate(address ? address : room_at_home(size), size, protection,
                    address ? MAP_FIXED_NOREPLACE : 0);
}

void *ug_allocate(size_t size)
{
    void *pages = try_allocate(0, size, PROT_READ | PROT_WRITE);
    if (!pages)
        give_up(UG_PROBLEM_MEMORY, size, 0);
    return pages;
}

bool ug_allocate_at(uint64_t address, size_t size)
{
    return try_allocate(address, size, PROT_READ | PROT_WRITE);
}

void ug_lack_memory(size_t size)
{
    give_up(UG_PROBLEM_MEMORY, size, 0);
}

void ug_release(void *pages, size_t size)
{
    for (uint64_t index = 0; index < ug_own_range_count; index++)
        if (ug_own_ranges[index].start == (uint64_t)pages) {
            ug_own_ranges[index].end = 0;
            __atomic_store_n(&ug_own_ranges[index].start, 0, __ATOMIC_RELEASE);
            break;
        }
    ug_syscall(__NR_munmap, (uint64_t)pages, size, 0, 0);
}

/* For the controller. */
uint64_t ug_allocate_for_controller(struct thread *thread, uint64_t size, uint64_t executable)
{
    (void)thread;
    return (uint64_t)try_allocate(0, size, PROT_READ | PROT_WRITE | (executable ? PROT_EXEC : 0));
}

void reserve_shadow(void)
{
    const uint64_t size = UG_SHADOW_END - UG_SHADOW_START;
    if (!try_allocate(UG_SHADOW_START, size, PROT_READ | PROT_WRITE))
        give_up(UG_PROBLEM_MEMORY, size, 0);
    ug_syscall(__NR_madvise, UG_SHADOW_START, size, MADV_DONTDUMP, 0);
    ug_syscall(__NR_madvise, UG_SHADOW_START, size, MADV_NOHUGEPAGE, 0);
}

/* For the controller. Gives whether the range has a shadow. */
uint64_t ug_fill_for_controller(struct thread *thread, uint64_t address, uint64_t size, uint64_t byte)
{
    (void)thread;
    uint64_t limit = address < UG_SHADOW_START ? UG_SHADOW_START : 1ull << 47;
    if (!ug_settings.wants_shadow || !ug_has_shadow(address) || size > limit - address)
        return false;
    uint64_t start = (uint64_t)ug_shadow(address), end = start + size;
    uint64_t first = whole_pages(start), last = end & -(uint64_t)UG_PAGE_SIZE;
    if (byte || first >= last)
        first = last = end;
    memset((void *)start, byte, first - start);
    ug_syscall(__NR_madvise, first, last - first, MADV_DONTNEED, 0);
    memset((void *)last, byte, end - last);
    return true;
}

static bool touches_shadow(uint64_t start, uint64_t size)
{
    return ug_settings.wants_shadow && start < UG_SHADOW_END && start + size > UG_SHADOW_START;
}

/* The lowest of our ranges that overlaps this one, or an empty range at its end. A part of a zone is taken
 * to be the program's, which can know of it only from the tool. */
static struct ug_own_range first_own_in(uint64_t start, uint64_t end)
{
    struct ug_own_range first = {end, end};
    for (uint64_t index = 0; index < ug_own_range_count; index++) {
        struct ug_own_range range = ug_own_ranges[index];
        bool is_lent = is_zone[index] && range.start <= start && end <= range.end && ug_has_shadow(start);
        if (range.start && range.start < first.start && start < range.end && !is_lent)
            first = range;
    }
    return first;
}

/* For a mapping that would replace what is there. */
static bool is_refused(struct thread *thread, uint64_t start, uint64_t size)
{
    static bool has_warned;
    if (first_own_in(start, start + size).start == start + size)
        return false;
    if (!__atomic_exchange_n(&has_warned, true, __ATOMIC_RELAXED))
        ask(thread, UG_ASK_PROBLEM, UG_PROBLEM_OVERLAP, start, start + size);
    return true;
}

/* For the controller too. */
void ug_unmapped(struct thread *thread, uint64_t start, uint64_t size)
{
    code_changed(thread, start, size, false, false, true);
    tell(thread, UG_EVENT_UNMAP, start, size, 0, NULL);
}

static void mapped(struct thread *thread, uint64_t start, uint64_t size, uint64_t protection, uint64_t flags)
{
    lock_if_asked(start, size);
    code_changed(thread, start, size, false, false, true);
    if ((protection & (PROT_EXEC | PROT_WRITE)) == PROT_EXEC && !(flags & (MAP_ANONYMOUS | MAP_SHARED)))
        ask(thread, UG_ASK_MAPPED, start, size, 0);
    tell(thread, UG_EVENT_MAP, start, size, protection, flags & MAP_SHARED ? "shared" : NULL);
}

static int64_t map(struct thread *thread, const uint64_t arguments[6])
{
    uint64_t size = whole_pages(arguments[1]), flags = arguments[3];
    if (flags & MAP_FIXED && is_refused(thread, arguments[0], size))
        return -ENOMEM;
    int64_t start = pass_on(thread, __NR_mmap, arguments);
    if (!failed(start))
        mapped(thread, start, size, arguments[2], flags);
    return start;
}

/* Tools hear of it first: afterwards, another thread may have the addresses already. */
static int64_t unmap(struct thread *thread, const uint64_t arguments[6])
{
    uint64_t start = arguments[0], size = whole_pages(arguments[1]);
    if (start % UG_PAGE_SIZE || !size || start + size < start || start + size > 1ull << 47)
        return -EINVAL;
    int64_t result = 0;
    for (uint64_t end = start + size; start < end && !result;) {
        struct ug_own_range own = first_own_in(start, end);
        if (start < own.start) {
            ug_unmapped(thread, start, own.start - start);
            result = ug_call_now(__NR_munmap, (uint64_t[6]){start, own.start - start});
        }
        start = own.end;
    }
    return result;
}

static int64_t remap(struct thread *thread, const uint64_t arguments[6])
{
    uint64_t old = arguments[0], old_size = whole_pages(arguments[1]), size = whole_pages(arguments[2]);
    if (touches_shadow(old, old_size) ||
        (arguments[3] & MREMAP_FIXED && is_refused(thread, arguments[4], size)))
        return -ENOMEM;
    int64_t result = pass_on(thread, __NR_mremap, arguments);
    uint64_t start = result, kept = size < old_size ? size : old_size;
    if (failed(result))
        return result;
    if (start != old) {
        code_changed(thread, start, size, false, false, true);
        tell(thread, UG_EVENT_REMAP, start, kept, old, NULL);
        if (arguments[3] & MREMAP_DONTUNMAP)
            tell(thread, UG_EVENT_MAP, old, old_size, PROT_READ | PROT_WRITE, NULL);
        else
            ug_unmapped(thread, old, old_size);
    } else if (size < old_size) {
        ug_unmapped(thread, old + size, old_size - size);
    }
    if (size > kept)
        tell(thread, UG_EVENT_MAP, start + kept, size - kept, PROT_READ | PROT_WRITE, NULL);
    return result;
}

static int64_t attach_segment(struct thread *thread, const uint64_t arguments[6])
{
    struct shmid64_ds segment = {0};
    ug_syscall(__NR_shmctl, arguments[0], IPC_STAT, (uint64_t)&segment,
               0); /* If this fails, so will shmat. */
    uint64_t size = whole_pages(segment.shm_segsz), flags = arguments[2];
    if (flags & SHM_REMAP && is_refused(thread, arguments[1] & -UG_PAGE_SIZE, size))
        return -ENOMEM;
    int64_t start = pass_on(thread, __NR_shmat, arguments);
    if (!failed(start))
        mapped(thread, start, size,
               PROT_READ | (flags & SHM_RDONLY ? 0 : PROT_WRITE) | (flags & SHM_EXEC ? PROT_EXEC : 0),
               MAP_SHARED);
    return start;
}

/* Only the list of mappings tells what is left of the segment, and the controller has that. */
static int64_t detach_segment(struct thread *thread, const uint64_t arguments[6])
{
    if (wanted(UG_EVENT_UNMAP) || has_changing_code())
        ask(thread, UG_ASK_DETACHING, arguments[0], 0, 0);
    return ug_call_now(__NR_shmdt, arguments);
}

static int64_t move_break(struct thread *thread, const uint64_t arguments[6])
{
    uint64_t old = program_break ? program_break : (uint64_t)ug_syscall(__NR_brk, 0, 0, 0, 0);
    uint64_t new = program_break = ug_call_now(__NR_brk, arguments);
    if (new > old)
        lock_if_asked(old & -UG_PAGE_SIZE, new - (old & -UG_PAGE_SIZE));
    if (new > old)
        tell(thread, UG_EVENT_MAP, old, new - old, PROT_READ | PROT_WRITE, "brk");
    else if (new < old)
        tell(thread, UG_EVENT_UNMAP, new, old - new, 0, "brk");
    return new;
}

int64_t change_mappings(struct thread *thread, uint64_t number, const uint64_t given[6])
{
    uint64_t arguments[6];
    memcpy(arguments, given, sizeof arguments);
    /* With protection keys, PROT_EXEC alone forbids reading, and a block that may change reads itself. */
    if ((number == __NR_mmap || number == __NR_mprotect) && (uint32_t)given[2] == PROT_EXEC)
        arguments[2] |= PROT_READ;
    switch (number) {
    case __NR_mmap:
        return map(thread, arguments);
    case __NR_munmap:
        return unmap(thread, arguments);
    case __NR_mremap:
        return remap(thread, arguments);
    case __NR_brk:
        return move_break(thread, arguments);
    case __NR_shmat:
        return attach_segment(thread, arguments);
    case __NR_shmdt:
        return detach_segment(thread, arguments);
    }
    uint64_t start = arguments[0], size = whole_pages(arguments[1]), detail = (uint32_t)arguments[2];
    if (touches_shadow(start, size))
        return -ENOMEM;
    int64_t result = pass_on(thread, number, arguments);
    if (failed(result))
        return result;
    if (number != __NR_madvise) {
        code_changed(thread, start, size, detail & PROT_EXEC, detail & PROT_WRITE, false);
        tell(thread, UG_EVENT_PROTECT, start, size, detail, NULL);
    } else if (detail == MADV_DONTNEED || detail == MADV_REMOVE) {
        tell(thread, UG_EVENT_CALL_WROTE, start, size, 0, NULL);
    }
    return result;
}
