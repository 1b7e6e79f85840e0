/* Records calls and returns. Any thread; never inside a signal handler that interrupted it. */
#include "runtime.h"

#include "calls_layouts.h"

static inline size_t ug_read_some(void *to, uint64_t from, size_t size)
{
    return ug_read_bytes(to, from, size);
}

static inline bool ug_read(void *to, uint64_t from, size_t size)
{
    return ug_read_bytes(to, from, size) == size;
}

#include "capture.h"
#include "unwind.h"

#define HINT_COUNT 1024
#define SITE_COUNT 128

/* What a return needs of its call. A hint may be overwritten, and then less of that return is shown. */
struct hint {
    uint64_t stack;
    const struct ug_callee *callee;
    uint64_t arguments[6];
};

/* The last callee with a hint at a site. In deep recursion, it stands in for hints that were overwritten. */
struct site {
    uint64_t return_address;
    const struct ug_callee *callee;
};

struct scratch {
    struct ug_floats floats;
    uint64_t last_slot_call; /* its stack and return addresses, mixed, until anything else is recorded */
    struct site sites[SITE_COUNT];
    struct hint hints[HINT_COUNT] __attribute__((aligned(64)));
};

_Static_assert(sizeof(struct scratch) <= UG_THREAD_SCRATCH_SIZE, "the scratch space is too small");

/* The map from (return address, the hook's word) to a Callee. The controller has hooked each such return. */
uint64_t ug_call_sites;
const struct ug_stack_request *ug_stack_request;

static inline const struct ug_program *program_of(const struct ug_callee *callee)
{
    return (const struct ug_program *)(callee + 1);
}

/* Tail calls share their stack address, and are told apart by `position`. */
static inline struct hint *hint_at(struct scratch *scratch, uint64_t stack, unsigned position)
{
    return &scratch->hints[(stack / 16 + position * (HINT_COUNT / UG_MOST_TAIL_CALLS)) % HINT_COUNT];
}

static void leave_hint(struct scratch *scratch, const struct ug_callee *callee, uint64_t stack,
                       const uint64_t *arguments)
{
    struct hint *hint = hint_at(scratch, stack, 0);
    for (unsigned next = 1; next < UG_MOST_TAIL_CALLS && hint->stack == stack && hint->callee != callee;
         next++)
        hint = hint_at(scratch, stack, next);
    uint64_t return_address = *(uint64_t *)stack;
    scratch->sites[return_address % SITE_COUNT] = (struct site){return_address, callee};
    hint->stack = stack;
    hint->callee = callee;
    for (int index = 0; index < 6; index++)
        hint->arguments[index] = arguments[index];
}

static __attribute__((noinline)) size_t capture_arguments(struct scratch *scratch,
                                                          const struct ug_callee *callee, uint64_t stack,
                                                          const uint64_t *arguments, void *out)
{
    struct ug_values values = {.stack = stack + 8, .fxsave = scratch->floats.bytes};
    for (int index = 0; index < 6; index++)
        values.integer[index] = arguments[index];
    if (program_of(callee)->flags & UG_FLOATS_AT_ENTRY)
        ug_save_float_arguments(&scratch->floats);
    return ug_capture_entry(program_of(callee), &values, out);
}

/* Gives the number of words written. */
static __attribute__((noinline)) size_t capture_stack(const struct ug_stack_request *request,
                                                      const struct ug_frame *frame, uint64_t *words)
{
    const uint64_t *stack = (const uint64_t *)ug_program_stack(frame);
    size_t count = ug_unwind((const void *)(request + 1), *stack, (uint64_t)(stack + 1), frame->rbp, words,
                             request->depth);
    words[count] = request->layout;
    return count + 1;
}

static __attribute__((noinline)) uint64_t first_call(struct ug_thread *thread, uint64_t word,
                                                     uint64_t return_address)
{
    uint64_t start = ug_ticks(), callee = ug_ask(UG_ASK_CALL, word, return_address);
    struct ug_stall_record *stall = ug_reserve(thread, sizeof *stall);
    if (stall) {
        stall->record.kind = UG_RECORD_STALL;
        stall->record.time = ug_ticks();
        stall->ticks = stall->record.time - start;
        ug_commit(thread, &stall->record, sizeof *stall);
    }
    return callee;
}

