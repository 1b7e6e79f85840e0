"""Each refusal names the file and the line, and says what to write instead."""

import pytest
from hook_rig import Rig, define

from underglass.errors import SnippetError
from underglass.snippets import intrinsics
from underglass.snippets.source import snippet, stop_if
from underglass.snippets.state import Array, Counter, HashMap, Histogram, Variable
from underglass.snippets.target import TargetFunction, TargetVariable
from underglass.snippets.types import DOUBLE, SIGNED, ArrayOf, Field, Opaque, Pointer, Signature, Struct

POINT = Struct("struct point", 16, lambda: [Field("left", SIGNED, 0), Field("bit", SIGNED, 8, 0, 1)])
SIGNATURE = Signature(
    None,
    (
        ("n", SIGNED),
        ("point", Pointer(POINT)),
        ("copy", POINT),
        ("other", Pointer(DOUBLE)),
        ("wide", Opaque("__m128", 16)),
    ),
)
HELPERS = """
@snippet
def forever(n):
    return forever(n)
@snippet
def sometimes(n):
    if n:
        return 1
"""

WHEN_DEFINED = {
    "x = {1: 2}": "a dict: keep shared values in a ug.Array or a ug.HashMap",
    "x = [i for i in range(3)]": "a comprehension: write a for loop",
    "x = f'{call}'": "an f-string: pass the values to Python with ug.emit",
    "x = lambda: 1": "lambda: define the function outside",
    "def inner(): pass": "a nested function: define it outside, mark it @ug.snippet",
    "class Inner: pass": "a class: define it outside",
    "import os": "import: import outside",
    "global total": "assigning to a Python variable: make a ug.Variable",
    "raise ValueError": "an exception: test with `if`",
    "assert call": "assert: write `if not condition: ug.stop()`",
    "with call: pass": "with: write the statements without it",
    "yield": "a generator or a coroutine: write a plain function",
    "(x := 1)": "`:=`: assign in a statement of its own",
    "max(*call.args)": "`*`: write each value out",
    "call.args[1:]": "a slice: index one element",
    "x = call is None": "`is`: write == or !=",
}
WHEN_INSERTED = {
    "x = call.input": "only a snippet that a ug.Tool attaches has an input",
    "x = call.address": "only a snippet that a ug.Tool attaches knows its address",
    "x = ug.memory.u8[call.args.n] == 'a'": "a number, not a string: for a character, write ord",
    "call.args.n = None": "a null pointer is 0",
    "x = conut": "`conut` is not defined: did you mean count",
    "x = zzz": "for the program's own, write ug.target.zzz",
    "count += 1": "cannot assign to Python's `count`: use the .value of a ug.Variable",
    "x += 1": "`x` may be read before it is assigned",
    "if n: x = 1\n    count.add(x)": "`x` may be read before it is assigned",
    "x = 0; x += 0.5": "`x` holds an integer, and this is a float: start it at 0.0",
    "x = call.args.point; x = call.args.other": "`x` points to another type: use a new name",
    "x = 0; x = ug.string(n)": "`x` is assigned twice, so it must be a number",
    "x, y = 1, 2, n": "the two sides differ in length",
    "x = (n, n) + 1": "only for `in` and for assigning several names, is not a number",
    "ug.stop": "`ug.stop` does nothing: call it",
    "ug.stpo()": "has no attribute `stpo`: did you mean stop?",
    "ug.stop(1)": "ug.stop() does not take these arguments",
    "max(n, **names)": "cannot use `**`",
    "return 1": "to change the function's, assign call.result",
    "for x in names: pass": "loops over range() only",
    "for x in range(0, 9, n): pass": "the step of a range must be a constant integer",
    "for x in range(0, n, 0): pass": "cannot be 0",
    "x = 1 in range(n)": "write `low <= x < high`",
    "x = n in range(0, 1000, 2)": "at most 256 values",
    "x = n in count": "`in` cannot search a ug.Counter",
    "print(n)": "print is Python, and the target cannot run it: write ug.emit(print, ...)",
    "names.append(n)": "mark it @ug.snippet, or write ug.emit(names.append, ...)",
    "n()": "a number cannot be called",
    "x = names[n]": "can be indexed by a constant only: copy it to a ug.Array",
    "names[0] = 1": "cannot change Python's objects",
    "x = n + 'a'": "a Python str is not a number: for a character, write ord()",
    "x = n + 2**64": "does not fit 64 bits: mask it",
    "x = 2**10**9": "use a smaller exponent",
    "x = 1 // 0": "these constants give ZeroDivisionError",
    "x = n**2": "`**` works on constants only",
    "x = n // 0.5": "`//` works on integers only",
    "del n": "`del` only removes a key",
    "x = sometimes(n) + 1": "sometimes may end without a value",
    "sometimes(n, n)": "the arguments do not match sometimes(n)",
    "count.value = 0": "unlike that of a ug.Variable, cannot be assigned",
    "count.increment()": "write count.add(1)",
    "x = level + 1": "write level.value",
    "level.value = 0.5": "must be an integer: convert the float with int()",
    "cells[4] = 1": "index 4 is out of range: use one from 0 to 3",
    "sizes[1] += 1": "write sizes.add(value)",
    "table[n] *= 2": "only += and -= are atomic",
    "table[ug.string(n)] = 2": "a key must be an integer",
    "x = call.arg": "the call has no `arg`: did you mean args",
    "x = call.result": "known only at a function's exit",
    "x = call.args[n]": "the index of an argument must be a constant integer",
    "x = call.args[5]": "there is no argument 5: use an index from 0 to 4",
    "x = call.args.pont": "no parameter `pont`: did you mean point?",
    "x = call.args.wide": "the type __m128 is in the way",
    "x = call.args.copy + 1": "struct point, not a number",
    "call.args.copy.left = 1": "passed in registers, and cannot be assigned",
    "x = call.args.point.lft": "struct point has no field `lft`: did you mean left?",
    "ug.address_of(call.args.point.bit)": "a bit field has no address",
    "ug.address_of(n)": "a number has no address",
    "x = call.registers.eax": "there is no register `eax`: use one of rax",
    "x = n.left": 'give it a type with ug.cast("struct name *", value)',
    "x = ug.target.unsized[1]": "the size of an element is not known",
    "x = n[0]": "what this number points to is not known",
    "ug.cast('struct nope *', n)": "the type `struct nope` is unknown: build the program with -g",
    "ug.cast('struct point', n)": 'cast to a pointer: ug.cast("struct point *", address)',
    "x = ug.memory[n]": "say how wide the value is",
    "x = ug.memory.int[n]": "ug.memory has no `int`: use one of u8, i8",
    "ug.target.pust(n)": "no function or global `pust`: did you mean puts?",
    "ug.target.puts()": "puts takes 1 argument(s), not 0",
    "ug.target.puts(text=n)": "takes its arguments by position",
    f"ug.target.printf({'n, ' * 11})": "at most 10 integers and 8 floats",
    "len(ug.target.rows)": "the length of this array is not known",
    "x = ug.string(n) < 'a'": "strings have no order",
    "x = ug.string(n) == ug.string(n)": "must be a constant string",
    "x = ug.string(n) == 'a\\0'": "cannot hold a zero byte",
    "x = ug.string(n) + 'a'": "`+` does not work on strings",
    "x = ug.string(n)[0]": "read ug.memory.u8[address + index]",
    "ug.string(n).lower()": "a string has no `lower` in a snippet: use ==",
    "ug.string(n, 5000)": "the limit must be from 1 to 4096",
    "ug.emit(n)": "must be a plain Python function",
    f"ug.emit(print, {'n, ' * 17})": "at most 16 values",
}


