"""The API for tools: probes, callbacks, events, counters, stacks, shadows and `ug.run`."""

import operator
import os
import signal
import struct
from pathlib import Path

import pytest

import underglass as ug
from underglass.engine.events import KINDS

WORD = (1 << 64) - 1
PRELUDE = r"""
    #define _GNU_SOURCE
    #include <pthread.h>
    #include <signal.h>
    #include <stdarg.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/mman.h>
    #include <sys/wait.h>
    #include <ucontext.h>
    #include <unistd.h>
    #define KEPT __attribute__((noipa))
    #define MARK "nopl 0x1234(%%rax);"
    KEPT long f(long a, long b) { return a; }
    static long request(long otherwise, long number, long first, long second)
    {
        volatile long words[6] = {number, first, second};
        asm volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi; xchgq %%rbx, %%rbx"
                     : "+d"(otherwise) : "a"(words) : "cc", "memory");
        return otherwise;
    }
"""
MARK = bytes.fromhex("0f 1f 80 34 12 00 00")


def in_main(block):
    return block.module and block.module.name == "program"


class Marked(ug.Tool):
    """Gives `attach` the tool and each instruction that follows a MARK. `note` keeps its inputs."""

    local_size = 4096

    def __init__(self, attach):
        self.attach, self.notes = attach, []

    def instrument(self, block):
        for before, instruction in zip(block.instructions, block.instructions[1:], strict=False):
            if before.code == MARK:
                self.attach(self, instruction)

    def note(self, thread, input):
        self.notes.append(input)

    def note_local(self, thread, _):
        self.notes.append(struct.unpack("64Q", thread.process.read(thread.local, 512)))


@pytest.fixture
def run(compile_c):
    def run(source, tool, flags="-O1 -static -mno-red-zone", status=0, **options):
        assert ug.run(compile_c(PRELUDE + source, flags), tool, **options).status == status
        return tool

    return run


@ug.probe
def call(code, helper):
    code.call(helper)


# Probes

PAIRS = [(0, 1), (5, 5), (1000, 7), (3, 63), (WORD, 2), (1 << 63, WORD), (0x1234_5678_9ABC, 0xFFFF_FFFF)]
EACH_PAIR = f"""
    unsigned long pairs[][2] = {{{", ".join(f"{{{a}ul, {b}ul}}" for a, b in PAIRS)}}};
    int main(void) {{
        for (int i = 0; i < {len(PAIRS)}; i++)
            asm volatile(MARK "nop" : : "D"(pairs[i][0]), "S"(pairs[i][1]));
    }}"""
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor]
ARITHMETIC += [operator.floordiv, operator.mod, lambda a, b: a << (b & 63), lambda a, b: a >> (b & 63)]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def arithmetic(a, b):
    results = [op(a, other) for other in (b, 3, 1 << 40, WORD) for op in ARITHMETIC]
    return results + [op(9, b) for op in ARITHMETIC[:6]]


def test_each_operator_gives_what_python_does(run):
    @ug.probe
    def compute(code):
        for index, value in enumerate(arithmetic(code.register("rdi"), code.register("rsi"))):
            code.store(code.local + 8 * index, value)  # all are live at once, so some must be spilled

    tool = run(EACH_PAIR, Marked(lambda tool, it: (it.before(compute()), it.before(tool.note_local))))
    for (a, b), found in zip(PAIRS, tool.notes, strict=True):
        expected = [value & WORD for value in arithmetic(a, b)]
        assert list(found[: len(expected)]) == expected


def test_each_comparison_gives_what_python_does(run):
    def outcomes(a, b):
        return [op(a, other) for other in (b, 5, 1 << 63, WORD) for op in COMPARISONS]

    @ug.probe
    def compare(code):
        for index, condition in enumerate(outcomes(code.register("rdi"), code.register("rsi"))):
            code.store(code.local + 8 * index, 0)
            with code.when(condition):
                code.store(code.local + 8 * index, 1)

    tool = run(EACH_PAIR, Marked(lambda tool, it: (it.before(compare()), it.before(tool.note_local))))
    assert [list(found[:24]) for found in tool.notes] == [outcomes(a, b) for a, b in PAIRS]


