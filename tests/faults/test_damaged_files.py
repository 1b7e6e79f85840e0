"""Input that is damaged at random gives a result or our own error: no traceback, hang or huge allocation.

DWARF has its own tests, and its native reader a fuzzer.
"""

import random
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import pytest
import report_samples
from conftest import SCRIPTS
from mutation import check_survives, mutate_bytes, mutate_json_lines, mutate_text

import underglass as ug
from underglass.analysis.calls.values.program import Limits, compile_prototype
from underglass.cli import engine, inspect, report, valgrind_options
from underglass.elf.file import ElfFile
from underglass.errors import InputError
from underglass.reports.file_names import FileNames
from underglass.reports.findings import Finding, StackFrame
from underglass.reports.matching import hides
from underglass.reports.suppressions import read_suppressions
from underglass.symbols.symbolizer import Symbolizer
from underglass.symbols.unwind.tables import build_table
from underglass.tools.trace.filters import Filter
from underglass.tools.trace.prototypes import PrototypeLibrary


@pytest.fixture(params=[1, pytest.param(30, marks=pytest.mark.slow)], ids=["quick", "long"])
def mutants(request):
    """mutants(100, mutate, sample) gives 100 of them, or thirty times as many in the long run."""
    dice = random.Random(request.node.name)
    return lambda count, mutate, *sample: (mutate(*sample, dice) for _ in range(count * request.param))


@pytest.fixture
def put(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))

    def write(name, content):
        (tmp_path / name).unlink(missing_ok=True)  # The last one may still be mapped.
        data = content if isinstance(content, bytes) else content.encode(errors="surrogateescape")
        (tmp_path / name).write_bytes(data)
        return name

    return write


# ELF

CATCHER = """
    #include <cstdio>
    #include <cstring>
    extern "C" int choose(int n) {
        switch (n) { case 1: return puts("1"); case 2: throw n; case 3: return 7; case 4: return getchar();
                     case 5: return putchar(n); case 6: return strlen((char *)&n); }
        return 0;
    }
    static auto resolve() { return choose; }
    extern "C" int indirect(int) __attribute__((ifunc("_ZL7resolvev")));
    int main(int count, char **) { try { return indirect(count); } catch (int) { return 1; } }"""
passed = ug.Counter()


@ug.snippet
def count():
    passed.add(1)


def rewrite(path):
    binary = ug.Binary(path)
    for function in binary.functions("*"):
        with suppress(ug.PatchError):
            function.entry.insert(count)
            function.exit.insert(count)
    binary.write("copy", partial=True)


def symbolize(path):
    Symbolizer(ElfFile.open(path), jobs=1).frames_of(range(0x1000, 0x1400, 64))


@pytest.mark.parametrize(
    ("name", "flags"), [("program", "-O1"), ("program", "-O1 -no-pie -s -rdynamic"), ("library.so", "-O2")]
)
def test_elf(compile_cpp, put, mutants, capfd, name, flags):
    file = ElfFile.open(compile_cpp(CATCHER, flags, name))
    header = file.header
    spans = [(16, 48), (header.phoff, header.phnum * 56), (header.shoff, header.shnum * 64)]
    spans += [(each.file_offset, each.size) for each in file.sections if each.size and each.name != ".bss"]
    uses = [
        rewrite,
        symbolize,
        lambda path: inspect.main([path]),
        lambda path: build_table(ElfFile.open(path)),
    ]
    inputs = ((use, data) for data in mutants(40, mutate_bytes, bytes(file.data), spans) for use in uses)
    check_survives(lambda given: given[0](put("damaged", given[1])), inputs)


# What users write

PROTOTYPES = """\
import "libm.so";
typedef mode = flags(READ=1, WRITE=2, CREATE=0x40);
typedef node = struct;
typedef node = struct(int, array(short, 3), hex(uint), node*);
errno(addr) one(string, mode, +string(array(char, retval)*), array(struct(int, array(char, elt1)*), arg2)*);
void two(enum[short](DEBUG, INFO=7, ERROR), format);
bitvec(uint) three(node*, hide(int), string[20], array(int, zero(4))*, bool(char), oct(ushort), float);
"""
FILTERS = (
    "malloc+free-@libc.so*+/^(m|c|re)a{1,2}[[:alpha:]]*$/@MAIN-str*[!a-c]?+Shape::*@/lib.+/+a\\-b@/usr/*"
)
SUPPRESSIONS = """\
# A comment
{
   first
   Memcheck,Helgrind:Leak
   match-leak-kinds: definite,possible
   fun:*alloc
   ...
   src:demo.?:12
   obj:*/demo*
}
{
   second
   Memcheck:Param
   write(buf)
   fun:wr*
}
{
   third
   Memcheck:Addr4
   src:demo.c:12
}
"""
OPTIONS = """\
# A comment
--num-callers=20 -q --log-file='a b.%p.%q{HOME}' --log-socket=127.0.0.1:1500 --error-markers="a,b"
--memcheck:leak-check=full --memcheck:show-leak-kinds=definite,possible --memcheck:malloc-fill=0x5a
--memcheck:freelist-vol=1000 --memcheck:alignment=32 --memcheck:redzone-size=64 --trace-children-skip=*a*,b?
--massif:threshold=1.5 --massif:depth=30 --massif:time-unit=B --massif:alloc-fn=grow --massif:max-snapshots=50
--cachegrind:D1=32768,8,64 --callgrind:LL=8388608,16,64 --callgrind:toggle-collect=f*
--helgrind:history-level=full
"""


