"""Sharing, closing and caching, and the choices that no peer settles."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from dwarf_forms import open_info

from underglass import cache
from underglass.dwarf import names, sections
from underglass.elf.file import ElfFile
from underglass.elf.symbols import static_symbols


def survey(info, seed):
    """Everything, in an order of its own."""
    questions = [lambda address=address: info.frames(address) for address in range(0x1000, 0x1500, 8)]
    questions += [lambda name=name: str(info.function(name)) for name in ("main", "measure", "pass")]
    questions += [lambda: id(info.type("Node_t").resolved) == id(info.type("Node_t").resolved)]
    questions += [lambda: info.line_addresses("shared.h", 23), lambda: len(info.units())]
    order = random.Random(seed).sample(range(len(questions)), len(questions))
    return {number: questions[number]() for number in order}


@pytest.mark.parametrize("form", ["gcc-5", "dwz", "gcc-5-dwo", "clang-5-dwp"])
def test_python_threads_share_one_file(built, form):
    expected = survey(open_info(built(form), jobs=1), 0)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for _ in range(3):
            with open_info(built(form), jobs=2) as info, ThreadPoolExecutor(16) as pool:
                assert list(pool.map(survey, [info] * 16, range(16))) == [expected] * 16
    finally:
        sys.setswitchinterval(interval)


def test_work_goes_on_when_no_thread_can_be_started(built, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    expected = survey(open_info(built("gcc-5"), jobs=1), 0)
    monkeypatch.setattr("threading.Thread.start", refuse)
    assert survey(open_info(built("gcc-5"), jobs=8), 0) == expected


def test_a_closed_file_refuses_to_be_read(built):
    with open_info(built("gcc-5")) as info:
        main = info.function("main")
    with pytest.raises(ValueError, match="closed"):
        main.entry.children()


def test_any_number_of_jobs_and_the_cache_give_one_index(need):
    program = Path(need("python3-dbg")).resolve()
    symbols = static_symbols(ElfFile.open(program))
    wanted = ["PyList_Append", "PyDict_SetItem", "_PyEval_EvalFrameDefault", "Py_Main"]

    def places(jobs):
        info = open_info(program, jobs)
        assert [info.function(name).link_address for name in wanted] == [
            symbols.find(name).link_address for name in wanted
        ]
        return [each.entry.offset for name in wanted for each in info.functions(name)]

    alone = places(1)
    [item] = cache.items()
    inode = Path(item.path).stat().st_ino
    assert places(1) == alone
    assert Path(item.path).stat().st_ino == inode  # read, and not made again
    cache.clear()
    assert places(5) == alone


def test_a_rebuilt_program_does_not_get_the_old_ones_cached_results(compile_c, monkeypatch):
    monkeypatch.setattr(names, "_WORTH_CACHING", 0)
    monkeypatch.setattr(sections, "_WORTH_CACHING", 0)
    fields = "".join(f"int field_{number};" for number in range(100))
    for name, other in (("first", "other"), ("other", "first"), ("first", "other")):
        source = f"struct s {{ {fields} }} {name}; int main() {{}}"
        info = open_info(compile_c(source, "-g -gz -Wl,--build-id=0x1234"))
        assert (info.variable(name).type.size, info.variable(other)) == (400, None)
    assert {item.kind for item in cache.items()} == {"names", "sections"}


@pytest.mark.parametrize(
    "flags", ["-gdwarf-4", "-gdwarf-5", "-gdwarf-4 -fuse-ld=lld", "-gdwarf-5 -fuse-ld=lld"]
)
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_code_that_the_linker_discarded_does_not_cover_real_code(compile_c, compiler, flags):
    """The discarded function seems to start at address 0, and is long enough to reach past `main`."""
    source = f"""volatile int sink;
        static inline __attribute__((always_inline)) void step(int n) {{ sink = n; sink += n; }}
        void discarded(void) {{ {"step(1);" * 600} }}
        int main(void) {{ return 0; }}"""
    info = open_info(
        compile_c(source, f"-O1 -ffunction-sections -Wl,--gc-sections {flags}", compiler=compiler)
    )
    found = info.frames_of(range(0x3000))
    assert {(frame.function, frame.line) for frames in found.values() for frame in frames} == {("main", 4)}
    assert info.line_addresses("program.c", 2) == []
    assert info.function("discarded").link_address is None


RARE_FORMS = r"""
    .globl main; main: ret
    .section .debug_abbrev
    .byte 1, 0x11, 1, 0x72, 0x17, 0x73, 0x17, 0x55, 0x17, 0, 0  # a unit: two bases, and ranges
    .byte 2, 0x34, 0, 0x03, 0x27, 0x3b, 0x16, 0x49, 0x15        # name: strx3, line: indirect, type: ref_udata
    .byte 0x1c, 0x1e, 0x02, 0x04, 0x22, 0x0d, 0x11, 0x2b, 0, 0  # data16, block4, sdata, addrx3
    .byte 0
    .section .debug_info
    0: .long 2f - 1f; 1: .short 5; .byte 1, 8; .long 0
    .byte 1; .long 8, 8, 12
    3: .byte 2, 1, 0, 0, 0x05; .short 700; .uleb128 3b - 0b
    .ascii "sixteen bytes..."; .long 2; .ascii "ab"; .sleb128 -300; .byte 1, 0, 0
    .byte 0; 2:
    .section .debug_str; .asciz "unused"; .asciz "rare"
    .section .debug_str_offsets; .long 12; .short 5, 0; .long 0, 7
    .section .debug_addr; .long 20; .short 5; .byte 8, 0; .quad 0x100, 0x200
    .section .debug_rnglists; .long 2f - 1f; 1: .short 5; .byte 8, 0; .long 0
    .byte 2, 0, 1               # startx_endx
    .byte 6; .quad 0x300, 0x310 # start_end
    .byte 1, 1, 4, 8, 9, 0; 2:  # base_addressx, offset_pair
    .section .note.GNU-stack
"""


def test_forms_that_compilers_seldom_use(compile_c):
    [unit] = open_info(compile_c(RARE_FORMS, suffix=".s")).units()
    root, variable = unit.entries()
    assert root.ranges == [(0x100, 0x200), (0x300, 0x310), (0x208, 0x209)]
    values = [value for _, value in variable.attributes.values()]
    assert values == ["rare", 700, variable.offset, b"sixteen bytes...", b"ab", -300, 0x200]
