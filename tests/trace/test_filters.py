import contextlib
import random
from typing import NamedTuple

import pytest

from underglass.errors import InputError
from underglass.tools.trace.filters import Filter


class Module(NamedTuple):
    name: str
    path: str
    is_main: bool = False


MAIN = Module("server", "/opt/server", True)
LIBC = Module("libc.so.6", "/lib/x86_64-linux-gnu/libc.so.6")
CXX = Module("libstdc++.so.6", "/lib/libstdc++.so.6")
LOADER = Module("ld-linux-x86-64.so.2", "/lib64/ld-linux-x86-64.so.2")
MODULES = {"main": MAIN, "libc": LIBC, "cxx": CXX, "loader": LOADER}


def selected(filter):
    return {
        f"{name}@{label}"
        for label, module in MODULES.items()
        for name in ("malloc", "free", "dup2")
        if filter.covers(module) and filter.matches([name], module)
    }


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("@MAIN", "malloc@main free@main dup2@main"),
        ("free", "free@main free@libc free@cxx free@loader"),
        ("fre", ""),
        ("free@server", "free@main"),
        ("malloc+free-@l*", "malloc@main free@main"),
        ("-free-@l*", "malloc@main dup2@main"),
        ("-@*+free@MAIN", "free@main"),
        ("@MAIN-*e*+free@libc.so*", "malloc@main dup2@main free@libc"),
        ("[a-f]???@MAIN", "free@main dup2@main"),
        ("[!a-f]*@MAIN", "malloc@main"),
        ("*[[:digit:]]@MAIN", "dup2@main"),
        ("/l+o|[[:digit:]]$/@MAIN", "malloc@main dup2@main"),
        ("/^f@^libc/", "free@libc"),
        ("free@/c\\+\\+/", "free@cxx"),
        ("free@/lib/*", "free@libc free@cxx"),
        ("free@/lib/x86_64-linux-gnu/libc.so.6", "free@libc"),
        ("free@libstdc++.so*+malloc@MAIN", "free@cxx malloc@main"),
        ("@ld-linux-x86-64.so.2-free", "malloc@loader dup2@loader"),
        ("@ld\\-linux*-free", "malloc@loader dup2@loader"),
        ("@libc.so*-free@libc.so.6", "malloc@libc dup2@libc"),
        ("@libc.so*-/^f/", "malloc@libc dup2@libc"),
    ],
)
def test_expression_selects(expression, expected):
    assert selected(Filter([expression])) == set(expected.split())


def test_expressions_add_up():
    assert selected(Filter(["free@MAIN", "@MAIN-free-dup2"])) == {"free@main", "malloc@main"}
    assert Filter(["free"])
    assert not Filter([])


def test_modules_that_cannot_match_are_not_covered():
    filter = Filter(["malloc-@libc.so*-@MAIN+free@MAIN"])
    assert [filter.covers(module) for module in (MAIN, LIBC, CXX)] == [True, False, True]


def test_many_stars_do_not_backtrack():
    filter = Filter(["*a" * 40 + "*b"])
    assert [filter.matches([name], MAIN) for name in ("a" * 200, "ab" * 40, "ab" * 39)] == [
        False,
        True,
        False,
    ]


def test_any_spelling_matches():
    names = ["_ZN5Shape4areaEv", "Shape::area()", "Shape::area"]
    assert Filter(["Shape::area"]).matches(names, MAIN)
    assert not Filter(["_ZN*-Shape::*"]).matches(names, MAIN)


def test_rules_that_never_matched_are_named():
    filter = Filter(["malloc+fre-nothing", "@libz*", "-dup2"])
    selected(filter)
    assert filter.unmatched() == ["fre", "@libz*"]


def test_library_patterns_take_signs_as_they_are():
    filter = Filter.of_libraries(["libstdc++*", "/^ld-/", "libz.so*"])
    assert {each.partition("@")[2] for each in selected(filter)} == {"cxx", "loader"}
    assert filter.unmatched() == ["libz.so*"]


@pytest.mark.parametrize(
    ("expression", "fault"),
    [
        ("", "empty"),
        ("malloc+", "nothing follows"),
        ("a@b@c", "second @"),
        ("[a-z", "not closed"),
        ("/mall", "no closing /"),
        ("/(/", "missing \\)"),
        ("[z-a]", "bad character range"),
        ("[[:nope:]]", "no class"),
        ("a\\", "backslash"),
        ("/[[:alpha:]/", "not closed"),
        ("/a{99999999999}/", "too large"),
        ("/a/\n", "no closing /"),
        pytest.param("/" + "(" * 2000 + "/", "too deeply", id="nested"),
    ],
)
def test_bad_filter_is_explained(expression, fault):
    with pytest.raises(InputError, match=fault):
        Filter([expression])


@pytest.mark.filterwarnings("error")
def test_any_text_is_a_filter_or_an_input_error():
    generator, accepted = random.Random(1), 0
    for _ in range(3000):
        text = "".join(generator.choices("+-@/*?[]!^\\().:a1|&", k=generator.randrange(1, 8)))
        for make in (Filter, Filter.of_libraries):
            with contextlib.suppress(InputError):
                selected(make([text]))
                accepted += 1
    assert 0 < accepted < 6000


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("malloc+free@libc*-fr*", ["malloc", "free"]),
        ("shapes::Circle::ar*", ["ar"]),
        ("main.work", ["work"]),
        ("malloc+*alloc", None),
        ("-free", None),
        ("@MAIN", None),
        ("/free/", None),
        ("st*", None),  # _ZSt4sort... is std::sort
        ("Circle::op*", None),
    ],
)
def test_words_that_every_selected_symbol_holds(expression, words):
    assert Filter([expression]).words == words
