/* Runs an instruction both on the processor and through ug_propagate, from a state in one flat layout. */
#include <cpuid.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include "propagate.h"

#define EXPORT __attribute__((visibility("default")))
enum { REGISTERS = UG_SHADOW_VECTORS + 32 * 64, MEMORY = 4096, WORDS = (REGISTERS + MEMORY) / 8 };
enum { RBX = 3, RSP, RBP, RSI, RDI, GATHER_INDEX = 5, OPERANDS = 256 };

/* The C library's would overwrite the vector registers under test. */
void *memcpy(void *to, const void *from, size_t size)
{
    void *start = to;
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
    return start;
}

void *memset(void *to, int byte, size_t size)
{
    void *start = to;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(size) : "a"(byte) : "memory");
    return start;
}

union state {
    uint64_t words[WORDS];
    uint8_t bytes[8 * WORDS];
    struct {
        uint8_t registers[REGISTERS], memory[MEMORY];
    };
};

EXPORT union state rig_values, rig_shadow, rig_missed, rig_excess;
EXPORT _Alignas(4096) uint8_t rig_memory[MEMORY];
EXPORT struct {
    uint64_t dirty, conditions, addresses, outside;
    uint8_t loaded[MEMORY], stored[MEMORY];
} rig_log;

static bool inside(uint64_t offset, size_t size)
{
    rig_log.outside += offset > MEMORY - size;
    return offset <= MEMORY - size;
}

static bool ug_load_shadow(const struct ug_stepper *guest, uint64_t address, size_t size, void *to)
{
    uint64_t offset = address - (uint64_t)rig_memory;
    if (!inside(offset, size))
        return !memset(to, 0, size);
    memset(rig_log.loaded + offset, 1, size);
    return memcpy(to, rig_shadow.memory + offset, size);
}

static void ug_store_shadow(const struct ug_stepper *guest, uint64_t address, size_t size, const void *from)
{
    uint64_t offset = address - (uint64_t)rig_memory;
    if (inside(offset, size)) {
        memset(rig_log.stored + offset, 1, size);
        memcpy(rig_shadow.memory + offset, from, size);
    }
}

static void ug_report_condition(const struct ug_stepper *guest)
{
    rig_log.conditions++;
}

static void ug_report_address(const struct ug_stepper *guest, size_t size)
{
    rig_log.addresses++;
}

/* ---- The processor ---- */

static _Alignas(64) uint8_t area[4096], own_area[4096];
static __attribute__((used)) uint64_t general[16], rflags, own_stack;
static __attribute__((used)) uint8_t *page;
static unsigned component_offsets[8];
static const uint8_t flag_bits[] = {[UG_FLAG_AF] = 4, [UG_FLAG_PF] = 2, [UG_FLAG_OF] = 11,
                                    [UG_FLAG_SF] = 7, [UG_FLAG_ZF] = 6, [UG_FLAG_CF] = 0};

void enter_page(void), leave_page(void);
#define EACH(line)                                                                                           \
    ".set at, 0\n.irp r,rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15\n" line                \
    "\n.set at, at + 8\n.endr\n"
__asm__(".text\n.hidden enter_page, leave_page\n.globl enter_page, leave_page\nenter_page:\n"
        ".irp r,rbx,rbp,r12,r13,r14,r15\npush %\\r\n.endr\nmov %rsp, own_stack(%rip)\npush "
        "rflags(%rip)\npopfq\n" EACH("mov general+at(%rip), %\\r") "jmp *page(%rip)\nleave_page:\n" EACH(
            "mov %\\r, general+at(%rip)") "mov own_stack(%rip), %rsp\npushfq\npop rflags(%rip)\ncld\n"
                                          ".irp r,r15,r14,r13,r12,rbp,rbx\npop %\\r\n.endr\nret");

static void save(uint8_t *to)
{
    __asm__ volatile("xsave64 (%0)" : : "r"(to), "a"(0xe7), "d"(0) : "memory");
}

