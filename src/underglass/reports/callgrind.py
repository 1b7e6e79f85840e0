"""A profile with calls, as data and as the file that callgrind_annotate and KCachegrind read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import add
from typing import NamedTuple

from underglass.errors import printable
from underglass.reports.profile import Profile, SourcePlace
from underglass.reports.saving import save
from underglass.reports.writer import command_line

CACHE_EVENTS = ("Ir", "Dr", "Dw", "I1mr", "D1mr", "D1mw", "ILmr", "DLmr", "DLmw")

Position = tuple[str, int, int]  # a file or "???", a line or 0, and a link address or 0
Costs = Sequence[int]  # one for each event


class Function(NamedTuple):
    """`file` is where it starts, and `object` the path of its module."""

    name: str = "???"
    file: str = "???"
    object: str = "???"


Call = tuple[Position, Function, Position]  # from where, to what, and where in that


class Part(NamedTuple):
    """Which of a process's profiles this is, and why it was made. Thread 0 stands for all together."""

    pid: int
    number: int = 1
    thread: int = 0
    trigger: str = "Program termination"


class CallProfile:
    """`costs` has each function's own. `calls` has for each caller a count, and then inclusive costs.

    A call of a function that is already on the stack has no cost, since the outer call holds it all.
    """

    def __init__(
        self, events: Sequence[str], command: Sequence[str], descriptions: Sequence[str] = ()
    ) -> None:
        self.events, self.command, self.descriptions = tuple(events), tuple(command), tuple(descriptions)
        self.costs: dict[Function, dict[Position, Costs]] = defaultdict(dict)
        self.calls: dict[Function, dict[Call, Costs]] = defaultdict(dict)

    def add(self, function: Function, position: Position, costs: Costs) -> None:
        if any(costs):
            own = self.costs[function]
            own[position] = tuple(map(add, own[position], costs)) if position in own else costs

    def add_call(self, caller: Function, call: Call, count: int, costs: Costs) -> None:
        own, figures = self.calls[caller], (count, *costs)
        own[call] = tuple(map(add, own[call], figures)) if call in own else figures

    @classmethod
    def merged(cls, profiles: "Sequence[CallProfile]") -> "CallProfile":
        """Of one or more with the same events."""
        whole = cls(profiles[0].events, profiles[0].command, profiles[0].descriptions)
        for profile in profiles:
            profile.add_to(whole)
        return whole

    def add_to(self, whole: "CallProfile") -> None:
        for function, costs in self.costs.items():
            for position, own in costs.items():
                whole.add(function, position, own)
        for function, calls in self.calls.items():
            for call, figures in calls.items():
                whole.add_call(function, call, figures[0], figures[1:])

    def totals(self) -> list[int]:
        rows = (costs for own in self.costs.values() for costs in own.values())
        return list(map(sum, zip([0] * len(self.events), *rows, strict=True)))

    def inclusive(self) -> dict[Function, tuple[int, int]]:
        """How often each function was called, and the first event's count while it was on the stack."""
        counts, incoming = defaultdict[Function, int](int), defaultdict[Function, int](int)
        for own in self.calls.values():
            for (_, callee, _), (count, cost, *_) in own.items():
                counts[callee] += count
                incoming[callee] += cost

        def from_within(function: Function) -> int:
            spent = sum(costs[0] for costs in self.costs.get(function, {}).values())
            return spent + sum(figures[1] for figures in self.calls.get(function, {}).values())

        return {it: (counts[it], incoming[it] or from_within(it)) for it in {*self.costs, *self.calls}}

    def flat(self) -> Profile:
        profile = Profile(self.events, self.command, self.descriptions)
        for function, own in self.costs.items():
            for (file, line, _), costs in own.items():
                profile.add(SourcePlace(file, function.name, line), costs)
        return profile


class Style(NamedTuple):
    """Which positions a file gives, and whether it writes each name only once."""

    instructions: bool = False
    lines: bool = True
    numbers_names: bool = True


def write_call_profile(profile: CallProfile, part: Part, style: Style, path: str) -> None:
    save(path, ["\n".join(_lines(profile, part, style))], "--callgrind-out-file")


class _Names(dict[str, str]):
    """How each name of one kind is written. The first look-up gives it a number."""

    def __init__(self, numbered: bool) -> None:
        self._numbered = numbered

    def __missing__(self, name: str) -> str:
        self[name] = f"({len(self) + 1})" if self._numbered else printable(name)
        return f"{self[name]} {printable(name)}" if self._numbered else self[name]


def _header(profile: CallProfile, part: Part, style: Style) -> Iterator[str]:
    yield from ("# callgrind format", "version: 1", "creator: underglass", f"pid: {part.pid}")
    yield from (f"cmd:  {command_line(profile.command)}", f"part: {part.number}")
    yield from [f"thread: {part.thread}"] * bool(part.thread)
    yield from (f"desc: {each}" for each in (*profile.descriptions, f"Trigger: {part.trigger}"))
    yield "positions:" + " instr" * style.instructions + " line" * (style.lines or not style.instructions)
    yield f"events: {' '.join(profile.events)}"  # Some readers take this for the end of the header.


def _lines(profile: CallProfile, part: Part, style: Style) -> Iterator[str]:
    objects, files, names = (_Names(style.numbers_names) for _ in range(3))
    counts, totals = " %d" * len(profile.events), tuple(profile.totals())
    with_address = "{2:#x} {1}" if style.lines else "{2:#x}"
    place = (with_address if style.instructions else "{1}").format  # of the fields of a Position
    yield from map(printable, _header(profile, part, style))
    yield "summary:" + counts % totals
    for function in sorted({*profile.costs, *profile.calls}):
        yield f"\nob={objects[function.object]}\nfl={files[function.file]}\nfn={names[function.name]}"
        current = function.file
        for position, costs in sorted(profile.costs.get(function, {}).items()):
            if position[0] != current:
                yield f"fi={files[(current := position[0])]}"
            yield place(*position) + counts % tuple(costs)
        for (site, callee, target), figures in sorted(profile.calls.get(function, {}).items()):
            if site[0] != current:
                yield f"fi={files[(current := site[0])]}"
            yield f"cob={objects[callee.object]}"
            # callgrind_annotate cuts the working directory from all files but this one, so it would list
            # twice a function whose file is given here.
            if callee.file != current:
                yield f"cfi={files[callee.file]}"
            yield f"cfn={names[callee.name]}"
            # A call that began in an earlier part has no count, but readers take a zero for no call at all.
            yield f"calls={figures[0] or 1} {place(*target)}\n{place(*site)}{counts % tuple(figures[1:])}"
        if current != function.file:
            yield f"fe={files[function.file]}"
    yield f"\ntotals:{counts % totals}\n"