static inline __attribute__((always_inline)) void
record_call(const struct ug_frame *frame, const uint64_t *arguments, uint64_t pairing_address)
{
    struct ug_thread *thread = ug_current_thread();
    if (!thread)
        return;
    struct scratch *scratch = ug_scratch(thread);
    uint64_t stack = ug_program_stack(frame), return_address = *(uint64_t *)stack;
    uint64_t this_call = stack ^ return_address << 32;
    /* A negative word is for calls through a register, but those through a slot arrive there as well. */
    if (frame->word < 0 && scratch->last_slot_call == this_call)
        return;
    uint64_t sites = __atomic_load_n(&ug_call_sites, __ATOMIC_RELAXED);
    uint64_t known = ug_look_up(sites, return_address, frame->word);
    if (ug_unlikely(!known))
        known = first_call(thread, frame->word, return_address);
    if (known <= UG_CALL_IGNORED)
        return;

    const struct ug_callee *callee = (const struct ug_callee *)known;
    uint32_t flags = callee->flags;
    scratch->last_slot_call = flags & UG_THROUGH_SLOT ? this_call : 0;
    const struct ug_stack_request *request = __atomic_load_n(&ug_stack_request, __ATOMIC_RELAXED);
    size_t room = program_of(callee)->entry_size + (request ? 8 * request->depth + 8 : 0);
    struct ug_call_record *call = ug_reserve(thread, sizeof *call + room);
    if (!call)
        return;
    if (flags & (UG_CAPTURES_RETURN | UG_REPORTS_RESULT))
        leave_hint(scratch, callee, stack, arguments);
    size_t size =
        flags & UG_COUNTED_ONLY ? 0 : capture_arguments(scratch, callee, stack, arguments, call + 1);
    size_t stack_words = request ? capture_stack(request, frame, (uint64_t *)(call + 1) + size / 8) : 0;
    call->stack_words = stack_words;
    call->record.kind = UG_RECORD_CALL;
    call->stack = pairing_address;
    call->return_address = return_address;
    call->callee = callee->id;
    call->record.time = ug_ticks();
    ug_commit(thread, &call->record, sizeof *call + size + 8 * stack_words);
}

static size_t capture_result(struct scratch *scratch, const struct hint *hint,
                             const struct ug_return_record *leaving, struct ug_capture_head *head)
{
    const struct ug_program *program = program_of(hint->callee);
    struct ug_values values = {
        .stack = hint->stack ? hint->stack + 8 : 0,
        .result = {leaving->rax, leaving->rdx},
        .fxsave = scratch->floats.bytes,
        .error = leaving->error,
    };
    for (int index = 0; index < 6; index++)
        values.integer[index] = hint->arguments[index];
    if (program->flags & UG_FLOATS_AT_RETURN)
        ug_save_floats(&scratch->floats);
    head->callee = hint->callee->id;
    head->size = ug_capture_return(program, &values, (uint8_t *)(head + 1));
    return sizeof *head + head->size;
}

/* Gives the record's size, or 0 if the controller has gone. */
static __attribute__((noinline)) size_t follow_hints(struct ug_thread *thread,
                                                     struct ug_return_record *leaving)
{
    struct scratch *scratch = ug_scratch(thread);
    size_t size = sizeof *leaving;
    for (unsigned position = 0; position < UG_MOST_TAIL_CALLS; position++) {
        struct hint *hint = hint_at(scratch, leaving->stack, position);
        if (hint->stack != leaving->stack)
            break;
        if (hint->callee->flags & UG_REPORTS_RESULT)
            ug_ask(UG_ASK_RESULT, hint->callee->id, leaving->rax);
        if (hint->callee->flags & UG_CAPTURES_RETURN) {
            if (!ug_reserve(thread,
                            size + sizeof(struct ug_capture_head) + program_of(hint->callee)->return_size))
                return 0;
            size += capture_result(scratch, hint, leaving, (void *)((char *)leaving + size));
        }
        hint->stack = 0;
    }
    return size;
}