static void restore(const uint8_t *from)
{
    __asm__ volatile("xrstor64 (%0)" : : "r"(from), "a"(0xe7), "d"(0) : "memory");
}

static void exchange(union state *state, bool to_area, unsigned flat, unsigned component, unsigned at,
                     unsigned size)
{
    if (component > 1 && !component_offsets[component])
        return;
    uint64_t *saved = (uint64_t *)(area + component_offsets[component] + at),
             *words = state->words + flat / 8;
    for (unsigned n = 0; n < size / 8; n++)
        *(to_area ? saved + n : words + n) = to_area ? words[n] : area[512] >> component & 1 ? saved[n] : 0;
}

static void exchange_all(union state *state, bool to_area)
{
    exchange(state, to_area, UG_SHADOW_X87, 0, 32, 128);
    exchange(state, to_area, UG_SHADOW_OPMASKS, 5, 0, 64);
    exchange(state, to_area, UG_SHADOW_VECTORS + 1024, 7, 0, 1024);
    for (unsigned n = 0; n < 16; n++) {
        exchange(state, to_area, UG_SHADOW_VECTORS + 64 * n, 1, 160 + 16 * n, 16);
        exchange(state, to_area, UG_SHADOW_VECTORS + 64 * n + 16, 2, 16 * n, 16);
        exchange(state, to_area, UG_SHADOW_VECTORS + 64 * n + 32, 6, 32 * n, 32);
    }
}

/* st0 to st5 are in use, so that there is room to push. */
static void load(union state *state)
{
    static const uint8_t control[32] = {0x7f, 0x03, 0, 0, 0x3f, [24] = 0x80, 0x1f};
    memcpy(area, control, sizeof control);
    area[3] = state->bytes[UG_SHADOW_X87_CODES] & 0x45;
    area[512] = 3;
    for (unsigned component = 2; component < 8; component++)
        area[512] |= !!component_offsets[component] << component;
    exchange_all(state, true);
    memcpy(general, state->words, sizeof general);
    memcpy(rig_memory, state->memory, MEMORY);
    rflags = 0x202;
    for (unsigned flag = 0; flag < 6; flag++)
        rflags |= (uint64_t)(state->bytes[UG_SHADOW_FLAGS + flag] & 1) << flag_bits[flag];
    restore(area);
}

static sigjmp_buf escape;

static void on_fault(int number)
{
    siglongjmp(escape, 1);
}

/* False if the instruction faults. */
static bool execute(union state *state)
{
    if (sigsetjmp(escape, 0)) {
        restore(own_area);
        return false;
    }
    load(state);
    enter_page();
    save(area);
    restore(own_area);
    exchange_all(state, false);
    for (unsigned n = 0, top = area[3] >> 3 & 7; n < 8; n++)
        if (!(area[4] >> (top + n) % 8 & 1))
            memset(state->bytes + UG_SHADOW_X87 + 16 * n, 0, 16);
    state->bytes[UG_SHADOW_X87_CODES] = area[3] & 0x45;
    memcpy(state->words, general, sizeof general);
    memcpy(state->memory, rig_memory, MEMORY);
    for (unsigned flag = 0; flag < 6; flag++)
        state->bytes[UG_SHADOW_FLAGS + flag] = rflags >> flag_bits[flag] & 1;
    return true;
}

static const int faults[] = {SIGILL, SIGSEGV, SIGBUS, SIGFPE};
static struct sigaction old_actions[4];
static stack_t old_stack;

static void begin(const uint8_t *code, size_t size)
{
    static uint8_t stack[1 << 16];
    if (!page) {
        page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (unsigned component = 2, a, c, d; component < 8; component++)
            if (component != 3 && component != 4)
                __cpuid_count(13, component, a, component_offsets[component], c, d);
    }
    void (*back)(void) = leave_page;
    memcpy(page, code, size);
    memcpy(page + size, "\xff\x25\0\0\0\0", 6); /* jmp [rip] */
    memcpy(page + size + 6, &back, 8);
    save(own_area);
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, &old_stack);
    for (unsigned n = 0; n < 4; n++)
        sigaction(faults[n], &(struct sigaction){.sa_handler = on_fault, .sa_flags = SA_ONSTACK | SA_NODEFER},
                  &old_actions[n]);
}

