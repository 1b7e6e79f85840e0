import gzip
import re
from pathlib import Path

import pytest
from finding_samples import LEAK, MAIN, PUT, WRITE
from report_samples import CALLGRIND, cachegrind, massif, trace

from underglass.errors import InputError
from underglass.reports.callgrind import Part, Style, write_call_profile
from underglass.reports.digest.gather import gather
from underglass.reports.findings import Announcement, FatalSignal, Finding, Note
from underglass.reports.massif import write_heap_profile
from underglass.reports.readers.formats import read

RACE = Finding(
    "Race",
    "Possible data race during write of size 4 at 0x10 by thread #2",
    2,
    (PUT._replace(address=MAIN.address, inlined=True), MAIN),
    (Note("This conflicts with a previous read by thread #1", (MAIN,), 1),),
    remark="Locks held: none",
    cites=2,
    count=3,
)


def costs_of(path):
    [costs] = gather([path]).costs.values()
    return costs


def rows_of(path):
    return {row.function.name: (row.own, row.inclusive, row.calls) for row in costs_of(path).rows()}


@pytest.fixture
def samples(put, checked):
    texts = {"callgrind": CALLGRIND, "cachegrind": cachegrind(), "massif": massif(), "trace": trace()}
    return texts | {it: Path(checked(f"a.{it}", WRITE, LEAK)).read_text() for it in ("xml", "json")}


def test_callgrind_with_compressed_names_and_relative_positions(put):
    assert rows_of(put("a", CALLGRIND)) == {
        "main": ((100, 10), (1000, 30), 0),
        "parse": ((600, 20), (600, 20), 2),
        "write": ((300, 0), (300, 0), 1),
    }
    costs = costs_of("a")
    assert {line: it[0] for line, it in costs.lines.items()} == {
        ("demo.c", 3): 100,
        ("demo.c", 8): 400,
        ("inline.h", 30): 200,
        ("write.c", 20): 300,
    }
    assert costs.call_lines == {("demo.c", 4): (600, 20), ("demo.c", 5): (300, 0)}


def test_parts_threads_addresses_jumps_and_derived_events(put):
    text = """\
# callgrind format
event: Ir : Instructions
event: Cycles = Ir + 10 * Dr
part: 1
thread: 1
positions: instr line
events: Ir Dr
fl=(1) a.c
fn=(1) f
0x1000 10 0x10 1
jfi=(2) b.c
jcnd=1/2 +0x20 +90
* +1
+4 * 4
jump=1 -4 -50
* *
totals: 20 1
part: 1
thread: 2
positions: instr line
events: Ir Dr
fl=(2)
fn=(2) (below main)
0x2000 5 7
totals: 7
"""
    costs = costs_of(put("a", text))
    assert costs.events == ("Ir", "Dr", "Cycles")
    assert costs.lines == {("a.c", 10): (16, 1, 26), ("a.c", 11): (4, 0, 4), ("b.c", 5): (7, 0, 7)}


def test_equal_text_with_other_names_is_not_taken_for_the_same(put):
    assert "parse" in rows_of(put("a", CALLGRIND))
    assert set(rows_of(put("b", CALLGRIND.replace("parse", "scan")))) == {"main", "scan", "write"}


def test_ranks_add_up_whatever_their_aliases_and_beyond_64_bits(put):
    most = 2**64 - 1
    first = put("a", f"events: Ir\nfn=(1) f\n1 {most}\nfn=(2) g\n1 -5\n")
    second = put(
        "b", f"events: Ir\nfn=(1) g\n1 -{most}\nfn=(2) f\n" + "".join(f"{n} {most}\n" for n in range(3000))
    )
    [costs] = gather([first, second]).costs.values()
    assert {it.name: own for it, own in costs.own.items()} == {"f": (3001 * most,), "g": (-5 - most,)}
    assert (costs.lines["???", 1], len(costs.lines)) == ((most - 5,), 3000)


@pytest.mark.parametrize("line", ["fn=(1 f", "fn=(1f) g", "1 2 3", "1 0x", "1 1e3", f"{2**32} 1", "calls=1"])
def test_a_malformed_line_of_a_profile_is_quoted(put, line):
    with pytest.raises(InputError, match=re.escape(f"a:3: {line!r} is neither")):
        read(put("a", f"events: Ir\nfn=f\n{line}\n1 1\n"))


def test_a_cachegrind_function_includes_its_inlined_lines(put):
    assert rows_of(put("a", cachegrind()))["parse"][0] == (600, 5)


def test_levels_of_recursion_are_one_function(put):
    text = "events: Ir\nfn=f\n1 5\ncfn=f'2\ncalls=1 1\n1 20\nfn=f'2\n1 20\ncfn=f'2\ncalls=3 1\n1 30\n"
    assert rows_of(put("a", text)) == {"f": ((25,), (25,), 4)}


