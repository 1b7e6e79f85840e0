/* The shadow of ranges of memory. */
#include <asm/unistd.h>
#include <linux/memfd.h>
#include <linux/mman.h>
#include <linux/resource.h>

#include "memcheck.h"

#define SHORT 256                   /* up to here a loop is quicker than a string instruction */
#define WORTH_DROPPING 65536        /* from here on, zeros are had by giving the pages back */
#define WORTH_SHARING (64ull << 20) /* and from here on, any value by mapping one file of it many times */
#define LEAST_PIECE (1ull << 20)
#define MOST_PIECES 2048

static bool has_shared; /* so a page that is given back may not read as zeros */

static inline void fill(uint8_t *shadow, uint64_t size, uint8_t value)
{
    if (size > SHORT) {
        memset(shadow, value, size);
    } else if (size >= 8) {
        for (uint64_t done = 0; done < size - 8; done += 8)
            *(volatile loose_word *)(shadow + done) = EACH_BYTE * value;
        *(loose_word *)(shadow + size - 8) = EACH_BYTE * value;
    } else {
        while (size--)
            ((volatile uint8_t *)shadow)[size] = value;
    }
}

static bool map_shadow(uint64_t start, uint64_t size, int flags, int file)
{
    flags |= MAP_FIXED | MAP_NORESERVE;
    return (uint64_t)ug_syscall6(__NR_mmap, start, size, PROT_READ | PROT_WRITE, flags, file, 0) == start;
}

static void advise(uint64_t start, uint64_t size)
{
    ug_syscall(__NR_madvise, start, size, MADV_DONTDUMP, 0);
    ug_syscall(__NR_madvise, start, size, MADV_NOHUGEPAGE, 0);
}

static void drop_pages(uint64_t start, uint64_t size)
{
    if (!has_shared)
        ug_syscall(__NR_madvise, start, size, MADV_DONTNEED, 0);
    else if (map_shadow(start, size, MAP_PRIVATE | MAP_ANONYMOUS, -1))
        advise(start, size);
    else
        memset((void *)start, 0, size);
}

/* A page then costs memory only once it is written. */
static void share_pages(uint64_t start, uint64_t size, uint8_t value)
{
    uint64_t piece = (size / MOST_PIECES + LEAST_PIECE) & -LEAST_PIECE, done = 0;
    struct rlimit limit; /* A longer file would bring the program a SIGXFSZ. */
    bool is_allowed =
        !ug_syscall(__NR_getrlimit, RLIMIT_FSIZE, (uint64_t)&limit, 0, 0) && limit.rlim_cur >= piece;
    int file = is_allowed ? ug_syscall(__NR_memfd_create, (uint64_t)"shadow", MFD_CLOEXEC, 0, 0) : -1;
    if (file >= 0 && !ug_syscall(__NR_ftruncate, file, piece, 0, 0) &&
        map_shadow(start, piece, MAP_SHARED, file)) {
        has_shared = true;
        memset((void *)start, value, piece);
        while (done + piece <= size && map_shadow(start + done, piece, MAP_PRIVATE, file))
            done += piece;
        advise(start, done);
    }
    if (file >= 0)
        ug_syscall(__NR_close, file, 0, 0, 0);
    memset((void *)(start + done), value, size - done);
}

static void set_pages(uint64_t address, uint64_t size, uint8_t value)
{
    uint64_t shadow = (uint64_t)ug_shadow(address), head = -shadow % UG_PAGE_SIZE;
    uint64_t pages = (size - head) & -UG_PAGE_SIZE, tail = size - head - pages;
    if (value)
        share_pages(shadow + head, pages, value);
    else
        drop_pages(shadow + head, pages);
    if (value || first_nonzero(address, head) != NOWHERE)
        fill(ug_shadow(address), head, value);
    if (value || first_nonzero(address + head + pages, tail) != NOWHERE)
        fill(ug_shadow(address + head + pages), tail, value);
}