static void end(void)
{
    for (unsigned n = 0; n < 4; n++)
        sigaction(faults[n], &old_actions[n], 0);
    sigaltstack(&old_stack, 0);
}

static uint64_t dirty_mask(void)
{
    uint64_t dirty = 0;
    for (unsigned at = 0; at < REGISTERS; at += 8) {
        unsigned bit = at >= UG_SHADOW_VECTORS   ? UG_DIRTY_VECTORS + (at - UG_SHADOW_VECTORS) / 64
                       : at >= UG_SHADOW_OPMASKS ? UG_DIRTY_OPMASKS + (at - UG_SHADOW_OPMASKS) / 8
                       : at > UG_SHADOW_FLAGS    ? UG_DIRTY_X87
                                                 : at / 8;
        dirty |= (uint64_t)!!rig_shadow.words[at / 8] << bit;
    }
    return dirty;
}

/* False if the dirty mask comes out wrong. */
static bool propagate(const void *program)
{
    static uint64_t shadow[UG_SHADOW_SIZE / 8];
    memset(&rig_log, 0, sizeof rig_log);
    memset(shadow, 0x5a, sizeof shadow);
    memcpy(shadow, rig_shadow.registers, REGISTERS);
    rig_log.dirty = dirty_mask();
    load(&rig_values);
    ug_propagate(&(struct ug_stepper){shadow, &rig_log.dirty, general, rflags, (uint64_t)rig_memory,
                                      (uint64_t)rig_memory},
                 program);
    restore(own_area);
    memcpy(rig_shadow.registers, shadow, REGISTERS);
    return rig_log.dirty == dirty_mask();
}

enum verdict { PASSED, WRONG_DIRTY_MASK, UNSOUND, UNSEEN_STORE, PESSIMISTIC, NEVER_RAN };

/* Takes rig_shadow through one instruction, and rig_values too if `runs`. */
EXPORT enum verdict rig_step(const uint8_t *code, size_t size, const void *program, bool runs)
{
    begin(code, size);
    enum verdict verdict = !propagate(program)             ? WRONG_DIRTY_MASK
                           : runs && !execute(&rig_values) ? NEVER_RAN
                                                           : PASSED;
    end();
    return verdict;
}

/* ---- Trials ---- */

static uint64_t seed;

