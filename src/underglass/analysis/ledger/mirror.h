/* Reads a stopped process from outside, through a cache of bounded size.
 *
 * A page that was never touched is passed over, since to read it would make the kernel provide it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime_layouts.h"

#define CHUNK_PAGES 16
#define CHUNK_SIZE (CHUNK_PAGES * UG_PAGE_SIZE)
#define WINDOW_PAGES 4096
#define PRESENT_OR_SWAPPED (3ull << 62) /* in /proc/PID/pagemap (proc_pid_pagemap(5)) */

struct chunk {
    uint64_t tag; /* its number, plus 1 */
    char *data;
    uint16_t unread, readable; /* a bit for each page */
};

struct mirror {
    int memory, page_map;
    uint64_t window_start, window_count, window[WINDOW_PAGES];
    struct chunk *latest, empty;
    struct chunk *chunks; /* a hash table with room for twice the capacity */
    char *data;
    size_t count, capacity;
    bool is_sealed;      /* the process has gone on, and what may change was copied before */
    bool has_overflowed; /* then a page that is read ahead would seldom be used */
};

/* Whether a page has contents although this process has not touched it. */
static bool is_backed(uint64_t address);
static bool may_change(uint64_t address);

static size_t mirror_size(const struct mirror *mirror)
{
    return mirror->capacity * (CHUNK_SIZE + 2 * sizeof *mirror->chunks);
}

/* Takes at most `room` bytes, and only as they are needed. */
static bool open_mirror(struct mirror *mirror, size_t room)
{
    mirror->latest = &mirror->empty;
    for (mirror->capacity = room / CHUNK_SIZE; mirror->capacity; mirror->capacity /= 2) {
        mirror->data = mmap(NULL, mirror_size(mirror), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (mirror->data != MAP_FAILED) {
            mirror->chunks = (struct chunk *)(mirror->data + mirror->capacity * CHUNK_SIZE);
            madvise(mirror->data, mirror->capacity * CHUNK_SIZE, MADV_HUGEPAGE);
            return true;
        }
    }
    return false;
}

static bool is_used(struct mirror *mirror, uint64_t page)
{
    if (page - mirror->window_start >= mirror->window_count) {
        bool may_be_sparse = mirror->latest == &mirror->empty && mirror->empty.tag == page / CHUNK_PAGES;
        size_t wanted = 8 * (may_be_sparse ? WINDOW_PAGES : CHUNK_PAGES);
        ssize_t size = pread(mirror->page_map, mirror->window, wanted, 8 * page);
        mirror->window_start = page;
        mirror->window_count = size > 0 ? size / 8 : 0;
        if (!mirror->window_count)
            return true;
    }
    return mirror->window[page - mirror->window_start] & PRESENT_OR_SWAPPED;
}

static struct chunk *place_of(struct mirror *mirror, uint64_t tag)
{
    /* Neighbours stay together, so that few of the table's pages are touched. */
    size_t size = 2 * mirror->capacity, index = ((tag >> 4) * 0x9e3779b97f4a7c15 >> 32) * size >> 32;
    for (index += tag % 16;; index++) {
        index = index < size ? index : 0;
        if (mirror->chunks[index].tag == tag || !mirror->chunks[index].tag)
            return &mirror->chunks[index];
    }
}

static __attribute__((noinline)) struct chunk *find_chunk(struct mirror *mirror, uint64_t number)
{
    struct chunk *chunk = place_of(mirror, number + 1);
    if (chunk->tag)
        return chunk;
    unsigned used = 0;
    for (uint64_t page = number * CHUNK_PAGES; page < (number + 1) * CHUNK_PAGES; page++)
        if (!mirror->is_sealed || !may_change(page * UG_PAGE_SIZE))
            used |= (is_used(mirror, page) || is_backed(page * UG_PAGE_SIZE)) << page % CHUNK_PAGES;
    if (!used || (mirror->is_sealed && mirror->count == mirror->capacity)) {
        mirror->empty.tag = number + 1;
        return &mirror->empty;
    }
    if (mirror->count == mirror->capacity) {
        memset(mirror->chunks, 0, 2 * mirror->capacity * sizeof *chunk);
        mirror->count = 0;
        mirror->has_overflowed = true;
        chunk = place_of(mirror, number + 1);
    }
    *chunk = (struct chunk){number + 1, mirror->data + mirror->count++ * CHUNK_SIZE, .unread = used};
    return chunk;
}

/* Reads the page, and as a rule the run of unread ones around it. */
static __attribute__((noinline)) void fetch(struct mirror *mirror, struct chunk *chunk, unsigned page)
{
    unsigned first = page, end = page + 1;
    while (!mirror->has_overflowed && first && chunk->unread >> (first - 1) & 1)
        first--;
    while (!mirror->has_overflowed && chunk->unread >> end & 1)
        end++;
    ssize_t size = pread(mirror->memory, chunk->data + first * UG_PAGE_SIZE, (end - first) * UG_PAGE_SIZE,
                         (chunk->tag - 1) * CHUNK_SIZE + first * UG_PAGE_SIZE);
    unsigned done = size > 0 ? size / UG_PAGE_SIZE : 0;
    chunk->readable |= ((1u << done) - 1) << first;
    chunk->unread &= ~(((1u << (done ? done : 1)) - 1) << first);
}

/* Valid to the end of the page, and until the next call. NULL if there is nothing to read. */
static inline const void *peek(struct mirror *mirror, uint64_t address)
{
    uint64_t number = address / CHUNK_SIZE, offset = address % CHUNK_SIZE, page = offset / UG_PAGE_SIZE;
    struct chunk *chunk = mirror->latest;
    if (chunk->tag != number + 1)
        chunk = mirror->latest = find_chunk(mirror, number);
    while (chunk->unread >> page & 1)
        fetch(mirror, chunk, page);
    return chunk->readable >> page & 1 ? chunk->data + offset : NULL;
}

/* False if there is no room for it. */
static bool copy_range(struct mirror *mirror, uint64_t start, uint64_t end)
{
    for (uint64_t at = start & -UG_PAGE_SIZE; at < end && !mirror->has_overflowed; at += UG_PAGE_SIZE)
        if (!peek(mirror, at) && mirror->latest == &mirror->empty)
            at |= CHUNK_SIZE - UG_PAGE_SIZE;
    return !mirror->has_overflowed;
}
