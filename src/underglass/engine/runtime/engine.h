/* What a tool's helpers may use. They are freestanding C, linked with the engine's runtime into one image.
 *
 * A helper runs on a stack of its own, on the program's thread, in parallel with other threads. No handler of
 * the program interrupts it. It has no libc and uses no vector register, so the program's are still in the
 * processor. Its data may hold no addresses at link time. Python finds the names that start with ug_. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "engine_layouts.h"
#include "runtime_layouts.h"
#include "translate_layouts.h"
#include "wrapping_layouts.h"
#include "x86.h"

#pragma GCC visibility push(hidden)

#define ug_likely(condition) __builtin_expect(!!(condition), 1)
#define ug_unlikely(condition) __builtin_expect(!!(condition), 0)

/* Defines what `code.call("name")` calls, with the probe's input. Unless it uses ug_jump, the program goes on
 * after the probe, and changes to its registers may be lost. */
#define UG_HELPER(name)                                                                                      \
    __attribute__((aligned(UG_HELPER_ALIGNMENT), used)) void ug_helper_##name(                               \
        __attribute__((unused)) struct ug_guest *guest, __attribute__((unused)) const struct ug_site *site,  \
        __attribute__((unused)) uint64_t input)

/* Defines a hook for Wrappers.wrap or Wrappers.replace. */
#define UG_WRAPPER(name)                                                                                     \
    __attribute__((used)) void ug_wrapper_##name(__attribute__((unused)) struct ug_guest *guest,             \
                                                 __attribute__((unused)) struct ug_wrapped_call *call)

/* A tool may define this, to get the kinds in Tool.helper_events. */
void ug_on_event(struct ug_guest *guest, const struct ug_event *event);

/* And this, for a fault in its own code, which otherwise ends the run. It may change `pc` and give true. */
bool ug_on_helper_fault(struct ug_guest *guest, uint64_t *pc);

void *memcpy(void *to, const void *from, size_t size);
void *memmove(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);

/* Sites and threads */

static inline const void *ug_site_data(const struct ug_site *site)
{
    return site + 1;
}

static inline uint64_t *ug_site_counters(struct ug_guest *guest, const struct ug_site *site)
{
    return (uint64_t *)((char *)guest + site->counters);
}

/* Tool.local_size bytes. They and the shadow registers are zero at first. A block whose thread has ended
 * serves a later one as it is, so set up what must be fresh at UG_EVENT_THREAD_CREATE or
 * UG_EVENT_THREAD_START. */
static inline void *ug_local(struct ug_guest *guest)
{
    return (char *)guest + UG_LOCAL_STORAGE;
}

static inline uint8_t *ug_shadow_registers(struct ug_guest *guest)
{
    return (uint8_t *)guest + UG_SHADOW_REGISTERS;
}

static inline struct ug_guest *ug_current_guest(void)
{
    struct ug_guest *guest;
    __asm__("mov %%gs:%c1, %0" : "=r"(guest) : "i"(offsetof(struct ug_guest, self)));
    return guest;
}

/* Gives each live thread in turn, from NULL to NULL. */
struct ug_guest *ug_next_guest(struct ug_guest *guest);

/* Waits until every other thread is between blocks, in a system call or waiting for the controller, and keeps
 * them from starting another block. Call it with no lock held that a helper might wait for. */
void ug_stop_others(struct ug_guest *guest);
void ug_resume_others(struct ug_guest *guest);

/* Registers and control */

enum { UG_RAX, UG_RCX, UG_RDX, UG_RBX, UG_RSP, UG_RBP, UG_RSI, UG_RDI, UG_R8, UG_R9, UG_R10, UG_R11 };

/* The status flags among these are right only if the program may yet read them. */
static inline uint64_t ug_flags(const struct ug_guest *guest)
{
    return (guest->flags & ~0x8d5ull) | (guest->status >> 8 & 0xd5) | (guest->status & 1) << 11;
}

static inline void ug_set_flags(struct ug_guest *guest, uint64_t flags)
{
    guest->flags = flags;
    guest->status = (flags & 0xd5) << 8 | (flags >> 11 & 1);
}

/* One of the first six integer arguments, at the entry of a function. */
static inline uint64_t ug_argument(const struct ug_guest *guest, unsigned index)
{
    return guest->registers[0x981267 >> 4 * index & 15];
}

/* When the helper returns, the program goes on at `address`, with the registers that the Guest then has. */
static inline void ug_jump(struct ug_guest *guest, uint64_t address, uint32_t variant)
{
    guest->pc = address;
    guest->variant = variant;
    guest->resume = 0;
}

/* Runs the `leave` hooks of the wrapped calls whose return address is at `slot`. */
void ug_end_calls(struct ug_guest *guest, uint64_t slot);

/* At the entry of a function, which the helper has stood in for: return from it. */
static inline void ug_return(struct ug_guest *guest, uint64_t result)
{
    ug_jump(guest, *(const uint64_t *)guest->registers[UG_RSP], 0);
    guest->registers[UG_RSP] += 8;
    guest->registers[UG_RAX] = result;
    ug_end_calls(guest, guest->registers[UG_RSP] - 8);
}

/* Stores the thread's frames, as symbols/unwind/unwind.h describes them, and gives their number. */
size_t ug_stack(struct ug_guest *guest, uint64_t *frames, size_t capacity);

/* For a walk of your own. The address is a new one whenever the modules have changed. */
const struct ug_unwind_directory *ug_unwind_directory(struct ug_guest *guest);

/* Memory */

static inline uint8_t *ug_shadow(uint64_t address)
{
    return (uint8_t *)((address ^ UG_SHADOW_BIT) + UG_SHADOW_OFFSET);
}

/* Whether the program can have memory there, which then has a shadow. */
static inline bool ug_has_shadow(uint64_t address)
{
    return address < UG_SHADOW_START || (address >= UG_SHADOW_END && address < 1ull << 47);
}

/* Zeroed pages, which cost nothing until they are touched. The run ends with a message if there are none. */
void *ug_allocate(size_t size);
void ug_release(void *pages, size_t size);

/* The same at a given address, where it may fail. ug_lack_memory ends the run with that message. */
bool ug_allocate_at(uint64_t address, size_t size);
_Noreturn void ug_lack_memory(size_t size);

/* Marks an instruction that may fault. If it does, control goes on at `to`, with eax zero. */
#define UG_RECOVER(at, to)                                                                                   \
    ".pushsection .rodata.recoveries, \"a\"; .long " at " - ., " to " - .; .popsection;"

/* These never fault. Each of the last two gives the number of bytes that it copied, from the start. */
static inline bool ug_peek_word(uint64_t *word, uint64_t address)
{
    int done = 1;
    __asm__ volatile("1: mov (%2), %1; 2:" UG_RECOVER("1b", "2b")
                     : "+a"(done), "=&r"(*word)
                     : "r"(address)
                     : "memory");
    return done;
}
size_t ug_peek(void *to, uint64_t from, size_t size);
size_t ug_poke(uint64_t to, const void *from, size_t size);

/* Locks, and the controller */

/* A lock is a word that starts as zero. Take yours at UG_EVENT_FORKING; release them at UG_EVENT_FORKED. */
void ug_lock(uint32_t *lock);
void ug_unlock(uint32_t *lock);

/* Waits for Tool.on_message, and gives its result. That takes tens of microseconds. */
uint64_t ug_message(struct ug_guest *guest, uint64_t first, uint64_t second, uint64_t third);

#pragma GCC visibility pop