def make(body):
    state = {
        "count": Counter(),
        "level": Variable(),
        "cells": Array(4),
        "sizes": Histogram(),
        "table": HashMap(),
    }
    return define(f"@snippet\ndef hook(call):\n    n = call.tag\n    {body}\n{HELPERS}", names=[1], **state)


def refusal(hook, kind="entry", is_live=True, **site):
    rig = Rig(is_live)
    rig.types["struct point"] = POINT
    rig.symbols["puts"] = TargetFunction(0x1000, Signature(SIGNED, (("text", Pointer(None)),)))
    rig.symbols["printf"] = TargetFunction(0x2000)
    rig.symbols["unsized"] = TargetVariable(0x4000, 8, Pointer(Struct("struct hidden", 0, list)))
    rig.symbols["rows"] = TargetVariable(0x3000, 0, ArrayOf(SIGNED, None))
    with pytest.raises(SnippetError) as caught:
        rig.load(hook, kind, signature=SIGNATURE, **site)
    return str(caught.value)


@pytest.mark.parametrize(("body", "message"), WHEN_DEFINED.items())
def test_refused_when_defined(body, message):
    with pytest.raises(SnippetError) as caught:
        make(body)
    assert str(caught.value).startswith(f"probe.py:4: a snippet cannot use {message}")


