/* Finds the translation of an address, and takes new ones in.
 *
 * Every entry is in one hash table, which is read with no lock and changed under the channel's. The jump
 * table is a cache of it. Translations are never moved or freed, so a thread may stay in one that was
 * retired. */
#include <linux/mman.h>

#include "internal.h"

#define MAY_CHANGE (1ull << 63) /* marks an entry whose page must be looked up too */
#define RUNNABLE 1              /* marks a page */
#define ADDRESS_LIMIT (1ull << 47)
/* When the table grows depends on what was cached, so it keeps away from the program's mappings, which it
 * would otherwise shift. This is a little below where the kernel puts a position-independent program. */
#define TABLES 0x548000000000ull

struct table {
    uint64_t mask, count;
    struct row {
        uint64_t key, entry; /* the key is stored inverted, so that 0 is an empty row */
    } rows[];
};

static struct table *table;
static uint64_t *jump_table;
static struct ug_arena arenas[UG_MOST_ARENAS];
static enum standing { CURRENT, RETIRED, UNMAPPED } standing[UG_MOST_ARENAS];
static uint32_t arena_count;

/* The pages from which code that may change has been run, in order. */
static uint32_t pages_lock;
static uint64_t *pages, page_count, page_capacity;

static struct row *row_for(struct table *in, uint64_t key)
{
    /* Neighbours in the program are neighbours here, which keeps the table's pages and lines few. */
    uint64_t index = (key >> 3 & 63) + ((key >> 9) * 0x9e3779b97f4a7c15ull >> 32);
    for (;; index++) {
        struct row *row = &in->rows[index & in->mask];
        uint64_t found = __atomic_load_n(&row->key, __ATOMIC_ACQUIRE);
        if (found == ~key || !found)
            return row;
    }
}

static uint64_t entry_for(uint64_t key)
{
    struct row *row = row_for(__atomic_load_n(&table, __ATOMIC_ACQUIRE), key);
    return __atomic_load_n(&row->key, __ATOMIC_ACQUIRE) == ~key
               ? __atomic_load_n(&row->entry, __ATOMIC_ACQUIRE)
               : 0;
}

static void insert(struct table *into, uint64_t key, uint64_t entry)
{
    struct row *row = row_for(into, key);
    into->count += !row->key;
    __atomic_store_n(&row->entry, entry, __ATOMIC_RELEASE);
    __atomic_store_n(&row->key, ~key, __ATOMIC_RELEASE);
}

/* An old table stays mapped for those who are reading it. */
static void make_room(uint64_t more)
{
    uint64_t size = table ? table->mask + 1 : 1 << 13;
    while (2 * ((table ? table->count : 0) + more) > size)
        size *= 4;
    if (table && size == table->mask + 1)
        return;
    size_t bytes = sizeof *table + size * sizeof(struct row);
    struct table *larger =
        try_allocate(TABLES + 2 * size * sizeof(struct row), bytes, PROT_READ | PROT_WRITE);
    if (!larger)
        larger = ug_allocate(bytes);
    larger->mask = size - 1;
    for (uint64_t index = 0; table && index <= table->mask; index++)
        if (table->rows[index].entry)
            insert(larger, ~table->rows[index].key, table->rows[index].entry);
    __atomic_store_n(&table, larger, __ATOMIC_RELEASE);
}

static void clear_jumps(uint64_t start, uint64_t size)
{
    for (uint64_t offset = 0; offset < size && offset < UG_JUMP_TABLE_SIZE; offset++)
        __atomic_store_n(&jump_table[(start + offset) % UG_JUMP_TABLE_SIZE], (uint64_t)ug_miss_empty,
                         __ATOMIC_RELAXED);
}

uint64_t *make_jump_table(void)
{
    jump_table = ug_allocate(UG_JUMP_TABLE_SIZE * sizeof *jump_table);
    ug_syscall(__NR_madvise, (uint64_t)jump_table, UG_JUMP_TABLE_SIZE * sizeof *jump_table, 23 /* populate */,
               0);
    clear_jumps(0, UG_JUMP_TABLE_SIZE);
    make_room(0);
    return jump_table;
}

