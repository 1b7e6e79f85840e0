"""A profile as it is read: in stretches, each from one `fn=` line to the next.

The ranks of a job write most stretches alike. Equal text in an equal context gives the very same
Stretch, so it is parsed once, and a sum of files can count it instead of adding it up each time.
"""

from typing import NamedTuple

from underglass.reports.callgrind import Call, CallProfile, Function, Position
from underglass.reports.profile import Costs, accumulate, column_sums

Names = dict[str, str]  # by kind and number, as "fn(12)"

# The kind of name on each line that has one. Each kind has its own numbers.
_KINDS = {
    **dict.fromkeys(["ob", "cob"], "ob"),
    **dict.fromkeys(["fl", "fi", "fe", "cfi", "cfl", "jfi"], "fl"),
    **dict.fromkeys(["fn", "cfn", "jfn"], "fn"),
}
_POSITION_STARTS = frozenset("0123456789+-*")
_MOST_KEPT = 20_000
_LONGEST_NUMBER = 21  # 64 bits in decimal, and a sign


class Stretch:
    """One function's entries in a CallProfile's `costs` and `calls`, or some of them."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.own: dict[Position, Costs] = {}
        self.calls: dict[Call, Costs] = {}
        self.total: Costs = ()  # of `own`; empty if that is

    def add_to(self, profile: CallProfile, times: int = 1) -> None:
        for position, costs in self.own.items():
            profile.add(self.function, position, _times(costs, times))
        for call, figures in self.calls.items():
            profile.add_call(self.function, call, figures[0] * times, _times(figures[1:], times))


class CostRun(NamedTuple):
    """One process's profile. `tool` is "cachegrind", "callgrind" or "trace"."""

    tool: str
    command: tuple[str, ...]
    events: tuple[str, ...]
    stretches: list[Stretch]


class Layout(NamedTuple):
    """Of cost lines. `derived` holds, for each event that is a sum of the others, their weights."""

    events: int = 0
    positions: tuple[str, ...] = ("line",)
    derived: tuple[tuple[int, ...], ...] = ()
    has_homes: bool = True  # Cachegrind's `fl=` is a line's file, which need not be its function's


class Context(NamedTuple):
    """All that earlier lines have set, but for names. `home` is the file of the last `fl=`."""

    layout: Layout
    object: str = "???"
    home: str = "???"
    file: str = "???"
    function: Function = Function()
    last: tuple[int, int] = (0, 0)  # a line and an address


class BadLine(Exception):
    """`offset` counts lines from the first of the stretch, which is 0."""

    def __init__(self, offset: int, cause: str) -> None:
        self.offset, self.cause = offset, cause


class _Parsed(NamedTuple):
    stretch: Stretch
    used: Names
    defined: Names
    after: Context


_kept: dict[tuple[str, Context], _Parsed] = {}


def parse(text: str, context: Context, names: Names) -> tuple[Stretch, Context]:
    """Also adds to `names` those that the text defines."""
    parsed = _kept.get((text, context))
    if not parsed or not parsed.used.items() <= names.items():
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        parsed = _kept[text, context] = _parse(text, context, names)
    names.update(parsed.defined)
    return parsed.stretch, parsed.after


def number(word: str) -> int:
    if len(word) > _LONGEST_NUMBER:
        raise ValueError
    return int(word, 16) if "x" in word else 0 if word == "." else int(word)


def _parse(text: str, context: Context, names: Names) -> _Parsed:
    layout, object, home, file, function, last = context
    used: Names = {}
    defined: Names = {}
    stretch = Stretch(function)
    target: dict[str, str] = {}  # of the next call
    count: int | None = None  # of the call whose cost comes next
    entry = (0, 0)  # where that call goes
    line_at, address_at = (
        layout.positions.index(it) if it in layout.positions else None for it in ("line", "instr")
    )

    def place(words: list[str]) -> tuple[int, int]:
        return (
            0 if line_at is None else _position(words[line_at], last[0]),
            0 if address_at is None else _position(words[address_at], last[1]),
        )

    def name(kind: str, value: str) -> str:
        if not (value.startswith("(") and value[1:2].isdigit()):
            return value
        alias, _, spelled = value.partition(")")
        key = f"{kind}{alias})"
        if spelled:
            defined[key] = spelled.lstrip()
        elif key not in defined:
            used[key] = names[key]
        return defined[key] if key in defined else used[key]

    offset = 0
    try:
        for offset, row in enumerate(map(str.strip, text.split("\n"))):  # noqa: B007
            if not row or row[0] == "#":
                continue
            if row[0] in _POSITION_STARTS:
                words = row.split()
                here = place(words)
                costs = _costs(words[len(layout.positions) :], layout)
                if count is not None:
                    callee = Function(target["cfn"], target.pop("cfi", file), target.pop("cob", object))
                    accumulate(stretch.calls, ((file, *here), callee, (callee.file, *entry)), (count, *costs))
                elif any(costs):
                    accumulate(stretch.own, (file, *here), costs)
                # Callgrind does not count on from a call that began in an earlier part.
                last, count = last if count == 0 else here, None
                continue
            key, _, value = row.partition("=")
            value = name(_KINDS[key], value.lstrip()) if key in _KINDS else value
            if count is not None:
                break
            match key:
                case "fn":
                    file = home
                    stretch.function = function = Function(value, home if layout.has_homes else "???", object)
                case "ob":
                    object = value
                case "fl":
                    home = file = value
                case "fi" | "fe":
                    file = value
                case "cob" | "cfi" | "cfl" | "cfn":
                    target[key.replace("cfl", "cfi")] = value
                case "calls":
                    times, *words = value.split()
                    count, entry = number(times), place(words)
                case "jump" | "jcnd" | "jfi" | "jfn":
                    pass  # A jump has no cost, and the line after it only moves the position.
                case _:
                    raise ValueError
    except KeyError as error:
        missing = "the function that it calls" if error.args == ("cfn",) else f"the name {error.args[0][2:]}"
        raise BadLine(offset, f"no earlier line gives {missing}") from None
    except (IndexError, ValueError):
        raise BadLine(offset, f"{row[:40]!r} is neither a name, a call nor a line of costs") from None
    if count is not None:
        raise BadLine(offset, "a call has no line of costs")
    stretch.total = column_sums(stretch.own.values())
    return _Parsed(stretch, used, defined, Context(layout, object, home, file, function, last))


def _times(costs: Costs, times: int) -> Costs:
    return costs if times == 1 else tuple([it * times for it in costs])


def _position(word: str, last: int) -> int:
    return last if word == "*" else last + number(word) if word[0] in "+-" else number(word)


def _costs(words: list[str], layout: Layout) -> Costs:
    if len(words) > layout.events:
        raise ValueError
    costs = (*map(number, words), *[0] * (layout.events - len(words)))
    if not layout.derived:
        return costs
    return (*costs, *(sum(a * b for a, b in zip(costs, it, strict=True)) for it in layout.derived))
