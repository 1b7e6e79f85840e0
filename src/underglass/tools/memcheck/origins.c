/* Where undefined bytes came from: an origin for each 4 bytes, which means something only while one of them
 * is undefined. It is written when they become so. A heap block and the red zone get 0, which is quick to
 * write, and stands for the block that holds the bytes or for the function that is running. */
#include "heap.h"
#include "memcheck.h"

#define CHUNK (1ull << 24) /* bytes of the program's, and of their origins */
#define DIRECTORY ((uint32_t *)UG_ORIGIN_ZONE)
#define DIRECTORY_SIZE ((1ull << 47) / CHUNK * sizeof *DIRECTORY)

static uint32_t chunks; /* the directory has their numbers, and takes the room of the first few */

void prepare_origins(void)
{
    if (!tracks_origins() || chunks)
        return;
    if (!ug_allocate_at(UG_ORIGIN_ZONE, DIRECTORY_SIZE))
        ug_lack_memory(DIRECTORY_SIZE);
    chunks = DIRECTORY_SIZE / CHUNK;
}

static uint32_t *place_of(uint64_t address, bool is_needed)
{
    uint32_t *entry = &DIRECTORY[address / CHUNK];
    if (!*entry && is_needed) {
        uint32_t number = __atomic_fetch_add(&chunks, 1, __ATOMIC_RELAXED);
        if (!ug_allocate_at(UG_ORIGIN_ZONE + number * CHUNK, CHUNK))
            ug_lack_memory(CHUNK);
        __sync_bool_compare_and_swap(entry, 0, number);
    }
    return *entry ? (uint32_t *)(UG_ORIGIN_ZONE + *entry * CHUNK) + address % CHUNK / 4 : NULL;
}

void set_origin(uint64_t address, uint64_t size, uint32_t origin)
{
    if (!tracks_origins() || !is_shadowed(address, size))
        return;
    for (uint64_t end = address + size, stop; address < end; address = stop) {
        stop = (address | (CHUNK - 1)) < end ? (address | (CHUNK - 1)) + 1 : end;
        uint32_t *place = place_of(address, origin);
        for (uint64_t left = (stop + 3) / 4 - address / 4; place && left--; place++)
            if (*place != origin)
                *place = origin;
    }
}

uint32_t frame_origin(struct ug_guest *guest)
{
    uint64_t frame = guest->pc | UG_FRAME_EXACT;
    return tracks_origins() ? ug_intern_stack(&frame, 1) << UG_ORIGIN_SHIFT | UG_ORIGIN_STACK : 0;
}

uint32_t origin_at(struct ug_guest *guest, uint64_t address)
{
    if (!tracks_origins() || !ug_has_shadow(address))
        return 0;
    const uint32_t *place = place_of(address, false);
    struct ug_heap_block block;
    if (place && *place)
        return *place;
    if (guest->registers[UG_RSP] - address <= UG_RED_ZONE_SIZE)
        return frame_origin(guest);
    return ug_heap_find(address, &block) ? block.stack << UG_ORIGIN_SHIFT | UG_ORIGIN_HEAP : 0;
}

/* Before the shadow is copied. */
void copy_origins(struct ug_guest *guest, uint64_t to, uint64_t from, uint64_t size)
{
    if (!tracks_origins() || first_nonzero(from, size) == NOWHERE)
        return;
    bool backwards = to - from < size;
    for (uint64_t left = size, step; left; left -= step) {
        uint64_t offset = backwards ? left - 1 : size - left;
        step = backwards ? (to + offset) % 4 + 1 : 4 - (to + offset) % 4;
        step = step < left ? step : left;
        uint64_t undefined = first_nonzero(from + (backwards ? left - step : offset), step);
        if (undefined != NOWHERE)
            *place_of(to + offset, true) = origin_at(guest, undefined);
    }
}

/* The data are a Run from the stack pointer. */
UG_HELPER(blame_frame)
{
    const struct ug_run *run = ug_site_data(site);
    uint64_t start = guest->registers[UG_RSP] + run->start;
    set_origin(start - UG_RED_ZONE_SIZE, UG_RED_ZONE_SIZE, 0);
    if (run->size <= ug_memcheck_settings.largest_frame)
        set_origin(start, run->size, frame_origin(guest));
}

/* Before a call. The callee may push its registers before it uses its red zone. */
UG_HELPER(blame_callee)
{
    enum { PUSHED = 64 };
    set_origin(guest->registers[UG_RSP] - PUSHED - UG_RED_ZONE_SIZE, PUSHED + UG_RED_ZONE_SIZE, 0);
}
