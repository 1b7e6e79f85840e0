/* Reads a stopped process from outside, through a cache of bounded size.
 *
 * A page that was never touched is passed over, since to read it would make the kernel provide it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

#include "runtime_layouts.h"

#define CHUNK_PAGES 16
#define CHUNK_SIZE (CHUNK_PAGES * UG_PAGE_SIZE)
#define CHUNKS 8192
#define WINDOW_PAGES 4096
#define PRESENT_OR_SWAPPED (3ull << 62) /* in /proc/PID/pagemap (proc_pid_pagemap(5)) */

struct mirror {
    int memory, page_map;
    uint64_t window_start, window_count, window[WINDOW_PAGES];
    bool was_empty;        /* so a long stretch may be, and the window opens wide */
    uint64_t tags[CHUNKS]; /* each chunk's number, plus 1 */
    uint16_t readable[CHUNKS];
    char data[CHUNKS][CHUNK_SIZE];
};

/* Whether a page has contents although this process has not touched it. */
static bool is_backed(uint64_t address);

static bool is_used(struct mirror *mirror, uint64_t page)
{
    if (page - mirror->window_start >= mirror->window_count) {
        size_t wanted = 8 * (mirror->was_empty ? WINDOW_PAGES : CHUNK_PAGES);
        ssize_t size = pread(mirror->page_map, mirror->window, wanted, 8 * page);
        mirror->window_start = page;
        mirror->window_count = size > 0 ? size / 8 : 0;
        if (!mirror->window_count)
            return true;
    }
    return mirror->window[page - mirror->window_start] & PRESENT_OR_SWAPPED;
}

static __attribute__((noinline)) void fetch(struct mirror *mirror, uint64_t chunk)
{
    unsigned wanted = 0, readable = 0, slot = chunk % CHUNKS;
    for (unsigned page = 0; page < CHUNK_PAGES; page++)
        if (is_used(mirror, chunk * CHUNK_PAGES + page) ||
            is_backed(chunk * CHUNK_SIZE + page * UG_PAGE_SIZE))
            wanted |= 1u << page;
    mirror->was_empty = !wanted;
    while (wanted) {
        unsigned first = __builtin_ctz(wanted), count = __builtin_ctz(~(wanted >> first));
        ssize_t size = pread(mirror->memory, mirror->data[slot] + first * UG_PAGE_SIZE, count * UG_PAGE_SIZE,
                             chunk * CHUNK_SIZE + first * UG_PAGE_SIZE);
        unsigned done = size > 0 ? size / UG_PAGE_SIZE : 0;
        readable |= ((1u << done) - 1) << first;
        wanted &= ~0u << (first + (done ? done : 1));
    }
    mirror->tags[slot] = chunk + 1;
    mirror->readable[slot] = readable;
}

/* Valid to the end of the page, and until the next call. NULL if there is nothing to read. */
static inline const void *peek(struct mirror *mirror, uint64_t address)
{
    uint64_t chunk = address / CHUNK_SIZE, slot = chunk % CHUNKS, offset = address % CHUNK_SIZE;
    if (mirror->tags[slot] != chunk + 1)
        fetch(mirror, chunk);
    return mirror->readable[slot] >> offset / UG_PAGE_SIZE & 1 ? mirror->data[slot] + offset : NULL;
}
