import contextlib
import os
import random
import re
import signal
import struct
import subprocess
import warnings
from functools import partial
from pathlib import Path

import pytest
from unwind_support import INCLUDE, RECEIVER, loaded_modules, read_memory, run_with_tables

from underglass.elf.file import ElfFile
from underglass.errors import UnderglassWarning
from underglass.symbols.unwind import Frame, LoadedModule, Unwinder, build_table

PRELUDE = (
    """
#define _GNU_SOURCE
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>
static pid_t self;
static inline bool ug_read(void *to, uint64_t from, size_t size) {
    struct iovec local = {to, size}, remote = {(void *)from, size};
    return process_vm_readv(self, &local, 1, &remote, 1, 0) == size;
}
"""
    + RECEIVER
    + """
#define NOINLINE __attribute__((noinline))
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

/* Like backtrace. */
NOINLINE static size_t take_stack(uint64_t *frames, size_t capacity) {
    uint64_t *frame = __builtin_frame_address(0);
    size_t count = ug_unwind(directory, frame[1], (uint64_t)(frame + 2), frame[0], frames, capacity);
    KEEP(frames);
    return count;
}

NOINLINE static void print_stack(void) {
    uint64_t frames[64];
    for (size_t i = 0, count = take_stack(frames, 64); i < count; i++) printf("%lu\\n", frames[i]);
    fflush(stdout);
}

void work(void);
int main(void) { self = getpid(); receive_tables(); work(); KEEP(0); return 0; }
"""
)

# Takes a stack, from a signal handler, before every instruction of `exercise`.
STEPPER = """
#include <execinfo.h>
#include <time.h>
static uint64_t outermost;
static long steps, unlike_backtrace, incomplete, wrongly_marked;

static void on_step(int number, siginfo_t *info, void *context) {
    uint64_t ours[64], theirs[64];
    size_t count = take_stack(ours, 64), their_count = backtrace((void **)theirs, 64), alike = 1;
    while (alike < count && alike < their_count && (ours[alike] & ~UG_FRAME_EXACT) == theirs[alike]) alike++;
    steps++;
    unlike_backtrace += alike < their_count;
    incomplete += ours[count - 1] != outermost;
    for (size_t i = 0; i < count; i++) wrongly_marked += ours[i] >> 63 != (i == 1 || i == 2);
}

static int compare(const void *a, const void *b) { return strcmp(*(char **)a, *(char **)b); }

NOINLINE static void realigned(int size, int a, int b, int c, int d, int e, int on_stack) {
    __attribute__((aligned(64))) char aligned[64];
    char varying[size], *words[] = {"pear", "apple", "fig"};
    qsort(words, 3, sizeof *words, compare);
    KEEP(aligned); KEEP(varying); KEEP(on_stack);
}

NOINLINE static void large(void) {
    char buffer[100000];
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    snprintf(buffer, 100, "%d %s", self, getenv("PATH"));
    KEEP(buffer);
}

NOINLINE static void exercise(void) {
    void (*volatile function)(int, int, int, int, int, int, int) = realigned;
    function(self % 8 + 1, 0, 0, 0, 0, 0, 0);
    large();
    KEEP(0);
}

void start_stepping(void), stop_stepping(void);
#define FLAGS(name, change) __asm__(".pushsection .text; " #name ": .cfi_startproc; pushf;" \\
    ".cfi_adjust_cfa_offset 8;" change "; popf; .cfi_adjust_cfa_offset -8; ret; .cfi_endproc; .popsection");
FLAGS(start_stepping, "orl $0x100, (%rsp)")
FLAGS(stop_stepping, "andl $~0x100, (%rsp)")

void work(void) {
    uint64_t frames[64];
    stack_t alternate = {.ss_sp = malloc(1 << 18), .ss_size = 1 << 18};
    sigaltstack(&alternate, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO | STACK}, NULL);
    backtrace((void **)frames, 64);
    outermost = frames[take_stack(frames, 64) - 1];
    start_stepping();
    exercise();
    stop_stepping();
    printf("%ld %ld %ld %ld", steps, unlike_backtrace, incomplete, wrongly_marked);
}
"""


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", "-O2 -DSTACK=0"),
        ("gcc", "-O2 -DSTACK=SA_ONSTACK -fcf-protection -Wl,-z,ibtplt -fstack-clash-protection"),
        ("gcc", "-O2 -DSTACK=0 -static"),
        ("gcc", "-O2 -DSTACK=0 -no-pie -Wl,--no-ld-generated-unwind-info"),
        ("gcc", "-O2 -DSTACK=0 -fcf-protection -Wl,-z,ibtplt,--no-ld-generated-unwind-info"),
        ("clang", "-O0 -DSTACK=SA_ONSTACK"),
        ("clang", "-O2 -DSTACK=0"),
    ],
)
def test_stack_is_whole_at_every_instruction(compile_c, compiler, flags):
    program = compile_c(PRELUDE + STEPPER, f"{INCLUDE} -Wl,-z,lazy {flags}", compiler=compiler)
    steps, *faults = map(int, run_with_tables(program).split())
    assert steps > 1000
    assert faults == [0, 0, 0]