/* Pages of code that may change */

void lock_pages(bool locked)
{
    (locked ? ug_lock : ug_unlock)(&pages_lock);
}

bool has_changing_code(void)
{
    return __atomic_load_n(&page_count, __ATOMIC_RELAXED);
}

static uint64_t first_page_from(uint64_t address)
{
    uint64_t low = 0, high = page_count;
    while (low < high) {
        uint64_t middle = (low + high) / 2;
        if ((pages[middle] | (UG_PAGE_SIZE - 1)) < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool is_runnable(uint64_t address)
{
    ug_lock(&pages_lock);
    uint64_t index = first_page_from(address);
    bool found = index < page_count && pages[index] == ((address & -UG_PAGE_SIZE) | RUNNABLE);
    ug_unlock(&pages_lock);
    return found;
}

static void mark_runnable(uint64_t address)
{
    uint64_t page = address & -UG_PAGE_SIZE, index = first_page_from(address);
    if (index == page_count || (pages[index] & -UG_PAGE_SIZE) != page) {
        if (page_count == page_capacity) {
            uint64_t *larger = ug_allocate((2 * page_capacity + 512) * sizeof *pages);
            memcpy(larger, pages, page_count * sizeof *pages);
            ug_release(pages, page_capacity * sizeof *pages);
            pages = larger;
            page_capacity = 2 * page_capacity + 512;
        }
        memmove(&pages[index + 1], &pages[index], (page_count++ - index) * sizeof *pages);
    }
    pages[index] = page | RUNNABLE;
}

/* Arenas */

static struct ug_place *places_of(const struct ug_arena *arena)
{
    return (struct ug_place *)(arena->code + arena->size);
}

static void relocate(const struct ug_arena *arena, uint32_t relocation)
{
    typedef uint32_t __attribute__((aligned(1))) field32;
    typedef uint64_t __attribute__((aligned(1))) field64;
    uint64_t end = arena->code + (relocation >> 2);
    switch (relocation & 3) {
    case UG_RELOCATE_DISTANCE:
        *(field32 *)(end - 4) += arena->bias - arena->code;
        break;
    case UG_RELOCATE_ADDRESS:
        *(field64 *)(end - 8) += arena->bias;
        break;
    case UG_RELOCATE_NEGATED:
        *(field64 *)(end - 8) -= arena->bias;
        break;
    case UG_RELOCATE_COUNTER:
        *(field32 *)(end - 4) += arena->counters;
    }
}

/* For the controller. Code becomes reachable last. */
void ug_install(struct thread *thread, const struct ug_parcel *parcel)
{
    (void)thread;
    const struct ug_arena *arena = &parcel->arena;
    const struct ug_place *places = (const void *)(parcel + 1);
    const uint64_t *entries = (const void *)(places + parcel->places);
    const uint32_t *relocations = (const void *)(entries + 2 * parcel->entries);
    const uint32_t *links = relocations + parcel->relocations;
    for (uint32_t index = 0; index < parcel->relocations; index++)
        relocate(arena, relocations[index]);
    memcpy(places_of(arena) + arena->place_count - parcel->places, places, parcel->places * sizeof *places);

    struct ug_arena *known = &arenas[parcel->index];
    if (known->code) {
        known->counter_bytes = arena->counter_bytes;
        __atomic_store_n(&known->place_count, arena->place_count, __ATOMIC_RELEASE);
    } else {
        *known = *arena;
    }
    if (parcel->index >= arena_count)
        __atomic_store_n(&arena_count, parcel->index + 1, __ATOMIC_RELEASE);
    standing[parcel->index] = CURRENT;

    make_room(parcel->entries);
    ug_lock(&pages_lock);
    for (uint32_t index = 0; index < parcel->entries; index++, entries += 2) {
        uint64_t key = entries[0] + arena->bias;
        insert(table, key, (arena->code + entries[1]) | (arena->end ? 0 : MAY_CHANGE));
        if (!arena->end) {
            mark_runnable(key % ADDRESS_LIMIT);
            clear_jumps(key, 1);
        }
    }
    ug_unlock(&pages_lock);
    for (uint32_t index = 0; index < parcel->links; index++, links += 2)
        __asm__ volatile("movl %1, -4(%0)"
                         :
                         : "r"(arena->code + links[0]), "r"(links[1] - links[0])
                         : "memory");
}

/* For the controller: room for an arena of `size` bytes, as near as need be to a module, or 0. */
uint64_t ug_reserve_arena(struct thread *thread, uint64_t size, uint64_t start, uint64_t end)
{
    (void)thread;
    const int protection = PROT_READ | PROT_WRITE | PROT_EXEC;
    const uint64_t whole = 2 * size, reach = (1ull << 31) - UG_PAGE_SIZE, step = 16 << 20;
    if (!end)
        return (uint64_t)try_allocate(0, whole, protection);
    uint64_t found = (uint64_t)try_allocate_among_libraries(whole, protection);
    if (!found || (end - found < reach && found < end) || (found + size - start < reach && found > start))
        return found;
    ug_release((void *)found, whole);
    /* Only below it: the break grows from the end of a program, and the stack towards the libraries. */
    for (uint64_t at = (start - whole) & -UG_PAGE_SIZE; at < end && end - at < reach; at -= step)
        if (try_allocate(at, whole, protection))
            return at;
    return 0;
}

/* Any thread; signal-safe. Gives the program's address too, and how far into the place `host` lies. */
const struct ug_place *find_place(uint64_t host, uint64_t *address, uint64_t *distance)
{
    const struct ug_arena *arena = arenas, *end = arenas + __atomic_load_n(&arena_count, __ATOMIC_ACQUIRE);
    while (arena < end && host - arena->code >= arena->size)
        arena++;
    if (arena == end)
        return NULL;
    uint64_t offset = host - arena->code;
    const struct ug_place *first = places_of(arena), *place = first;
    for (uint64_t count = __atomic_load_n(&arena->place_count, __ATOMIC_ACQUIRE); count > 1;
         count -= count / 2)
        place += place[count / 2].start <= offset ? count / 2 : 0;
    /* The start of a block shares its offset with the places that follow it at once. */
    for (const struct ug_place *same = place; same >= first && same->start == offset; same--)
        if (same->state & UG_PLACE_STOP)
            place = same;
    *distance = offset - place->start;
    *address = arena->bias + place->address + (place->state & UG_PLACE_LINEAR ? *distance : 0);
    return place->start <= offset ? place : NULL;
}

void each_counter_range(void (*visit)(uint64_t offset, uint64_t size))
{
    for (uint32_t index = 0; index < arena_count; index++)
        visit(arenas[index].counters, arenas[index].counter_bytes);
}

static bool overlaps(uint32_t index, uint64_t start, uint64_t size)
{
    return arenas[index].start < start + size && start < arenas[index].end;
}

static void retire(uint32_t index)
{
    for (uint64_t row = 0; row <= table->mask; row++)
        if (table->rows[row].entry - arenas[index].code < arenas[index].size)
            __atomic_store_n(&table->rows[row].entry, 0, __ATOMIC_RELEASE);
    clear_jumps(0, UG_JUMP_TABLE_SIZE);
}

/* A range has these permissions now. If it is `gone`, so are its old contents. */
void code_changed(struct thread *thread, uint64_t start, uint64_t size, bool executable, bool writable,
                  bool gone)
{
    if (has_changing_code()) {
        ug_lock(&pages_lock);
        for (uint64_t index = first_page_from(start); index < page_count && pages[index] < start + size;
             index++) {
            bool runnable = executable && !gone;
            if (pages[index] & RUNNABLE && !runnable)
                clear_jumps(pages[index] - RUNNABLE, UG_PAGE_SIZE);
            pages[index] = (pages[index] & -UG_PAGE_SIZE) | runnable;
        }
        ug_unlock(&pages_lock);
    }
    if (executable && !writable && !gone)
        return;
    enum standing now = gone ? UNMAPPED : RETIRED;
    bool affected = false;
    for (uint32_t index = 0; index < arena_count; index++)
        affected |= overlaps(index, start, size) && standing[index] < now;
    if (!affected)
        return;
    lock_channel(thread);
    for (uint32_t index = 0; index < arena_count; index++) {
        if (!overlaps(index, start, size))
            continue;
        if (standing[index] == CURRENT)
            retire(index);
        if (standing[index] < now)
            standing[index] = now;
    }
    ask(thread, UG_ASK_UNMAPPED, start, size, !gone);
    unlock_channel(thread);
}

/* Dispatch */

static uint64_t usable_entry(uint64_t key)
{
    uint64_t entry = entry_for(key);
    return entry & MAY_CHANGE && !is_runnable(key % ADDRESS_LIMIT) ? 0 : entry & ~MAY_CHANGE;
}

static void translate(struct thread *thread, uint64_t address, uint32_t variant)
{
    uint64_t outcome = ask(thread, UG_ASK_TRANSLATION, address, variant, is_runnable(address));
    if (outcome != UG_TRANSLATED)
        raise_fault(thread, SIGSEGV, outcome == UG_NOT_MAPPED ? SEGV_MAPERR : SEGV_ACCERR, address);
}

/* For ug_dispatch. */
uint64_t next_entry(struct thread *thread)
{
    struct ug_guest *guest = &thread->guest;
    for (;;) {
        if (ug_unlikely(guest->pending & PENDING_STOP))
            park(thread);
        if (ug_unlikely(guest->pending & PENDING_SIGNAL))
            deliver(thread);
        if (ug_unlikely(guest->pc >= ADDRESS_LIMIT)) {
            bool is_canonical = guest->pc >= -ADDRESS_LIMIT;
            raise_fault(thread, SIGSEGV, is_canonical ? SEGV_MAPERR : SI_KERNEL,
                        is_canonical ? guest->pc : 0);
            continue;
        }
        /* As a return does. If the entry is another address's, the thread comes back through ug_missed. */
        if (ug_likely(!guest->variant && !thread->missed))
            return __atomic_load_n(&jump_table[guest->pc % UG_JUMP_TABLE_SIZE], __ATOMIC_RELAXED);
        uint64_t key = guest->pc | (uint64_t)guest->variant << UG_VARIANT_SHIFT, entry = usable_entry(key);
        if (ug_likely(entry)) {
            if (guest->variant == 0)
                __atomic_store_n(&jump_table[key % UG_JUMP_TABLE_SIZE], entry, __ATOMIC_RELAXED);
            thread->missed = false;
            return entry;
        }
        lock_channel(thread);
        if (!usable_entry(key))
            translate(thread, guest->pc, guest->variant);
        unlock_channel(thread);
    }
}

void ug_missed(struct ug_guest *guest, const struct ug_site *site, uint64_t address)
{
    (void)site;
    thread_of(guest)->missed = true;
    ug_jump(guest, address, 0);
}

UG_HELPER(go)
{
    ug_jump(guest, site->address, *(const uint8_t *)ug_site_data(site));
}

/* The block's bytes have changed. Its data give the distance back to the start of its own translations. */
UG_HELPER(stale)
{
    uint64_t reach, address = site->address;
    memcpy(&reach, ug_site_data(site), sizeof reach);
    uint32_t variant = reach >> UG_VARIANT_SHIFT;
    reach %= 1ull << UG_VARIANT_SHIFT;
    lock_channel(thread_of(guest));
    ug_jump(guest, address, variant);
    thread_of(guest)->missed = true; /* The jump table may still lead here. */
    if ((uint64_t)site - usable_entry(address | (uint64_t)variant << UG_VARIANT_SHIFT) <= reach)
        translate(thread_of(guest), address, variant);
    unlock_channel(thread_of(guest));
}