def test_a_trace_is_a_profile_of_time(put):
    rows = rows_of(put("a", trace()))
    assert rows["fread"] == ((375_000_000,), (500_000_000,), 1)
    assert rows["read@SYS"] == ((125_000_000,), (125_000_000,), 1)
    assert rows["exit"] == ((0,), (0,), 1)


def test_a_heap_profile_is_written_as_it_was_read(put):
    [profile] = read(put("a", massif()))
    write_heap_profile(profile, "", "b")
    assert Path("b").read_text() == massif()


def test_json_gives_back_the_findings(checked):
    [check] = read(checked("a.json", WRITE, RACE, LEAK))
    assert (check.tool, check.command, check.findings) == ("memcheck", "./demo", [WRITE, RACE, LEAK])


@pytest.mark.parametrize("name", ["a.xml", "a.json"])
def test_both_formats_give_leaks_counts_threads_and_the_fatal_signal(checked, name):
    def happen(report):
        report.introduce(Announcement(2, (MAIN,)))
        report.fatal_signal(FatalSignal(11, 1, 1, (MAIN,), 0))

    [check] = read(checked(name, RACE, LEAK, then=happen))
    race, leak, death = check.findings
    assert (race.count, [frame.inlined for frame in race.stack]) == (3, [True, False])
    assert [note.text for note in race.notes][-2:] == [RACE.notes[0].text, "Thread #2 was created"]
    assert leak.leak == LEAK.leak
    assert "SIGSEGV" in death.headline and death.remark == "Access not within mapped region at address 0x0"


def test_files_as_people_save_them_read_alike(samples, put, report):
    for name, text in samples.items():
        saved = "\ufeff" + text.rstrip().replace("\n", "\r\n")
        assert report(put("né w.gz", gzip.compress(saved.encode()))) == report(put(name, text))


@pytest.mark.parametrize("kind", ["callgrind", "cachegrind", "xml", "json"])
def test_a_file_cut_anywhere_is_named_with_its_line(samples, put, kind):
    text = samples[kind].rstrip()
    for length in range(len(text)):
        with pytest.raises(InputError, match=r"^cut:\d+: ") as refusal:
            read(put("cut", text[:length]))
        if length > 80:
            assert str(refusal.value).startswith(f"cut:{text[:length].rstrip().count(chr(10)) + 1}: ")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (massif()[: massif().index("  n0: 1000")], "bad:23: the file ends too soon"),
        (massif().replace("time=200", "time=soon"), "bad:17: 'time=soon' stands where a time line should"),
        (trace()[:-9], "bad:5: the file ends too soon"),
        (trace().replace('"depth": 1, ', ""), "bad:2: this record has no 'depth'"),
        (CALLGRIND.replace("8 400 20", "8 4oo"), "bad:23: '8 4oo' is neither"),
        (CALLGRIND.replace("8 400 20", "8 401 20"), "bad:33: the costs above add up to 1001 30"),
        (CALLGRIND.replace("\nfn=(2)", "\nfn=(9)"), "bad:22: no earlier line gives the name (9)"),
        (CALLGRIND.replace("+1 600 20\n", ""), "bad:15: a call has no line of costs"),
        (CALLGRIND.replace("version: 1", "version: 2"), "bad:2: version 2 of the format is not known"),
        (b"\x7fELF\x02\x01\xff\x00", "bad:1: this is not a file that a report can be made from"),
    ],
)
def test_damage_is_named_with_its_line(put, cli, text, message):
    done = cli("report", put("bad", text))
    assert done.returncode == 1
    assert done.stderr.startswith(f"underglass: {message}") and done.stderr.count("\n") == 1


PROGRAM = """\
#include <stdlib.h>
__attribute__((noinline)) long fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
int main(void) {
    free(malloc(100000));
    volatile char *p = malloc(24);
    for (int i = 0; i < 3; i++) p[24] = 1;
    p = 0;
    return fib(10) != 55;
}
"""


@pytest.fixture(params=["valgrind", "underglass"])
def run_tool(request, need, engine, started, compile_c, put):
    """Runs the program under one of Valgrind's tools, and under ours."""
    program = compile_c(PROGRAM, "-g -O0")

    def run(*options):
        if request.param == "valgrind":
            assert started(need("valgrind"), "-q", *options, program).wait() == 0
        else:
            assert engine("-q", *options, program).returncode == 0

    return run


def stated_total(path):
    return sum(map(int, re.findall(r"^summary: (\d+)", Path(path).read_text(), re.MULTILINE)))


def test_a_real_cachegrind_file(run_tool):
    run_tool("--tool=cachegrind", "--cache-sim=yes", "--cachegrind-out-file=out")
    assert costs_of("out").totals[0] == stated_total("out")
    assert rows_of("out")["fib"][0][0] > 177 * 5