def test_prototypes(put, mutants):
    def read(text):
        library = PrototypeLibrary([put("own.conf", text)])
        for prototype in filter(None, (library.function(name, []) for name in ("one", "two", "three"))):
            compile_prototype(prototype, Limits())

    read(PROTOTYPES)
    check_survives(read, mutants(200, mutate_text, PROTOTYPES))


def test_filters(mutants):
    module = SimpleNamespace(name="libdemo.so.1", path="/usr/lib/libdemo.so.1", is_main=True)

    def read(text):
        with suppress(InputError):
            Filter.of_libraries([text[-24:]]).covers(module)
        chosen = Filter([text])
        return chosen.words, chosen.matches(["malloc", "Shape::area() const", "str" * 30], module)

    assert read(FILTERS)[1]
    check_survives(read, mutants(200, mutate_text, FILTERS))


def test_suppressions(put, mutants):
    stack = tuple(
        StackFrame(1, "/bin/demo", name, name, "/", "demo.c", 12) for name in ("malloc", "main", "f")
    )
    kinds = {"Leak": "match-leak-kinds: definite", "Param": "write(buf)", "Addr4": None}
    findings = [Finding("", "", 1, stack, (), kind, extra) for kind, extra in kinds.items()]

    def read(text):
        return [
            hides(it, each)
            for it in read_suppressions(put("own.supp", text), "memcheck")
            for each in findings
        ]

    assert sum(read(SUPPRESSIONS)) == 2
    check_survives(read, mutants(1000, mutate_text, SUPPRESSIONS))


@pytest.mark.parametrize("tool", engine.TOOLS)
def test_option_files(put, mutants, tool):
    tools = {name: engine._settings_of(name) for name in engine.TOOLS}

    def read(text):
        put(".valgrindrc", text)
        kind, name = valgrind_options.parse([f"--tool={tool}", "true"], tools).core.log
        assert kind != "file" or "\0" not in FileNames(1).expand(name)

    read(OPTIONS)
    check_survives(read, mutants(60, mutate_text, OPTIONS))


# What tools write

FAULTY = """
    #include <netdb.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <unistd.h>
    int main(void) {
        char *block = malloc(4), byte;
        int ends[2];
        fclose(fopen("/dev/null", "w")), fopen("absent", "r");
        socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
        write(ends[0], "GET / HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n", 27);
        write(ends[1], "HTTP/1.1 204 No\\r\\n\\r\\n", 19);
        while (read(ends[0], &byte, 1) && byte != 'o') {}
        block[4] = 1, block = 0;
        abort();
    }"""
CHECK = ["valgrind", "--leak-check=full", "--log-file=/dev/null"]
SAMPLES = {
    "cachegrind": (
        report_samples.cachegrind().replace("summary: 700 6", "").replace("cmd", "desc"),
        "folded",
    ),
    "callgrind": (report_samples.CALLGRIND.replace("creator", "desc").partition("totals")[0], "folded"),
    "massif": (report_samples.massif(), "folded"),
    "xml": ([*CHECK, "--xml=yes", "--xml-file=sample"], "sarif junit"),
    "json": ([*CHECK, "--json-file=sample"], "sarif junit"),
    "trace": (["trace", "--json", "-o", "sample"], "folded perfetto"),
    "scope": (["scope", "-o", "sample", "--"], ""),
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_reports(compile_c, put, mutants, tmp_path, kind):
    """The profiles have no totals, which would refuse nearly every change to a figure."""
    sample, formats = SAMPLES[kind]
    if isinstance(sample, list):
        subprocess.run([SCRIPTS / "underglass", *sample, compile_c(FAULTY, "-g")], timeout=120)
        sample = (tmp_path / "sample").read_text()
    put("sound", sample)
    uses = [["damaged", "--format", each] for each in ["text", "html", *formats.split()]]
    uses += [["damaged", "sound"], ["--diff", "sound", "damaged", "--format", "text"]][
        : 2 - (kind == "scope")
    ]

    def read(text):
        put("damaged", text)
        for words in uses:
            report.main([*words, "-o", "shown.txt"])

    read(sample)
    check_survives(read, mutants(60, mutate_text, sample))
    if sample.startswith("{"):
        check_survives(read, mutants(60, mutate_json_lines, sample))