def test_loads_and_stores_of_each_size(run):
    @ug.probe
    def copy(code):
        for index, size in enumerate((1, 2, 4, 8)):
            code.store(code.local + 8 * index, code.load(code.input, size))
            code.store(code.local + 32 + 8 * index, code.load(code.input), size)
        code.add(code.input, 2)

    source = """
        long x = 0x8899aabbccddeeff;
        int main(void) { long y; asm volatile(MARK "mov %1, %0" : "=r"(y) : "m"(x)); return (char)y != 1; }"""
    tool = run(source, Marked(lambda tool, it: (it.before(copy(), *it.accesses), it.after(tool.note_local))))
    assert tool.notes[0][:8] == (0xFF, 0xEEFF, 0xCCDDEEFF, 0x8899AABBCCDDEEFF) * 2


def test_the_programs_registers_and_flags_survive_a_greedy_probe(run):
    @ug.probe
    def greedy(code):
        values = [code.register(number) * 3 // (code.register("rcx") | 1) for number in range(16)]
        code.store(code.local, sum(values[1:], values[0]))

    class Everywhere(ug.Tool):
        local_size = 8

        def instrument(self, block):
            for instruction in block.instructions:
                instruction.before(greedy())
                if instruction.kind == "plain":
                    instruction.after(greedy())

    source = """
        int compare(const void *a, const void *b) { return *(int *)a - *(int *)b; }
        int main(void) {
            int numbers[100];
            for (int i = 0; i < 100; i++) numbers[i] = i * 37 % 100;
            qsort(numbers, 100, sizeof(int), compare);
            for (int i = 0; i < 100; i++) if (numbers[i] != i) return 1;
            char carry, overflow;
            asm("mov $0x80, %%cl; add %%cl, %%cl; jmp 1f; 1: nop; setc %0; seto %1"
                : "=d"(carry), "=b"(overflow) : : "rcx", "cc");
            return 40 + carry + overflow;
        }"""
    run(source, Everywhere(), status=42)


def test_inputs_of_branches_and_jumps(run):
    def attach(tool, instruction):
        instruction.before(tool.note, "taken" if instruction.kind == "branch" else "target")
        if instruction.kind != "branch":
            instruction.before(tool.note, instruction.address + len(instruction.code))

    source = """
        int main(void) {
            for (volatile long i = 0; i < 3; i++)
                asm volatile("cmp $1, %0;" MARK "je 1f; nop; 1:" : : "r"(i));
            asm volatile("lea 1f(%%rip), %%rcx;" MARK "jmp *%%rcx; 1:" : : : "rcx");
        }"""
    *taken, target, following = run(source, Marked(attach), "-O1").notes
    assert (taken, target) == ([0, 1, 0], following)


def test_a_probe_switches_to_another_variant_for_the_rest_of_a_block(run):
    @ug.probe
    def if_odd(code):
        with code.when(code.register("rdi") & 1 != 0):
            code.switch(2)

    class Switcher(Marked):
        def instrument(self, block):
            if "f" in block.names and not block.variant:
                block.before(if_odd())
            if "f" in block.names:
                block.before(self.slow if block.variant == 2 else self.fast)

        def fast(self, thread, _):
            self.notes.append(("fast", thread.argument(0)))

        def slow(self, thread, _):
            self.notes.append(("slow", thread.argument(0)))

    tool = run("int main(void) { return f(2, 0) + f(3, 0) + f(4, 0); }", Switcher(None), status=9)
    assert tool.notes == [("fast", 2), ("slow", 3), ("fast", 4)]


@pytest.mark.parametrize(
    ("attach", "message"),
    [
        (lambda it: it.before("absent"), r"no UG_HELPER\(absent\)"),
        (lambda it: it.with_shadows(), r"set Tool\.shadow"),
        (lambda it: it.before(call), "call cannot be attached"),
        (lambda it: it.before(call(print)), "cannot call <built-in"),
        (lambda it: it.before(call("callback"), "taken"), 'has no "taken"'),
        (lambda it: it.before(ug.probe(lambda code: bool(code.input == 0))()), "code.when"),
        (lambda it: it.before(ug.probe(lambda code: code.load(code.input, 3))()), "cannot load 3 bytes"),
        (lambda it: it.before(ug.probe(lambda code: code.switch(200))()), "no variant 200"),
        (lambda it: it.before(ug.probe(lambda code: code.count())()), "counters"),
    ],
)
def test_mistakes_in_probes_are_explained(run, attach, message):
    with pytest.raises(ug.ToolError, match=message):
        run('int main(void) { asm volatile(MARK "nop" : :); }', Marked(lambda _, it: attach(it)))


# Counters


class CallCounter(ug.Tool):
    count = staticmethod(ug.probe(lambda code: (code.count(), code.count(1, code.register("rsi")))))

    def __init__(self):
        self.totals = []

    def instrument(self, block):
        if "f" in block.names:
            block.before(self.count(), counters=block.counters(2, ("f", 1)))

    def finish(self, process):
        self.totals += [(each.module.name, each.label, each.values) for each in process.counts()]


def test_counters_are_exact_under_threads(run):
    source = """
        void *work(void *_) { for (int i = 0; i < 200000; i++) f(0, 3); return 0; }
        int main(void) {
            pthread_t threads[4];
            for (int round = 0; round < 2; round++) {
                for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, work, 0);
                for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
            }
        }"""
    assert run(source, CallCounter()).totals == [("program", ("f", 1), [1_600_000, 4_800_000])]


def test_a_child_counts_on_from_its_parent(run):
    source = "int main(void) { f(0, 1); if (!fork()) f(0, 10), _exit(0); wait(0); f(0, 100); f(0, 0); }"
    assert [values for *_, values in run(source, CallCounter()).totals] == [[2, 11], [3, 101]]


# Events


class Listener(ug.Tool):
    events = tuple(KINDS)

    def __init__(self):
        self.seen, self.lives = [], []

    def on_event(self, thread, event):
        self.seen.append((event, thread.number))
        if event.kind == "request" and event.detail == 0x5555:
            thread.answer(sum(struct.unpack("2q", thread.process.read(event.address, 16))))

    def start(self, process, parent):
        self.lives.append(("start", bool(parent)))

    def on_module(self, process, module):
        if module.is_main:
            self.lives.append(("module", module.name))

    def before_exec(self, process):
        self.lives.append(("exec", process.command[0].rpartition("/")[2]))

    def finish(self, process):
        self.lives.append(("finish", process.status))

    def of(self, kind):
        return [event[1:] for event, _ in self.seen if event.kind == kind]


def test_shmdt_unmaps_what_is_left_of_the_segment(run):
    source = """
        #include <sys/shm.h>
        int main(void) {
            int id = shmget(IPC_PRIVATE, 4 * 4096, 0600);
            char *at = shmat(id, (void *)0x70000000, SHM_RDONLY);
            shmctl(id, IPC_RMID, 0);
            mmap(at + 4096, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
            return !shmdt(at + 4096) || shmdt(at) || at[4096];
        }"""
    tool, at = run(source, Listener()), 0x70000000
    assert (at, 4 * 4096, 1, "shared") in tool.of("map")
    assert [each[:2] for each in tool.of("unmap") if each[0] >> 16 == at >> 16] == [
        (at, 4096),
        (at + 8192, 8192),
    ]


def test_every_kind_of_event(run):
    source = """
        void *work(void *_) { return 0; }
        void handler(int number) {}
        void leave(int number) { _exit(3); }
        int main(void) {
            char *at = (char *)0x70000000;
            mmap(at, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
            int ends[2]; pipe(ends); write(ends[1], at, 5); read(ends[0], at + 100, 50);
            mprotect(at, 8192, PROT_READ);
            mremap(at, 8192, 8192, MREMAP_MAYMOVE | MREMAP_FIXED, at + 0x10000);
            pthread_t thread; pthread_create(&thread, 0, work, 0); pthread_join(thread, 0);
            signal(SIGUSR1, handler); raise(SIGUSR1);
            if (!fork()) { signal(SIGSEGV, leave); *at = 1; }
            wait(0);
            return request(0, 0x5555, 3, 4);
        }"""
    tool, at = run(source, Listener(), status=7), 0x70000000
    assert {event.kind for event, _ in tool.seen} == set(KINDS)
    assert (at, 8192, 3, "") in tool.of("map")
    assert (at, 8192, 1, "") in tool.of("protect")
    assert tool.of("remap") == [(at + 0x10000, 8192, at, "")]
    assert (at, 8192, 0, "") in tool.of("unmap")
    assert (at, 5, 0, "write(buf)") in tool.of("call_reads")
    assert (at + 100, 50, 0, "read(buf)") in tool.of("call_may_write")
    assert (at + 100, 5) in [each[:2] for each in tool.of("call_wrote")]
    assert (7, 4, 0, "write(fd)") in tool.of("call_argument")
    assert (5, 0, 1, "") in tool.of("call_return")
    assert [number for event, number in tool.seen if event.kind == "thread_start"] == [1, 2]
    assert tool.of("thread_create")[0][0] == tool.of("thread_exit")[0][0]
    assert [address for address, *_ in tool.of("fault")] == [at]
    [(frame, _, number, _), _] = tool.of("signal")
    assert (number, tool.of("signal_return")[0][0]) == (signal.SIGUSR1, frame)
    assert sorted(bool(detail) for _, _, detail, _ in tool.of("forked")) == [False, True]
    assert [detail for _, _, detail, _ in tool.of("exit")] == [3, 7]
    assert tool.lives == [
        ("start", False),
        ("module", "program"),
        ("start", True),
        ("finish", 3),
        ("finish", 7),
    ]


def test_an_exec_that_is_followed_starts_another_process(run):
    source = 'int main(int count, char **words) { if (count == 1) execl(words[0], "again", "", 0); abort(); }'
    tool = run(
        source, Listener(), status=-signal.SIGABRT, options=["--trace-children=yes", "--log-file=/dev/null"]
    )
    first = [("start", False), ("module", "program")]
    assert tool.lives == [*first, ("exec", "program"), ("finish", None), *first, ("finish", -signal.SIGABRT)]


def test_client_requests(run, tmp_path):
    source = r"""
        long say(const char *format, ...) {
            va_list rest; va_start(rest, format);
            return request(0, 0x1403, (long)format, (long)&rest);
        }
        int main(void) {
            return (request(0, 0x1001, 0, 0) != 1) + 2 * (request(9, 0x7777, 0, 0) != 9)
                + 4 * (say("%s %d %#lx %.1f\n", "one", -2, 255l, 4.5) != 16);
        }"""
    run(source, ug.Tool(), options=[f"--log-file={tmp_path}/log"])
    assert (tmp_path / "log").read_text().endswith("** one -2 0xff 4.5\n")


# Stacks


def test_a_callback_sees_the_stack_and_the_registers(run):
    class Looker(Marked):
        def note(self, thread, _):
            self.notes += [[(each.function, each.file) for each in thread.stack()], thread.registers["rdi"]]
            thread.process.write(thread.registers["rsi"], b"\x05")

    source = """
        KEPT void inner(char *to) { asm volatile(MARK "nop" : : "D"(77), "S"(to) : "memory"); }
        KEPT int outer(void) { char x = 0; inner(&x); return x; }
        int main(void) { return outer() + 1; }"""
    tool = run(source, Looker(lambda tool, it: it.before(tool.note)), "-O1 -g", status=6)
    assert tool.notes == [[(name, "program.c") for name in ("inner", "outer", "main")], 77]


def test_moves_of_the_stack_pointer(run):
    moves = {
        "push %rax": -8,
        "pushw $1": -2,
        "pop %rax": 8,
        "sub $0x1000, %rsp": -0x1000,
        "sub $-128, %rsp": 128,
        "add $24, %rsp": 24,
        "lea -16(%rsp), %rsp": -16,
        "enter $32, $0": -40,
        "push %rsp": -8,
        "cmp $8, %rsp": 0,
        "mov %rsp, %rbp": 0,
        **dict.fromkeys(["pop %rsp", "leave", "and $-16, %rsp", "sub %rax, %rsp"], "computed"),
        **dict.fromkeys(["xchg %rsp, %rax", "lea 8(%rbp), %rsp", "add $8, %esp"], "computed"),
        "ret $16": 24,
    }
    body = "".join(f'MARK "{each.replace("%", "%%")};"' for each in moves)
    source = f'int main(void) {{ asm volatile("test %%rsp, %%rsp; jnz 1f;" {body} "1:" : :); }}'
    found = {}
    run(source, Marked(lambda _, it: found.update({it.address: it.stack_move})))
    assert [found[address] for address in sorted(found)] == list(moves.values())


def test_switches_of_stack_are_seen_as_the_manual_says(run):
    @ug.probe
    def remember(code):
        code.store(code.local, code.register("rsp"))

    @ug.probe
    def if_far(code, method):
        with code.when(code.register("rsp") - code.load(code.local) + (1 << 21) > 1 << 22):
            code.call(method)

    class Switches(Marked):
        def instrument(self, block):
            for instruction in block.instructions:
                if instruction.stack_move == "computed":
                    instruction.before(remember())
                    instruction.after(if_far(self.switched))

        def switched(self, thread, _):
            self.notes.append(thread.registers["rsp"] < 1 << 32)

    source = """
        ucontext_t first, second; char stack[1 << 16];
        void other(void) { swapcontext(&second, &first); }
        int main(int count, char **_) {
            f((long)alloca(1000 * count), 0);
            getcontext(&second); second.uc_stack = (stack_t){stack, 0, sizeof stack};
            makecontext(&second, other, 0); swapcontext(&first, &second);
        }"""
    assert run(source, Switches(None)).notes == [True, False]


# Shadows and lanes


@ug.probe
def follow(code, flow):
    for start in range(0, flow.destination.size, 8):
        size = min(8, flow.destination.size - start)
        value = code.load_shadow(flow.sources[0].part(start, size)) if flow.rule == ug.Rule.COPY else 0
        code.store_shadow(flow.destination.part(start, size), value)


class Copier(Marked):
    """Follows copies. The shadow of `from` counts from 1, and that of `to` starts as 255."""

    shadow = True

    def __init__(self):
        super().__init__(
            lambda _, it: it.with_shadows(
                *(follow(flow) for flow in it.simple_flows if flow.destination.size)
            )
        )

    def on_module(self, process, module):
        if module.is_main:
            source, self.to = (module.file.symbol(name).link_address for name in ("from", "to"))
            for index in range(64):
                process.fill_shadow(source + index, 1, index + 1)
            process.fill_shadow(self.to, 64, 255)

    def finish(self, process):
        self.found = list(process.read_shadow(self.to, 32))


def needs(feature):
    return pytest.mark.skipif(
        feature not in Path("/proc/cpuinfo").read_text().split(), reason=f"needs {feature}"
    )


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("|movdqu from, %xmm0; |pshufd $0x1b, %xmm0, %xmm1; |movd %xmm1, to", [13, 14, 15, 16]),
        ("|movzbl from+2, %ecx; |mov %cx, to", [3, 0]),
        ("mov $from+1, %esi; mov $to, %edi; |movsw", [2, 3]),
        ("|pushq from; |popq to", [1, 2, 3, 4, 5, 6, 7, 8]),
        ("mov $from, %ebx; mov $9, %al; |xlat; |mov %al, to", [10]),
        ("|movd from, %xmm3; |fxsave area; |pxor %xmm3, %xmm3; |fxrstor area; |movd %xmm3, to", [1, 2, 3, 4]),
        pytest.param(
            "|movd from, %xmm3; mov $7, %eax; mov $0, %edx; |xsavec area; |pxor %xmm3, %xmm3; |xrstor area;"
            "|movd %xmm3, to",
            [1, 2, 3, 4],
            marks=needs("xsavec"),
        ),
        pytest.param(
            "vmovdqu signs, %ymm1; |vmovdqu from, %ymm0; |vpmaskmovd %ymm0, %ymm1, to",
            [255] * 4 + [5, 6, 7, 8] + [255] * 20 + [29, 30, 31, 32],
            marks=needs("avx2"),
        ),
        pytest.param(
            "mov $5, %ecx; kmovq %rcx, %k1; |vmovdqu8 from, %zmm17; |vmovdqu8 %zmm17, to{%k1}",
            [1, 255, 3],
            marks=needs("avx512bw"),
        ),
    ],
)
def test_shadows_follow_places(run, code, expected):
    for plain, escaped in {"%": "%%", "{": "%{", "}": "%}", "|": '" MARK "'}.items():
        code = code.replace(plain, escaped)
    source = f"""
        char from[64], to[64], area[4096] __attribute__((aligned(64))); int signs[8] = {{0, -1, [7] = -1}};
        int main(void) {{
            asm volatile("{code}" : : : "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "memory");
        }}"""
    assert run(source, Copier()).found == expected + [255] * (32 - len(expected))