static uint64_t draw(void)
{
    uint64_t x = seed += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

/* Equal, small and extreme values are where rules go wrong. */
static uint64_t draw_value(unsigned style, uint64_t common)
{
    switch (style) {
    case 0:
        return draw();
    case 1:
        return common ^ (draw() & 1) << draw() % 64;
    case 2:
        return draw() & 0x0101010101010101;
    case 3:
        return draw() % 70;
    case 4:
        return -(draw() % 4);
    default:
        return (draw() & 1) << draw() % 64;
    }
}

struct input {
    uint32_t offset, size;
};

EXPORT void rig_aim_pointers(void)
{
    static const uint8_t pointers[] = {RBX, RSI, RDI, RSP, RBP};
    for (unsigned n = 0; n < sizeof pointers; n++)
        rig_values.words[pointers[n]] = (uint64_t)rig_memory + OPERANDS + 64 * n;
}

static void draw_state(const struct input *inputs, unsigned count)
{
    unsigned style = draw() % 8;
    uint64_t common = draw();
    for (unsigned n = 0; n < count; n++)
        for (unsigned at = inputs[n].offset & ~7; at < inputs[n].offset + inputs[n].size; at += 8)
            rig_values.words[at / 8] = draw_value(style < 6 ? style : draw() % 6, common);
    for (unsigned n = 0; n < 8; n++) {
        rig_values.words[UG_SHADOW_X87 / 8 + 2 * n + 1] = 0x3ffe + draw() % 4;
        rig_values.words[UG_SHADOW_X87 / 8 + 2 * n] |= (uint64_t)(style < 2) << 63;
        rig_values.words[UG_SHADOW_VECTORS / 8 + 8 * GATHER_INDEX + n] = draw() % 16 * 4;
    }
    rig_values.words[UG_SHADOW_FLAGS / 8] = draw() & UG_ALL_FLAGS;
    rig_aim_pointers();
    memset(&rig_shadow, 0, sizeof rig_shadow);
}

/* A few bits, often near each other. Gives their number. */
static unsigned draw_bits(const struct input *inputs, unsigned count, unsigned *bits)
{
    unsigned found = 0, place = draw();
    for (unsigned left = 1 + draw() % 4; left--;) {
        struct input input = inputs[draw() % count];
        place = draw() % 2 ? place ^ draw() % 4 : draw() % 3 ? draw() : draw() % 8;
        unsigned bit =
            8 * input.offset + (input.offset / 8 == UG_SHADOW_FLAGS / 8 ? 0 : place % (8 * input.size));
        if (!(rig_shadow.bytes[bit / 8] >> bit % 8 & 1))
            bits[found++] = bit;
        rig_shadow.bytes[bit / 8] |= 1 << bit % 8;
    }
    return found;
}

static enum verdict trial(const void *program, const struct input *inputs, unsigned count,
                          uint64_t ignored_flags, bool exact)
{
    static union state first, next;
    unsigned bits[4], bit_count;
    draw_state(inputs, count);
    bit_count = draw_bits(inputs, count, bits);
    if (!propagate(program))
        return WRONG_DIRTY_MASK;
    if (rig_log.conditions || rig_log.addresses || rig_log.outside)
        return NEVER_RAN;
    union state *changed = &rig_missed;
    memset(changed, 0, sizeof *changed);
    for (unsigned flips = 0; flips < 1u << bit_count; flips++) {
        union state *state = flips ? &next : &first;
        memcpy(state, &rig_values, sizeof *state);
        for (unsigned n = 0; n < bit_count; n++)
            state->bytes[bits[n] / 8] ^= (flips >> n & 1) << bits[n] % 8;
        if (!execute(state))
            return NEVER_RAN;
        for (unsigned n = 0; flips && n < WORDS; n++)
            changed->words[n] |= state->words[n] ^ first.words[n];
    }
    for (unsigned n = 0; n < MEMORY; n++)
        if (first.memory[n] != rig_values.memory[n] && !rig_log.stored[n])
            return UNSEEN_STORE;
    uint64_t missed = 0, excess = 0;
    for (unsigned n = 0; n < WORDS; n++) {
        uint64_t compared = n == UG_SHADOW_FLAGS / 8 ? UG_ALL_FLAGS & ~ignored_flags : ~0ull,
                 shadow = rig_shadow.words[n];
        if (n == UG_SHADOW_X87_CODES / 8 && shadow)
            compared = 0; /* one shadow serves all the codes */
        excess |= rig_excess.words[n] = shadow & ~changed->words[n] & compared;
        missed |= rig_missed.words[n] = changed->words[n] & ~shadow & compared;
    }
    return missed ? UNSOUND : exact && excess ? PESSIMISTIC : PASSED;
}

/* Makes a few input bits undefined, runs the instruction with every setting of them, and compares the bits
 * that change with those marked undefined. */
EXPORT enum verdict rig_trials(const uint8_t *code, size_t size, const void *program,
                               const struct input *inputs, unsigned count, uint64_t ignored_flags, bool exact,
                               unsigned trials, uint64_t from_seed)
{
    enum verdict verdict = NEVER_RAN;
    seed = from_seed;
    begin(code, size);
    while (trials-- && (verdict == PASSED || verdict == NEVER_RAN)) {
        enum verdict found = trial(program, inputs, count, ignored_flags, exact);
        verdict = found == NEVER_RAN ? verdict : found;
    }
    end();
    return verdict;
}
