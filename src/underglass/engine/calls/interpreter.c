/* Runs the programs that the table of system calls is compiled to. nodes.py defines the operations.
 * It keeps no state, and trusts no count or pointer of the target's. */
#include <asm/unistd.h>

#include "calls.h"
#include "rings.h"
#include "runtime.h"

#include "call_table.h"

enum {
    CALLS = sizeof programs / sizeof *programs,
    LONGEST_TRANSFER = 0x7ffff000, /* read(2) */
    /* More than the kernel takes in one call: 1024 messages of 1024 buffers, or 6 MiB of arguments. */
    MOST_STEPS = 1 << 22,
    CHUNK = 64,
};

struct run {
    struct ug_guest *thread;
    int64_t steps_left;
    bool unknown;
    int64_t variables[UG_CALL_VARIABLES];
};

static int64_t load(uint64_t address, size_t size)
{
    int64_t value = 0;
    return ug_peek(&value, address, size) == size ? value : 0;
}

static int64_t scan(struct run *run, uint64_t address, size_t size, int64_t most)
{
    int64_t count = 0;
    while (count < most && run->steps_left-- > 0) {
        uint8_t bytes[CHUNK];
        uint64_t start = address + count * size;
        /* An aligned chunk lies in one page, so it is readable in whole or not at all. */
        size_t wanted = size == 1 ? CHUNK - start % CHUNK : size;
        if (ug_peek(bytes, start, wanted) < wanted)
            return count + 1;
        for (size_t offset = 0; offset < wanted; offset += size) {
            uint8_t bits = 0;
            for (size_t index = 0; index < size; index++)
                bits |= bytes[offset + index];
            if (++count == most || !bits)
                return count;
        }
    }
    return count;
}

static int64_t semaphores(int64_t set)
{
    enum { IPC_STAT = 2, WORDS = 13, SEM_NSEMS = 10 };
    uint64_t state[WORDS];
    return ug_syscall(__NR_semctl, set, 0, IPC_STAT, (uint64_t)state) < 0 ? 0 : state[SEM_NSEMS];
}

static int64_t map_info(int64_t map, uint64_t offset)
{
    enum { BPF_OBJ_GET_INFO_BY_FD = 15 };
    uint32_t info[4] = {0};
    struct {
        uint32_t descriptor, size;
        uint32_t *info;
    } request = {map, sizeof info, info};
    ug_syscall(__NR_bpf, BPF_OBJ_GET_INFO_BY_FD, (uint64_t)&request, sizeof request, 0);
    return info[offset / sizeof *info];
}

static void report(struct run *run, enum operation operation, const char *name, uint64_t address,
                   int64_t size)
{
    if (size > LONGEST_TRANSFER)
        size = LONGEST_TRANSFER;
    if (size > 0 && address + size < address)
        size = ~address;
    if (size <= 0)
        return;
    if (operation == READS)
        ug_on_call_reads(run->thread, name, address, size);
    else if (operation == MAY_WRITE)
        ug_on_call_may_write(run->thread, name, address, size);
    else
        ug_on_call_wrote(run->thread, address, size);
}

/* The operations that only need the values of their first two operands. */
static int64_t apply(struct run *run, const struct ug_call_node *node, int64_t a, int64_t b)
{
    enum { F_GETFL = 3 };
    int64_t word;
    switch (node->operation) {
    case LOAD:
        return load(a, node->size);
    case READABLE:
        return ug_peek(&word, a, 1);
    case SCAN:
        return scan(run, a, node->size, b);
    case SIGNED:
        return (int32_t)a;
    case ADD:
        return (uint64_t)a + b;
    case SUBTRACT:
        return (uint64_t)a - b;
    case MULTIPLY:
        return __builtin_mul_overflow(a, b, &word) ? INT64_MAX : word;
    case AND:
        return a & b;
    case OR:
        return a | b;
    case SHIFT_RIGHT:
        return a >> b;
    case LESS:
        return a < b;
    case EQUAL:
        return a == b;
    case MINIMUM:
        return (uint64_t)a < (uint64_t)b ? a : b;
    case OPEN_FLAGS:
        return ug_syscall(__NR_fcntl, a, F_GETFL, 0, 0);
    case SEMAPHORES:
        return semaphores(a);
    case MAP_INFO:
        return map_info(a, b);
    }
    __builtin_trap();
}