@pytest.mark.parametrize(("body", "message"), WHEN_INSERTED.items())
def test_refused_when_inserted(body, message):
    text = refusal(make(body))
    assert text.startswith(f"probe.py:{4 + body.count(chr(10))}: ")
    assert message in text


@pytest.mark.parametrize(
    ("body", "where", "message"),
    [
        ("x = call.args[0]", {"kind": "exit"}, ":4: arguments are known only at a function's entry"),
        ("x = call.result", {"kind": "exit"}, ":4: the function returns nothing"),
        ("x = call.return_address", {"kind": "other"}, ":4: the return address is known only"),
        ("ug.stop()", {"is_live": False}, ":4: ug.stop needs Python, and a rewritten file runs alone"),
        ("ug.emit(print)", {"is_live": False}, ":4: ug.emit needs Python"),
        ("ug.target.puts(n)", {"is_go": True}, ":4: a goroutine's stack is too small to call puts"),
        (f"ug.emit(print, {'n, ' * 16})", {"is_go": True}, "bytes of stack, and 160 are safe"),
        ("forever(n)", {}, ":8: forever calls itself, and snippets are inlined: write a loop"),
    ],
)
def test_refused_at_this_point(body, where, message):
    assert message in refusal(make(body), **where)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: snippet(lambda call: 0), "put @ug.snippet directly above a `def`"),
        (
            lambda: exec("@snippet\ndef lost(): pass"),
            "cannot find the source of lost: define snippets in a file",
        ),
        (lambda: define("@snippet\nasync def hook(): pass"), "probe.py:1: a snippet cannot be async"),
        (lambda: define("@snippet\ndef hook(*all): pass"), "probe.py:2: a snippet takes plain parameters"),
        (lambda: Rig().load(define("@snippet\ndef hook(a, b): pass")), "probe.py:2: .* takes one parameter"),
        (lambda: Rig().load(print), "print is not a snippet: put @ug.snippet above its `def`"),
        (lambda: make("pass")(None), "hook runs only inside the target"),
        (lambda: Counter().add(1), "Counter.add runs only inside the target"),
        (lambda: intrinsics.target.verbose, "ug.target runs only inside the target"),
        (lambda: Array(0), "the length of an Array must be an integer from 1 to"),
        (lambda: HashMap(1 << 40), "the capacity of a HashMap must be an integer from 1 to"),
        (lambda: Variable("a"), "'a' is not a 64-bit integer"),
        (lambda: stop_if("p->n && !q"), "write `and` for `&&`, `.` for `->`, `not` for `!`"),
        (lambda: stop_if("n = 1"), "`n = 1` is not a Python expression: write `==` for `=`"),
        (lambda: stop_if("n >"), r"`n >` is not a Python expression \(invalid syntax\)"),
    ],
)
def test_misuse(action, message):
    with pytest.raises(SnippetError, match=message):
        action()


def test_an_unknown_name_in_a_condition_suggests_a_parameter():
    assert (
        refusal(stop_if("pont > 1"))
        == "`pont > 1`: `pont` is no parameter or global, and locals and thread-locals cannot be named: "
        "did you mean point or printf?"
    )