def test_shadow_must_be_asked_for(run):
    class Filler(ug.Tool):
        def start(self, process, parent):
            process.fill_shadow(0x400000, 8, 1)

    with pytest.raises(ug.ToolError, match=r"set Tool\.shadow"):
        run("int main(void) {}", Filler())


LANES = """
    #include "accesses.h"
    UG_HELPER(lanes)
    {
        uint64_t addresses[UG_MOST_LANES], active = ug_lanes(guest, ug_site_data(site), input, addresses);
        for (int lane = 0; lane < UG_MOST_LANES; lane++)
            if (active >> lane & 1)
                ug_message(guest, lane, addresses[lane] - input, 0);
    }
"""


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("|mov data, %ecx", [(0, 0)]),
        ("mov $-70, %rcx; |bt %rcx, data+64", [(0, -16)]),
        pytest.param(
            "vmovdqu signs, %ymm1; vmovdqu indexes, %ymm2; |vpgatherdd %ymm1, data+64(,%ymm2,4), %ymm0",
            [(1, -12), (7, 36)],
            marks=needs("avx2"),
        ),
        pytest.param(
            "mov $0x8012, %ecx; kmovw %ecx, %k2; |vpcompressd %zmm0, data{%k2}",
            [(1, 0), (4, 4), (15, 8)],
            marks=needs("avx512f"),
        ),
    ],
)
def test_a_helper_finds_the_active_lanes(run, tmp_path, code, expected):
    (tmp_path / "lanes.c").write_text(LANES)

    class Lanes(Marked):
        image = ug.compile_helpers(tmp_path / "lanes.c")

        def on_message(self, thread, lane, distance, _):
            self.notes.append((lane, distance - (distance >> 63 << 64)))
            return 0

    for plain, escaped in {"%": "%%", "{": "%{", "}": "%}", "|": '" MARK "'}.items():
        code = code.replace(plain, escaped)
    source = f"""
        int data[64], signs[8] = {{0, -1, [7] = -1}}, indexes[8] = {{1, -3, [7] = 9}};
        int main(void) {{ asm volatile("{code}" : : : "rcx", "memory"); }}"""
    tool = Lanes(lambda _, it: it.before("lanes", *it.accesses, data=it.describe(*it.accesses)))
    assert run(source, tool).notes == expected