static __attribute__((noinline)) size_t follow_site(struct ug_thread *thread,
                                                    struct ug_return_record *leaving, const struct site *site)
{
    const struct hint hint = {.callee = site->callee};
    if (!ug_reserve(thread,
                    sizeof *leaving + sizeof(struct ug_capture_head) + program_of(hint.callee)->return_size))
        return 0;
    return sizeof *leaving + capture_result(ug_scratch(thread), &hint, leaving, (void *)(leaving + 1));
}

/* Runs for every arrival at a return address. The reader drops those that end no recorded call. */
static inline __attribute__((always_inline)) void record_return(const struct ug_frame *frame,
                                                                uint64_t pairing_address)
{
    uint64_t time = ug_ticks();
    struct ug_thread *thread = ug_current_thread();
    struct ug_return_record *leaving = thread ? ug_reserve(thread, sizeof *leaving) : NULL;
    if (!leaving)
        return;
    struct scratch *scratch = ug_scratch(thread);
    scratch->last_slot_call = 0;
    leaving->record.kind = UG_RECORD_RETURN;
    leaving->record.time = time;
    leaving->stack = ug_program_stack(frame) - 8;
    leaving->rax = frame->rax;
    leaving->rdx = frame->arguments[2];
    /* A return leaves its address below the stack pointer. A catch that jumps here has written over it. */
    uint64_t return_address = *(uint64_t *)(ug_program_stack(frame) - 8);
    leaving->site = (uint32_t)return_address == (uint32_t)frame->word ? frame->word : 0;
    leaving->error = (int32_t)frame->rax == -1 || !frame->rax ? ug_errno() : 0;
    const struct site *site = &scratch->sites[return_address % SITE_COUNT];
    bool hinted = hint_at(scratch, leaving->stack, 0)->stack == leaving->stack;
    size_t size = hinted ? follow_hints(thread, leaving)
                  : site->return_address == return_address && site->callee
                      ? follow_site(thread, leaving, site)
                      : sizeof *leaving;
    leaving->stack = pairing_address;
    if (size)
        ug_commit(thread, &leaving->record, size);
}

void ug_on_call(const struct ug_frame *frame)
{
    record_call(frame, frame->arguments, ug_program_stack(frame));
}

void ug_on_return(const struct ug_frame *frame)
{
    record_return(frame, ug_program_stack(frame) - 8);
}

/* Go moves a goroutine's stack as it grows, so its calls are paired by their distance from the top. A
 * goroutine's record starts with the bounds of its stack (runtime.g). Assembly may not have one at hand. */
static __attribute__((noinline)) uint64_t place_in_goroutine(uint64_t stack, uint64_t goroutine)
{
    uint64_t bounds[2];
    if (!ug_read(bounds, goroutine, sizeof bounds) || stack < bounds[0] || stack >= bounds[1])
        return stack;
    return ((goroutine << 23) - (bounds[1] - stack)) | 1ull << 63; /* so that it is no real address */
}

/* Go passes arguments in rax, rbx, rcx, rdi, rsi and r8, and the goroutine in r14 (its ABIInternal). */
void ug_on_go_call(const struct ug_frame *frame, uint64_t rbx, uint64_t r14)
{
    const uint64_t *saved = frame->arguments;
    const uint64_t arguments[6] = {frame->rax, rbx, saved[3], saved[0], saved[1], saved[4]};
    record_call(frame, arguments, place_in_goroutine(ug_program_stack(frame), r14));
}

void ug_on_go_return(const struct ug_frame *frame, uint64_t rbx, uint64_t r14)
{
    (void)rbx;
    record_return(frame, place_in_goroutine(ug_program_stack(frame) - 8, r14));
}