def functions_in(need, program, output):
    """The names of a non-PIE program's own functions in a printed stack."""
    addresses = [hex(Frame.from_word(int(word)).lookup_address) for word in output.split()]
    lines = subprocess.check_output([need("addr2line"), "-f", "-e", program, *addresses], text=True).split(
        "\n"
    )
    return [name for name in lines[0:-1:2] if name != "??"]


CHAIN = """
    NOINLINE void inner(void) { print_stack(); KEEP(0); }
    NOINLINE void outer(void) { char room[300]; inner(); KEEP(room); }
    NOINLINE void work(void) { outer(); KEEP(0); }
"""
CHAIN_NAMES = ["print_stack", "inner", "outer", "work", "main", "_start"]
NO_EH_FRAME = "-fno-asynchronous-unwind-tables -fno-unwind-tables"


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-Wl,--no-eh-frame-hdr",
        f"{NO_EH_FRAME} -fno-omit-frame-pointer",
        f"{NO_EH_FRAME} -g",
        f"{NO_EH_FRAME} -g -gz",
        f"{NO_EH_FRAME} -g -gdwarf64 -fno-dwarf2-cfi-asm",
    ],
)
def test_each_source_of_descriptions(compile_c, need, flags):
    program = compile_c(PRELUDE + CHAIN, f"{INCLUDE} -O1 -fomit-frame-pointer -no-pie {flags}")
    assert functions_in(need, program, run_with_tables(program)) == CHAIN_NAMES


def test_debug_frame_in_a_separate_file(compile_c, need):
    program = compile_c(PRELUDE + CHAIN, f"{INCLUDE} -O1 -fomit-frame-pointer -no-pie {NO_EH_FRAME} -g")
    subprocess.run([need("objcopy"), "--only-keep-debug", program, f"{program}.debug"], check=True)
    subprocess.run([need("objcopy"), "--strip-debug", program], check=True)
    output = run_with_tables(program, debug_files={str(program): f"{program}.debug"})
    assert functions_in(need, program, output) == CHAIN_NAMES


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_handler_sees_who_called_a_null_pointer(compile_c, need, compiler):
    source = """
        void on_fault(int number) { print_stack(); _exit(0); }
        NOINLINE void careless(void) { void (*volatile null)(void) = 0; null(); KEEP(0); }
        NOINLINE void work(void) { signal(SIGSEGV, on_fault); careless(); KEEP(0); }
    """
    program = compile_c(PRELUDE + source, f"{INCLUDE} -O1 -no-pie", compiler=compiler)
    names = functions_in(need, program, run_with_tables(program))
    assert names[:5] == ["print_stack", "on_fault", "careless", "work", "main"]


