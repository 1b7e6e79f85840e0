"""Compiled snippets give the results that Python does, with integers wrapped to 64 bits."""

import ast
import itertools
import operator
import random
from types import SimpleNamespace

import pytest
from hook_rig import Machine, Rig, define

from underglass.ir.operations import LOWEST, wrap
from underglass.ir.passes import PASSES
from underglass.ir.verify import verify
from underglass.snippets.compiler.statements import translate
from underglass.snippets.state import Array, Variable
from underglass.snippets.target import Site
from underglass.snippets.types import SIGNED, UNSIGNED, Signature

EDGES = [0, 1, -1, 2, 3, -7, 8, 63, 64, 100, 2**31, -(2**40), LOWEST, ~LOWEST]
FLOATS = [0.0, 0.5, -2.75, 3.0, 1e18, -1e200]


class Writer:
    """Writes a random snippet. Every expression has a variable in it, so none is worked out by Python."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.integers = [f"n{index}" for index in range(self.random.randint(3, 18))]
        self.helper = False
        self.loops = itertools.count()

    def fill(self, templates, depth):
        parts = {
            "i": lambda: self.integer(depth - 1),
            "k": lambda: self.pick([self.integer(depth - 1), f"({self.pick(EDGES)})"]),
            "f": lambda: self.float(depth - 1),
            "g": lambda: self.pick([self.float(depth - 1), f"({self.pick(FLOATS)})"]),
            "c": lambda: self.condition(depth - 1),
            "o": lambda: self.pick(["<", "<=", ">", ">=", "==", "!="]),
            "v": lambda: self.pick(self.integers),
        }
        first, *rest = self.pick(templates).split("$")
        return first + "".join(parts[piece[0]]() + piece[1:] for piece in rest)

    def pick(self, options):
        return self.random.choice(options)

    def integer(self, depth):
        if depth <= 0 or self.random.random() < 0.2:
            return self.pick(self.integers)
        templates = [f"($i {symbol} $k)" for symbol in "+-*&|^+-*"] + [f"($k {symbol} $i)" for symbol in "-^"]
        templates += [f"($i {symbol} ($k | 1))" for symbol in ("//", "%")] + ["($i // 8)", "($i % 16)"]
        templates += [f"($i {symbol} ($k & 127))" for symbol in ("<<", ">>")]
        templates += ["(-$i)", "(~$i)", "abs($i)", "min($i, $k)", "max($k, $i, $k)", "($k if $c else $i)"]
        templates += ["($i and $k)", "($i or $k)", "(not $c)", "($i $o $k)", "bool($f)", "out[$i % 8]"]
        templates += ["int(max(-1e9, min(1e9, $f)))", *["helper($i, $k)"] * self.helper]
        risky = ["($i // $k)", "($i % $k)", "($i << $k)", "($i >> $k)", "int($f)"]
        return self.fill(risky if self.random.random() < 0.02 else templates, depth)

    def float(self, depth):
        if depth <= 0 or self.random.random() < 0.2:
            return self.pick(["x", "y"])
        templates = ["($f + $g)", "($g - $f)", "($f * $k)", "($f / (abs($f) + 1))", "float($i)", "(-$f)"]
        return self.fill([*templates, "($i % 1000 / 7)", "min($f, $g)", "($g if $c else $f)"], depth)

    def condition(self, depth):
        templates = [
            "$i",
            "$i $o $k",
            "$f $o $g",
            "$k $o $i $o $k",
            "$i % 8 in (1, $k)",
            "$i not in range(-5, 70)",
        ]
        nested = ["($c and $c)", "($c or $c)", "(not $c)"] * (depth > 0)
        return f"({self.fill(templates + nested, depth)})"

    def block(self, depth, in_loop=False):
        lines = []
        for _ in range(self.random.randint(1, 4)):
            kind = self.pick(["simple"] * 3 + ["if", "for", "while"] * (depth > 0) + ["leave"] * in_loop)
            if kind == "simple":
                templates = ["$v = $i", "$v += $k", "$v ^= $k", "$v, $v = $k, $i", "x = $f", "y -= $g"]
                lines.append(self.fill([*templates, "out[$i & 7] = $k", "out[2] += $k", "out[3] *= $k"], 3))
            elif kind == "leave":
                lines.append(self.fill(["if $c: break", "if $c: continue"], 2))
            else:
                laps = f"laps{next(self.loops)}"
                heads = {
                    "if": ["if $c:"],
                    "for": ["for $v in range($i % 4):", "for $v in range($i % 9, -2, -3):"],
                    "while": [f"{laps} = 0\nwhile {laps} < 3 and $c:\n    {laps} += 1"],
                }
                lines += self.fill(heads[kind], 2).splitlines()
                lines += ["    " + line for line in self.block(depth - 1, in_loop or kind != "if")]
                if self.random.random() < 0.4:
                    lines += ["else:", *("    " + line for line in self.block(depth - 1, in_loop))]
        return lines

    def source(self):
        everything, self.integers = self.integers, ["p", "q"]
        helper = [
            "q += 1",
            "x = float(p)",
            "y = 0.5",
            *self.block(0),
            self.fill(["if $c: return $k"], 2),
            "return p - q",
        ]
        self.integers, self.helper = everything, True
        start = [f"{name} = call.args[{index % 6}] + {index}" for index, name in enumerate(everything)]
        start += ["x = call.float_args[0]", "y = call.float_args[1]"]
        end = [f"out[{8 + index}] = {name}" for index, name in enumerate(everything)] + ["real.value = x + y"]
        functions = {"helper(p, q)": helper, "hook(call)": start + self.block(2) + end}
        return "".join(
            f"@snippet\ndef {head}:\n    " + "\n    ".join(body) + "\n" for head, body in functions.items()
        )


def wrapped(value):
    return wrap(value) if isinstance(value, int) else value


def checked_int(value):
    if not LOWEST <= value < -LOWEST:
        raise OverflowError
    return int(value)


class Wrapping(ast.NodeTransformer):
    def visit_BinOp(self, node):
        self.generic_visit(node)
        if isinstance(node.op, ast.LShift):
            node.right = ast.Call(ast.Name("min", ast.Load()), [node.right, ast.Constant(64)], [])
        return ast.Call(ast.Name("wrapped", ast.Load()), [node], [])

    def visit_UnaryOp(self, node):
        return ast.Call(ast.Name("wrapped", ast.Load()), [self.generic_visit(node)], [])

    def visit_AugAssign(self, node):
        """An atomic update reads its place after the right side has run."""
        current = ast.parse(ast.unparse(node.target), mode="eval").body
        update = self.visit(ast.BinOp(current, node.op, ast.Name("amount", ast.Load())))
        amount = ast.Assign([ast.Name("amount", ast.Store())], self.visit(node.value))
        return [amount, ast.Assign([node.target], update)]


def in_python(source, arguments, floats):
    out, real = [0] * 32, SimpleNamespace(value=0.0)
    names = {"snippet": lambda function: function, "wrapped": wrapped, "out": out, "real": real}
    names |= {"int": checked_int, "abs": lambda value: wrapped(abs(value))}
    exec(compile(ast.fix_missing_locations(Wrapping().visit(ast.parse(source))), "", "exec"), names)
    try:
        names["hook"](SimpleNamespace(args=arguments, float_args=floats))
    except (ArithmeticError, ValueError):
        return out, repr(real.value), 1
    return out, repr(real.value), 0


def check_random_snippets(seeds):
    completed = 0
    for seed in seeds:
        rig, choose, source = Rig(is_live=bool(seed % 2)), random.Random(seed), Writer(seed).source()
        out, real = Array(32), Variable(0.0)
        hook = define(source, out=out, real=real)
        code, _ = translate(hook, Site("entry"), rig)
        for step in PASSES:
            verify(code := step(code))
        address = rig.load(hook)
        for _ in range(4):
            arguments = [
                choose.choice([choose.choice(EDGES), wrap(choose.getrandbits(64))]) for _ in range(6)
            ]
            floats = choose.choices(FLOATS, k=2)
            for index in range(len(out)):
                out[index] = 0
            real.value, before = 0.0, sum(hook.abandoned.values())
            assert (
                Machine.make(*arguments, floats=floats, seed=seed).run(address, misalignment=seed % 16) == {}
            )
            abandoned = sum(hook.abandoned.values()) - before
            expected = in_python(source, arguments, floats)
            assert (list(out), repr(real.value), abandoned) == expected, f"seed {seed}\n{source}"
            completed += not abandoned
    assert completed > 2 * len(seeds)


def test_random_snippets():
    check_random_snippets(range(120))


@pytest.mark.slow
def test_many_random_snippets():
    check_random_snippets(range(120, 3000))


@pytest.mark.parametrize(
    ("expression", "meaning"),
    [
        ("size < n", operator.lt),
        ("size >= n", operator.ge),
        ("n < size", operator.gt),
        ("n >= size", operator.le),
        ("size > 4096", lambda size, n: size > 4096),
        ("size // 10", lambda size, n: size // 10),
        ("size % 10", lambda size, n: size % 10),
        ("size >> 1", lambda size, n: size >> 1),
        ("max(size, n)", max),
        ("min(size, n)", min),
        ("min(size, 100) - 101 < 0", lambda size, n: True),
        ("int(float(size) / 4096)", lambda size, n: int(float(size) / 4096)),
        ("size == -1", lambda size, n: size == 2**64 - 1),
    ],
)
def test_unsigned_values_keep_their_meaning(expression, meaning):
    rig, out = Rig(), Variable()
    hook = define(
        f"@snippet\ndef hook(call):\n size, n = call.args[0], call.args[1]\n out.value = {expression}",
        out=out,
    )
    address = rig.load(hook, signature=Signature(None, (("size", UNSIGNED), ("n", SIGNED))))
    for size, n in itertools.product([edge % 2**64 for edge in EDGES], EDGES):
        Machine.make(size, n).run(address)
        assert out.value == wrap(meaning(size, n)), (size, n)