void set_shadow(uint64_t address, uint64_t size, uint8_t value)
{
    if (!is_shadowed(address, size))
        return;
    if (ug_unlikely(size >= (value ? WORTH_SHARING : WORTH_DROPPING)))
        set_pages(address, size, value);
    else
        fill(ug_shadow(address), size, value);
}

/* Leaves alone the bytes that may not be touched, and the pages of shadow that need no change. */
void set_addressable(uint64_t address, uint64_t size, uint8_t value)
{
    if (!is_shadowed(address, size))
        return;
    uint8_t *shadow = ug_shadow(address), *end = shadow + size;
    while (shadow < end) {
        uint64_t word = *(loose_word *)shadow;
        if (end - shadow >= 8 && !has_hole(word)) {
            if (word != EACH_BYTE * value)
                *(loose_word *)shadow = EACH_BYTE * value;
            shadow += 8;
        } else {
            if (*shadow != UG_UNADDRESSABLE && *shadow != value)
                *shadow = value;
            shadow++;
        }
    }
}

/* As memmove does with the data. What may not be touched stays so, and reads as defined. */
void copy_shadow(struct ug_guest *guest, uint64_t to, uint64_t from, uint64_t size)
{
    if (!is_shadowed(to, size) || !is_shadowed(from, size))
        return;
    copy_origins(guest, to, from, size);
    bool backwards = to - from < size;
    for (uint64_t left = size, step; left; left -= step) {
        step = left < 8 ? 1 : 8;
        uint64_t offset = backwards ? left - step : size - left;
        uint64_t new = *(loose_word *)ug_shadow(from + offset), old = *(loose_word *)ug_shadow(to + offset);
        if (step == 8 && new == old)
            continue;
        if (step == 8 && !has_hole(new) && !has_hole(old)) {
            *(loose_word *)ug_shadow(to + offset) = new;
            continue;
        }
        step = 1;
        offset = backwards ? left - 1 : offset;
        uint8_t byte = *ug_shadow(from + offset), *place = ug_shadow(to + offset);
        if (*place != UG_UNADDRESSABLE)
            *place = byte == UG_UNADDRESSABLE ? 0 : byte;
    }
    define_if_shared(to, size);
}

/* For mremap: all of the shadow goes along. */
void move_pages(uint64_t to, uint64_t from, uint64_t size)
{
    set_shadow(to, size, 0);
    for (uint64_t done = 0; done < size; done += UG_PAGE_SIZE)
        if (first_nonzero(from + done, UG_PAGE_SIZE) != NOWHERE)
            memcpy(ug_shadow(to + done), ug_shadow(from + done), UG_PAGE_SIZE);
}

uint64_t first_nonzero(uint64_t address, uint64_t size)
{
    if (!is_shadowed(address, size))
        return NOWHERE;
    const loose_word *words = (const loose_word *)ug_shadow(address);
    uint64_t done = 0;
    for (; done + 32 <= size && !(words[0] | words[1] | words[2] | words[3]); words += 4)
        done += 32;
    for (; done < size; words++, done += 8)
        if (*words) {
            done += __builtin_ctzll(*words) / 8;
            return done < size ? address + done : NOWHERE;
        }
    return NOWHERE;
}

uint64_t first_unaddressable(struct ug_guest *guest, uint64_t address, uint64_t size)
{
    uint64_t first = first_nonzero(address, size), end = address + size;
    if (first == NOWHERE)
        return NOWHERE;
    if (is_below_stack(guest, first))
        return first;
    for (uint64_t at = first; at < end; at += 8)
        if (has_hole(*(const loose_word *)ug_shadow(at)))
            for (uint64_t byte = at; byte < at + 8 && byte < end; byte++)
                if (*ug_shadow(byte) == UG_UNADDRESSABLE)
                    return byte;
    return NOWHERE;
}

bool check_access(struct ug_guest *guest, uint64_t kind, uint64_t address, uint64_t size, uint64_t unit)
{
    uint64_t bad = first_unaddressable(guest, address, size);
    if (bad != NOWHERE)
        report_invalid(guest, kind, bad - (bad - address) % unit, unit, NULL);
    return bad == NOWHERE;
}