def test_generated_code_is_crossed_by_its_frame_pointer(compile_c, need):
    source = r"""
        NOINLINE void work(void) {
            char *code = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 16;
            memcpy(code, "\x55\x48\x89\xe5\xff\xd7\x5d\xc3", 8); /* push rbp; mov; call *rdi; pop; ret */
            ((void (*)(void *))code)(print_stack);
            KEEP(0);
        }"""
    program = compile_c(PRELUDE + source, f"{INCLUDE} -O1 -no-pie")
    assert functions_in(need, program, run_with_tables(program)) == ["print_stack", "work", "main", "_start"]


def test_capacity_is_respected(compile_c):
    source = """void work(void) {
        uint64_t frames[3] = {0};
        printf("%zu ", take_stack(frames, 0)), printf("%d ", frames[0] != 0);
        printf("%zu ", take_stack(frames, 2)), printf("%d", frames[2] != 0);
    }"""
    assert run_with_tables(compile_c(PRELUDE + source, INCLUDE)) == "0 0 2 0"


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_walker_is_freestanding_and_needs_little_stack(compile_c, need, compiler):
    source = """
        #include <stdbool.h>
        #include <stddef.h>
        #include <stdint.h>
        bool readable(uint64_t, size_t);
        static inline bool ug_read(void *to, uint64_t from, size_t size) {
            return readable(from, size) && __builtin_memcpy(to, (void *)from, size);
        }
        #include "unwind.h"
        size_t walk(void *directory, uint64_t pc, uint64_t sp, uint64_t bp, uint64_t *frames, size_t n) {
            return ug_unwind(directory, pc, sp, bp, frames, n);
        }"""
    flags = "-c -O2 -ffreestanding -mgeneral-regs-only -fno-stack-protector -mno-red-zone -fstack-usage"
    output = compile_c(source, f"{INCLUDE} {flags}", "walker.o", compiler)
    assert subprocess.check_output([need("nm"), "-u", output], text=True).split() == ["U", "readable"]
    # Nothing recurses, so no chain of calls needs more than all the functions together.
    sizes = re.findall(r"\t(\d+)\t", output.with_suffix(".su").read_text())
    assert 0 < sum(map(int, sizes)) < 300, output.with_suffix(".su").read_text()


@contextlib.contextmanager
def stopped(program):
    with subprocess.Popen([program]) as process:
        try:
            os.waitpid(process.pid, os.WUNTRACED)
            yield process.pid
        finally:
            process.send_signal(signal.SIGKILL)


def test_stopped_process_is_unwound_as_by_elfutils(compile_cpp, need):
    program = compile_cpp(
        """
        #include <csignal>
        #include <ostream>
        #include <sys/prctl.h>
        struct Stopper : std::streambuf { int overflow(int) override { return raise(SIGUSR1); } };
        int main() {
            prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
            signal(SIGUSR1, [](int) { raise(SIGSTOP); asm(""); });
            Stopper stopper;
            std::ostream(&stopper) << 1.5;
        }""",
        "-O2",
    )
    with stopped(program) as pid:
        listing = subprocess.check_output([need("eu-stack"), "-q", "-p", str(pid)], text=True)
        command = [need("gdb"), "-nx", "-batch", "-readnever", "-p", str(pid), "-ex", "info registers"]
        dump = subprocess.run(command, capture_output=True, text=True).stdout
        registers = {name: int(value, 16) for name, value in re.findall(r"^(r\w+) +(0x\w+)", dump, re.M)}
        frames = Unwinder(loaded_modules(pid)).unwind(registers, partial(read_memory, pid))
    assert [frame.address for frame in frames] == [int(each, 16) for each in re.findall(r"0x\w+", listing)]
    assert len(frames) > 10
    assert sum(frame.exact for frame in frames) == 3  # the first, the trampoline, and the one interrupted


