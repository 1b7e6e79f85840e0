"""Valgrind's command line, as its clients write it."""

import re
from typing import ClassVar

import pytest

from underglass.cli.valgrind_options import parse
from underglass.errors import InputError, UnderglassWarning
from underglass.reports.options import YES_OR_NO, Options, Row, choice, option, pick, subset

KINDS = ("definite", "indirect", "possible", "reachable")


class Checker(Options):
    leak_check = choice("summary", {"summary": "summary", "full": "full", "yes": "full"}, "look for leaks")
    show_leak_kinds = subset("definite,possible", KINDS, "which leaks to show")
    show_reachable = Row(
        lambda old, text: frozenset(KINDS) if pick(YES_OR_NO, text) else old - {"reachable"},
        "no|yes",
        "show all leaks",
        setting="show_leak_kinds",
    )
    i1 = option("", str, "SHAPE", "a cache", name="--I1")
    IGNORED = ("--xtree-leak=no",)
    REFUSED: ClassVar = {"--xtree-leak": "leave it out"}

    def settle(self, core):
        if core.xml:
            self.leak_check = "full"


TOOLS = {"memcheck": lambda: Checker, "none": lambda: Options}


@pytest.fixture(autouse=True)
def places(tmp_path, monkeypatch):
    for name in ("home", "work"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("VALGRIND_OPTS", raising=False)
    monkeypatch.chdir(tmp_path / "work")


def read(line):
    return parse(line.split(), TOOLS)


def test_defaults():
    found = read("ls")
    assert (found.core.tool, found.core.num_callers, found.core.verbosity) == ("memcheck", 12, 1)
    assert (found.tool.leak_check, found.tool.show_leak_kinds) == ("summary", {"definite", "possible"})


@pytest.mark.parametrize(
    ("line", "command"), [("-q ls -v --tool=x", ["ls", "-v", "--tool=x"]), ("-q -- -v --", ["-v", "--"])]
)
def test_options_end_at_the_program_or_two_dashes(line, command):
    found = read(line)
    assert (found.command, found.words, found.core.verbosity) == (command, ["-q"], 0)


def test_ctest():
    found = read(
        "--log-file=m.log -q --tool=memcheck --leak-check=yes --show-reachable=yes --num-callers=50 t"
    )
    assert (found.core.log, found.core.num_callers) == (("file", "m.log"), 50)
    assert (found.tool.leak_check, found.tool.show_leak_kinds) == ("full", set(KINDS))


def test_qt_creator():
    found = read(
        "--child-silent-after-fork=yes --xml-socket=127.0.0.1:4001 --log-socket=127.0.0.1:4002 --xml=yes "
        "--smc-check=stack --gen-suppressions=all --suppressions=a --suppressions=b --vgdb=no --I1=1,2,3 t"
    )
    assert (found.core.xml_place, found.core.suppressions) == (("socket", "127.0.0.1:4001"), ("a", "b"))
    assert (found.tool.leak_check, found.tool.i1) == ("full", "1,2,3")


def test_a_prefix_keeps_an_option_from_other_tools():
    assert read("--memcheck:leak-check=full --drd:anything t").tool.leak_check == "full"
    assert read("--memcheck:leak-check=full --none:num-callers=3 --tool=none t").core.num_callers == 3
    assert read("--log-file=a:b t").core.log == ("file", "a:b")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--bogus t", "unknown option --bogus"),
        ("--tool=none --leak-check=full t", "unknown option --leak-check=full"),
        ("--tool=drd --help", "no tool 'drd'"),
        ("--tool= t", "bad option --tool="),
        ("--num-callers=0 t", "from 1 to 500"),
        ("--num-callers=many t", "whole number"),
        ("--trace-children t", "write --trace-children=no|yes"),
        ("--quiet=yes t", "write --quiet"),
        ("--show-leak-kinds=definite,lost t", "'lost' is not one of"),
        ("--log-socket=127.0.0.1:99999 t", "from 1 to 65535"),
        ("--log-socket=here t", "IPv4"),
        ("--xml=yes t", "add --xml-file"),
        ("--exit-on-first-error=yes t", "add --error-exitcode"),
        ("--vgdb-error=0 t", "--vgdb-error=0 is not supported"),
        ("--xtree-leak=no --xtree-leak=yes t", "--xtree-leak=yes is not supported"),
        ("-q", "no program"),
    ],
)
def test_a_bad_line_is_explained(line, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(line)


def test_later_sources_win(tmp_path, monkeypatch):
    (tmp_path / "home/.valgrindrc").write_text("--suppressions=home --tool=none")
    monkeypatch.setenv("VALGRIND_OPTS", "--suppressions='a b#c' --suppressions=d\\e")
    (tmp_path / "work/.valgrindrc").write_bytes(b"\xef\xbb\xbf# don't\r\n\r\n\t--suppressions=work\r\n")
    found = read("--suppressions=line t").core
    assert (found.tool, found.suppressions) == ("none", ("home", "a b#c", "d\\e", "work", "line"))
    assert read("--command-line-only=yes t").core.suppressions == ()
    monkeypatch.chdir(tmp_path / "home")
    assert read("t").core.suppressions == ("home", "a b#c", "d\\e")


def test_a_file_that_anyone_can_write_is_passed_over(tmp_path):
    path = tmp_path / "work/.valgrindrc"
    path.write_text("-q")
    path.chmod(0o666)
    with pytest.warns(UnderglassWarning, match="was not read"):
        assert read("t").core.verbosity == 1


@pytest.mark.parametrize("text", ["--bogus", "stray", "--log-file='open"])
def test_a_fault_names_its_source(text, monkeypatch):
    monkeypatch.setenv("VALGRIND_OPTS", text)
    with pytest.raises(InputError, match=r"^VALGRIND_OPTS: "):
        read("t")


def test_version_and_help():
    assert re.fullmatch(r"valgrind-\d+\.\d+\.\d+", read("--version"))
    assert "underglass" in read("-v --version")
    assert "--leak-check=summary|full|yes" in read("--help")
    assert "-q, --quiet" in read("--tool=none -h")


def test_which_programs_are_followed():
    core = read("--trace-children=yes --trace-children-skip=*/sh,*/[ --trace-children-skip-by-arg=-? t").core
    programs = [("/bin/ls", ["-la"]), ("/bin/sh", []), ("/bin/[", []), ("/bin/ls", ["x", "-l"])]
    assert [core.follows(*each) for each in programs] == [True, False, False, False]
    assert not read("t").core.follows("/bin/ls", [])


def test_files_in_utf_16_are_refused_with_the_remedy(engine, tmp_path):
    (tmp_path / "wide.supp").write_text("{\nname\nMemcheck:Cond\nfun:main\n}\n", encoding="utf-16")
    assert "saved as UTF-8" in engine("--suppressions=wide.supp", "true").stderr
    (tmp_path / ".valgrindrc").write_text("--leak-check=full\n", encoding="utf-16")
    assert "./.valgrindrc: not UTF-8 text" in engine("true").stderr