# ug.run


def test_run_passes_the_environment_the_folder_and_the_streams(compile_c, tmp_path):
    source = 'int main(void) { write(1, getenv("WORD"), 3); return access("program.c", F_OK) ? 1 : 5; }'
    with open(tmp_path / "out", "w") as out:
        result = ug.run([compile_c(PRELUDE + source)], env={"WORD": "abc"}, cwd=tmp_path, stdout=out)
    assert (result, (tmp_path / "out").read_text()) == (ug.Run(5, []), "abc")


def test_an_exception_in_a_tool_ends_the_program_and_comes_out_of_run(run):
    class Failing(Marked):
        def note(self, thread, _):
            self.pid = thread.process.pid
            raise KeyError("mine")

    tool = Failing(lambda tool, it: it.before(tool.note))
    with pytest.raises(KeyError, match="mine"):
        run('int main(void) { asm volatile(MARK "nop" : :); pause(); }', tool)
    with pytest.raises(ProcessLookupError):
        os.kill(tool.pid, 0)


@pytest.mark.parametrize("moment", ["start", "finish"])
def test_a_child_that_is_killed_under_the_tools_hands_ends_alone(run, moment):
    class Killer(ug.Tool):
        def __init__(self):
            self.parents, self.finished = {}, []

        def strike(self, process):
            os.kill(process.pid, signal.SIGKILL)
            while True:
                process.write(process.symbol("ug_channel_name"), b"u")

        def start(self, process, parent):
            if parent and moment == "start":
                self.strike(process)
            self.parents[process] = parent

        def finish(self, process):
            if self.parents[process]:
                self.strike(process)
            self.finished.append(process)

    source = "int main(void) { int status; if (!fork()) _exit(0); wait(&status); return status; }"
    assert len(run(source, Killer(), status=signal.SIGKILL).finished) == 1


def test_a_warning_is_only_for_a_call_that_may_have_done_something(compile_c, engine):
    source = """
        #include <asm/prctl.h>
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(void) {
            struct sock_filter accept[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, 9998, 0, 1),
                BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | 0), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, accept});
            syscall(9998), syscall(9998);
            syscall(9999);
            syscall(SYS_modify_ldt, 99, 0, 0);
            return syscall(SYS_arch_prctl, ARCH_SET_GS, 0);
        }"""
    run = engine("-q", "--tool=none", compile_c(source))
    [warning] = run.stderr.splitlines()
    assert (run.returncode, "system call 9998 is unknown" in warning) == (0, True)


def test_run_explains_bad_input(tmp_path):
    with pytest.raises(ug.ProcessError, match="absent"):
        ug.run(tmp_path / "absent")
    with pytest.raises(ug.InputError, match="unknown option --fast"):
        ug.run("true", options=["--fast"])
    with pytest.raises(ug.ToolError, match="no kind of event 'nap'"):
        ug.run("true", type("Sleepy", (ug.Tool,), {"events": ["nap"]})())