@pytest.mark.parametrize("library", ["libc.so.6", "libstdc++.so.6"])
def test_every_row_of_a_library_agrees_with_readelf(need, library):
    path = subprocess.check_output([need("c++"), f"-print-file-name={library}"], text=True).strip()
    listing = subprocess.run([need("readelf"), "-wFN", path], capture_output=True, text=True).stdout
    registers = {"rsp": 1 << 40, "rbp": 1 << 41, "rbx": 1 << 42, "r10": 1 << 43}
    expected = {}
    for entry in listing.split("\n\n"):
        if span := re.search(r"FDE .*\.\.(\w+)", entry):
            for at, base, offset in re.findall(r"^(\w{16}) (rsp|rbp|rbx|r10)\+(\d+) .*c-8 *$", entry, re.M):
                if at != span[1]:
                    expected[int(at, 16)] = registers[base] + int(offset) - 8
    unwinder = Unwinder([LoadedModule(0, 1 << 30, 0, partial(build_table, ElfFile.open(path)))])

    def return_slot(address):  # each word of this memory holds its own address
        frames = unwinder.unwind(
            {**registers, "rip": address}, lambda at, size: at.to_bytes(size, "little"), 2
        )
        return frames[1].address

    assert len(expected) > 10000
    assert {address: return_slot(address) for address in expected} == expected


def test_tables_are_built_only_for_modules_on_the_stack(compile_c):
    file = ElfFile.open(compile_c("int main() {}"))
    modules = [
        LoadedModule(0, 1 << 20, 0, partial(build_table, file)),
        LoadedModule(1 << 30, 1 << 31, 0, None),
    ]
    assert Unwinder(modules).unwind({"rip": file.header.entry + 16}, lambda *_: b"") == [
        (file.header.entry + 16, True)
    ]


def test_error_in_the_callers_reader_is_passed_on():
    with pytest.raises(ZeroDivisionError):
        Unwinder([]).unwind({"rip": 4096, "rsp": 8192}, lambda *_: 1 / 0)


def test_damaged_entry_is_named(compile_c):
    file = ElfFile.open(compile_c("int main() {}"))
    data, start = bytearray(file.data), file.section(".eh_frame").file_offset
    second = 4 + struct.unpack_from("<I", data, start)[0]
    struct.pack_into("<I", data, start + second + 4, 0xDEAD)  # where its CIE is
    with pytest.warns(UnderglassWarning, match=rf"bad: \.eh_frame is damaged at offset {second:#x} \(1 bad"):
        build_table(ElfFile(bytes(data), "bad"))


@pytest.mark.parametrize("rounds", [300, pytest.param(30000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("name", "flags"), [(".eh_frame", ""), (".debug_frame", f"{NO_EH_FRAME} -g")])
def test_damaged_descriptions_and_stacks_end_the_walk_and_nothing_else(compile_c, name, flags, rounds):
    original = Path(compile_c(PRELUDE + STEPPER, f"{INCLUDE} -O2 -DSTACK=0 {flags}")).read_bytes()
    file, generator = ElfFile(original, "program"), random.Random(1)
    section, text = file.section(name), file.section(".text")

    def word():
        return generator.choice(
            [text.link_address + generator.randrange(text.size)] * 9 + [2**64 - 8, 1 << 40]
        )

    def read(address, size):
        return word().to_bytes(8, "little")[:size] if generator.randrange(50) else b""

    depths = set()
    with warnings.catch_warnings(record=True) as noticed:
        warnings.simplefilter("always")
        for _ in range(rounds):
            data = bytearray(original)
            for _ in range(generator.randrange(1, 20)):
                data[section.file_offset + generator.randrange(section.size)] = generator.randrange(256)
            table = partial(build_table, ElfFile(bytes(data), "damaged"))
            unwinder = Unwinder([LoadedModule(0, 1 << 20, 0, table)])
            for _ in range(10):
                depths.add(
                    len(unwinder.unwind({"rip": word(), "rsp": 1 << 40, "rbp": word()}, read, limit=8))
                )
    assert depths == set(range(1, 9))
    assert noticed