def test_real_callgrind_files_agree_however_they_are_written(need, started, compile_c, put):
    program = compile_c(PROGRAM, "-g -O0")
    styles = {
        "plain": "--compress-strings=no --compress-pos=no",
        "dense": "--dump-instr=yes --collect-jumps=yes --separate-threads=yes --combine-dumps=yes"
        " --dump-every-bb=5000",
    }
    for name, options in styles.items():
        command = ["-q", "--tool=callgrind", f"--callgrind-out-file={name}", *options.split(), program]
        assert started(need("valgrind"), *command).wait() == 0
    assert costs_of("plain").totals == (stated_total("plain"),)
    assert rows_of("dense") == rows_of("plain")
    dense, plain = ({k: v for k, v in costs_of(it).lines.items() if "program.c" in k[0]} for it in styles)
    assert dense == plain and len(plain) >= 7
    own, inclusive, calls = rows_of("dense")["fib"]
    assert (inclusive, calls) == (own, 177)


def test_a_real_callgrind_file_is_written_as_it_was_read(run_tool, report):
    run_tool("--tool=callgrind", "--dump-instr=yes", "--callgrind-out-file=out")
    own, inclusive, calls = rows_of("out")["fib"]
    assert (inclusive, calls) == (own, 177)
    stacks = re.findall(r";main(?:;fib)+ (\d+)", report("out", "--format", "folded"))
    assert sum(map(int, stacks)) == pytest.approx(own[0], abs=2)
    profile = costs_of("out").profile
    write_call_profile(profile, Part(1), Style(instructions=True), "again")
    again = costs_of("again").profile
    assert (again.command, again.costs, again.calls) == (profile.command, profile.costs, profile.calls)


def test_a_real_massif_file(run_tool, report):
    run_tool("--tool=massif", "--massif-out-file=out")
    assert "100,000 bytes asked for" in (text := report("out"))
    assert "main (program.c:4)" in text


def test_a_real_xml_file(run_tool, report):
    run_tool("--xml=yes", "--xml-file=out")
    text = report("out")
    assert "Invalid write of size 1\n 3 times\n   at main (program.c:6)\n         6 | for (int i" in text
    assert "24 bytes in 1 blocks are definitely lost" in text


def test_a_real_trace(cli, compile_c, put):
    program = compile_c(PROGRAM, "-O0")
    for options in ([], ["-c"]):
        assert cli("trace", "--json", *options, "-o", "out", program).returncode == 0
        assert rows_of("out")["malloc"][2] == 2


def one_snapshot(heap, tree):
    figures = f"time=0\nmem_heap_B={heap}\nmem_heap_extra_B=8\nmem_stacks_B=0"
    return f"cmd: a\ntime_unit: i\nsnapshot=0\n{figures}\nheap_tree=peak\n{tree}\n"


def one_path(*labels):
    rows = enumerate(["(heap)", *(f"0x1: {it}" for it in labels)])
    return one_snapshot(64, "\n".join(f"n{int(depth < len(labels))}: 64 {it}" for depth, it in rows))


@pytest.mark.parametrize(
    ("text", "line"),
    [(f"events: Ir\nfn=a\n1 {'9' * 400}\n", 3), (one_snapshot("9" * 400, "n0: 0 all"), 5)],
    ids=["costs", "heap"],
)
def test_a_figure_that_no_counter_holds_is_damage(put, cli, text, line):
    done = cli("report", put("huge", text))
    assert done.returncode and f"huge:{line}: " in done.stderr


def test_a_peak_may_be_all_overhead(put, report):
    assert "Peak: 8 B" in report(put("heap", one_snapshot(0, "n1: 0 all\n n0: 0 0x1: main (a.c:1)")))


@pytest.mark.parametrize(
    ("library", "own"),
    [
        ("void std::vector<int>::_M_realloc_insert<int>(int&&)", "std::string load<int>(std::istream&)"),
        ("std::map<int, int>::operator[](int const&)", "shop::std_price(int)"),
        ("<alloc::vec::Vec<shop::Item>>::push", "<shop::Item as core::clone::Clone>::clone"),
        ("<u8 as alloc::vec::SpecFromElem>::from_elem", "shop::core::load"),
        ("alloc::raw_vec::finish_grow::<u8>", "load"),
    ],
)
def test_a_path_leads_through_the_standard_library_to_the_program(put, report, library, own):
    text = report(put("heap", one_path(*[f"{library} (lib:1)"] * 12, f"{own} (a:2)", "main (a:3)")))
    assert f"by {own} (a:2)\n" in text and "by main (a:3)\n" in text
    assert f"by {library}" not in text


def test_a_function_matches_across_directories_and_demanglers(put, report):
    old = put("old", one_path("f<a<b<c> > >() (in /old/shop)"))
    text = report("--diff", old, put("new", one_path("f<a<b<c>>>() (in /new/shop)")))
    assert "72 -> 72" in text and "f<" not in text
