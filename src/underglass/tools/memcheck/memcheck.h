/* What memcheck's helpers share. layouts.py says what a byte of shadow means. */
#pragma once

#include "definedness_layouts.h"
#include "errors.h"
#include "memcheck_layouts.h"

#pragma GCC visibility push(hidden)

#define EACH_BYTE 0x0101010101010101ull
#define NOWHERE (~0ull)

typedef uint64_t __attribute__((aligned(1), may_alias)) loose_word;

extern struct ug_memcheck_settings ug_memcheck_settings;

static inline struct ug_checking *checking(struct ug_guest *guest)
{
    return (struct ug_checking *)((char *)ug_local(guest) + UG_LOCAL_SIZE);
}

/* A mask of 1 to 8 bytes. */
static inline uint64_t low_bytes(unsigned count)
{
    return ~0ull >> (64 - 8 * count);
}

/* Whether any byte of a word of shadow is unaddressable. */
static inline bool has_hole(uint64_t shadow)
{
    uint64_t zeros = shadow ^ EACH_BYTE * UG_UNADDRESSABLE;
    return (zeros - EACH_BYTE) & ~zeros & EACH_BYTE << 7;
}

static inline bool is_shadowed(uint64_t address, uint64_t size)
{
    return size < 1ull << 44 && ug_has_shadow(address) && ug_has_shadow(address + size - !!size);
}

static inline bool tracks_origins(void)
{
    return ug_unlikely(ug_memcheck_settings.tracks_origins);
}

/* origins.c. Without --track-origins these do nothing, and every origin is 0. */
void prepare_origins(void);
void set_origin(uint64_t address, uint64_t size, uint32_t origin);
void copy_origins(struct ug_guest *guest, uint64_t to, uint64_t from, uint64_t size);
uint32_t origin_at(struct ug_guest *guest, uint64_t address);
uint32_t frame_origin(struct ug_guest *guest);

/* shadow.c. A search gives an address, or NOWHERE. Memory that has no shadow counts as defined. */
void set_shadow(uint64_t address, uint64_t size, uint8_t value);
void set_addressable(uint64_t address, uint64_t size, uint8_t value);
void copy_shadow(struct ug_guest *guest, uint64_t to, uint64_t from, uint64_t size);
void move_pages(uint64_t to, uint64_t from, uint64_t size);
uint64_t first_nonzero(uint64_t address, uint64_t size);
uint64_t first_unaddressable(struct ug_guest *guest, uint64_t address, uint64_t size);
/* Reports the first byte that may not be touched, if there is one, and then gives false. */
bool check_access(struct ug_guest *guest, uint64_t kind, uint64_t address, uint64_t size, uint64_t unit);

/* stack.c */
/* A helper has returned from a function in its stead. */
void returned(struct ug_guest *guest);
/* On the way to a handler or back. The stack pointer is that of the interrupted code. */
void cross_signal_frame(struct ug_guest *guest, uint64_t frame, bool enters);
/* The thread ends, and a later one may get its stack. */
void give_up_stack(struct ug_guest *guest);

/* Only the thread's own stack counts: what lies below another may be anything. */
static inline bool is_below_stack(struct ug_guest *guest, uint64_t address)
{
    const struct ug_checking *state = checking(guest);
    uint64_t sp = guest->registers[UG_RSP];
    return address >= state->lowest && address < sp - UG_RED_ZONE_SIZE && sp <= state->highest &&
           (!state->suspended_sp || address < state->suspended_sp - UG_RED_ZONE_SIZE);
}

/* registers.c */
void define_registers(struct ug_guest *guest, uint64_t registers);
/* Reports a general register whose low bytes are not defined. */
void check_register(struct ug_guest *guest, unsigned number, unsigned size, uint64_t kind, const char *name);

/* reporting.c */
void report_invalid(struct ug_guest *guest, uint64_t kind, uint64_t address, uint64_t size, const char *name);
void report_undefined(struct ug_guest *guest, uint64_t kind, uint64_t address, uint64_t size,
                      const char *name, uint32_t origin);
void report_overlap(struct ug_guest *guest, uint64_t to, uint64_t from, uint64_t size);
/* Reports the first byte that may not be touched, or else if `is_read` the first that is undefined, and gives
 * its address or 0. `kind` is the one for undefined bytes; that for the others is the next. */
uint64_t check_range(struct ug_guest *guest, uint64_t kind, uint64_t address, uint64_t size, bool is_read,
                     const char *name);
/* As first_unaddressable, but it finds memory that is not mapped too. */
uint64_t first_out_of_reach(struct ug_guest *guest, uint64_t address, uint64_t size);
uint64_t ug_ignore_range(struct ug_guest *guest, uint64_t address, uint64_t size, uint64_t is_ignored);
extern uint32_t ignored_lock;

/* mpi.c. At the entry of a function. */
bool is_called_by_mpi(struct ug_guest *guest);

/* requests.c */
void serve(struct ug_guest *guest, uint64_t number, uint64_t words);

/* sharing.c */
extern uint32_t shared_lock, shared_count;
void note_mapping(uint64_t start, uint64_t size, bool shared);
bool is_shared(uint64_t address);

/* After a store that may have left undefined bits. */
static inline void define_if_shared(uint64_t address, uint64_t size)
{
    if (ug_unlikely(shared_count) && is_shared(address))
        set_addressable(address, size, 0);
}

/* signals.c */
void enter_handler(struct ug_guest *guest, uint64_t frame, uint64_t size);
void leave_handler(struct ug_guest *guest, uint64_t frame);

#pragma GCC visibility pop