static int64_t evaluate_branch(struct run *run, const struct ug_call_node *node);

/* Most nodes are leaves, which are not worth a call. */
static inline int64_t evaluate(struct run *run, unsigned index)
{
    const struct ug_call_node *node = &nodes[index];
    if (node->operation == CONSTANT)
        return (int16_t)node->c * (1LL << 32) | (uint32_t)node->b << 16 | node->a;
    return node->operation == VARIABLE ? run->variables[node->a] : evaluate_branch(run, node);
}

static int64_t evaluate_branch(struct run *run, const struct ug_call_node *node)
{
    switch (node->operation) {
    case SET:
        return run->variables[node->a] = evaluate(run, node->b);
    case THEN:
        evaluate(run, node->a);
        return evaluate(run, node->b);
    case IF:
        return evaluate(run, evaluate(run, node->a) ? node->b : node->c);
    case WHILE:
        while (evaluate(run, node->a) && run->steps_left-- > 0)
            evaluate(run, node->b);
        return 0;
    case UNKNOWN:
        return run->unknown = true;
    case ARGUMENT:
        ug_on_call_argument(run->thread, names + evaluate(run, node->a), node->b, node->size);
        return 0;
    case READS:
    case MAY_WRITE:
    case WROTE:
        report(run, node->operation, names + evaluate(run, node->a), evaluate(run, node->b),
               evaluate(run, node->c));
        return 0;
    default:
        return apply(run, node, evaluate(run, node->a), evaluate(run, node->b));
    }
}

/* `remembered` is NULL before the call. */
static void execute(struct run *run, unsigned program, struct ug_guest *thread,
                    const struct ug_system_call *call, const int64_t *remembered)
{
    run->thread = thread;
    run->steps_left = MOST_STEPS;
    run->unknown = false;
    for (int index = 0; index < UG_CALL_RESULT_VARIABLE; index++)
        run->variables[index] = call->arguments[index];
    run->variables[UG_CALL_RESULT_VARIABLE] = remembered ? call->result : 0;
    for (int index = 0; index < UG_CALL_REMEMBERED; index++)
        run->variables[UG_CALL_FIRST_REMEMBERED + index] = remembered ? remembered[index] : 0;
    evaluate(run, program);
}

bool ug_call_known(const struct ug_system_call *call)
{
    if (call->number >= CALLS)
        return false;
    unsigned program = programs[call->number].known;
    if (ug_likely(!program))
        return true;
    struct run run;
    execute(&run, program, NULL, call, NULL);
    return !run.unknown && ug_rings_have_room(call);
}

void ug_call_before(struct ug_guest *thread, struct ug_system_call *call)
{
    if (call->number >= CALLS)
        return;
    struct run run;
    execute(&run, programs[call->number].before, thread, call, NULL);
    for (int index = 0; index < UG_CALL_REMEMBERED; index++)
        call->remembered[index] = run.variables[UG_CALL_FIRST_REMEMBERED + index];
    if (call->number == __NR_io_uring_enter)
        ug_rings_enter(thread, call);
}

void ug_call_after(struct ug_guest *thread, const struct ug_system_call *call)
{
    if (call->number >= CALLS)
        return;
    struct run run;
    execute(&run, programs[call->number].after, thread, call, call->remembered);
    ug_rings_update(thread, call);
}

void ug_call_submission(struct ug_guest *thread, uint64_t address)
{
    struct run run;
    execute(&run, SUBMISSION_PROGRAM, thread, &(struct ug_system_call){.arguments = {address}}, NULL);
}
