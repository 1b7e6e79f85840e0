"""Suppression files in Valgrind's syntax: read, and written for a finding."""

from __future__ import annotations

from underglass.errors import InputError
from underglass.reports.options import some_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from underglass.reports.findings import Finding, StackFrame

ANY_FRAMES = "..."
UNKNOWN = "???"
GENERATED_NAME = "insert_a_suppression_name_here"

_LOCATIONS = ("fun:", "obj:", "src:")
_LEAK_LINE = "match-leak-kinds:"
_LEAK_KINDS = ("definite", "indirect", "possible", "reachable")
_CORE, _CORE_KINDS = "CoreError", ("FdBadClose", "FdBadUse", "FdNotClosed")  # for every tool
_KINDS = {  # Addr and Value end in a size. A tool that is not listed may have any kinds.
    "memcheck": "Addr Value Cond Jump Param Free Overlap Leak User CoreMem Mempool FishyValue ReallocZero "
    "BadAlign UnsafeZeroSize SizeMismatch AlignMismatch",
    "helgrind": "Race FreeMemLock UnlockUnlocked UnlockForeign UnlockBogus PthAPIerror LockOrder "
    "Misc Dubious",
}
_BORROWED = {"leaks": "memcheck"}  # one file serves both
_SIZED = ("Addr", "Value")
_ALIASES = {"Value0": "Cond", "BadSize": "UnsafeZeroSize"}
_EXTRA_EXAMPLES = {"Param": "write(buf)", "FishyValue": "malloc(size)"}  # the kinds that need such a line


class Suppression:
    """One entry. `source` is its FILE:LINE. It hides findings whose extra line fits one of `extras`."""

    def __init__(self, name: str, source: str, kind: str, extras: list[str], locations: list[str]) -> None:
        self.name, self.source, self.kind, self.extras, self.locations = name, source, kind, extras, locations


class _Fault(Exception):
    """The number of a line, and what is wrong with it."""


def read_suppressions(path: str, tool: str) -> list[Suppression]:
    """The entries for `tool`. InputError names the first bad line."""
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            stripped = [(number, line.strip()) for number, line in enumerate(file, 1)]
    except OSError as error:
        raise InputError(
            f"cannot read the suppressions in {path}: {error.strerror}; check the path"
        ) from None
    if any("\0" in line for _, line in stripped):
        raise InputError(f"{path}: not UTF-8 text; give a suppression file, saved as UTF-8")
    lines = ((number, line) for number, line in stripped if line and not line.startswith("#"))
    try:
        return [entry for body in _bodies(lines) if (entry := _entry(body, path, tool))]
    except _Fault as fault:
        raise InputError(f"{path}:{fault.args[0]}: {fault.args[1]}") from None


def _bodies(lines: Iterator[tuple[int, str]]) -> Iterator[list[tuple[int, str]]]:
    """The numbered lines between each pair of braces."""
    for start, line in lines:
        if line != "{":
            raise _Fault(
                start, f"'{line[:40]}' is outside any suppression; start one with {{ on its own line"
            )
        body = []
        for number, line in lines:
            if line in ("{", "}"):
                break
            body.append((number, line))
        if line != "}":
            raise _Fault(start, "this suppression is not closed; end it with } on its own line")
        if len(body) < 2:
            raise _Fault(start, "this suppression is too short; give a name, TOOL:KIND and some frames")
        yield body


def _entry(body: list[tuple[int, str]], path: str, tool: str) -> Suppression | None:
    (start, name), (number, line), *rest = body
    tools, colon, kind = (part.strip() for part in line.partition(":"))
    if not colon or line.startswith(_LOCATIONS):
        raise _Fault(number, f"'{line}' is not TOOL:KIND; follow the name with a line such as Memcheck:Leak")
    tool = _BORROWED.get(tool, tool)
    named = {each.strip().lower() for each in tools.split(",")}
    if kind in _CORE_KINDS and _CORE.lower() in named:
        tool = _CORE
    elif tool not in named:
        return None
    kind = _ALIASES.get(kind, kind)
    if tool in _KINDS:
        family = kind.rstrip("0123456789")
        if family not in _KINDS[tool].split() or (family in _SIZED) != (family != kind):
            kinds = ", ".join(f"{it}N" if it in _SIZED else it for it in _KINDS[tool].split())
            raise _Fault(number, f"{tool} has no kind '{kind}'; choose from {kinds}")

    extras = ["*"]
    following = rest[0][1] if rest else ANY_FRAMES
    if kind == "Leak" and following.startswith(_LEAK_LINE):
        extras = _leak_lines(*rest.pop(0))
    elif not _is_location(following) and (kind in _EXTRA_EXAMPLES or tool not in _KINDS):
        extras = [rest.pop(0)[1]]
    elif kind in _EXTRA_EXAMPLES:
        raise _Fault(number, f"{kind} lacks its argument; follow it with a line like {_EXTRA_EXAMPLES[kind]}")

    for number, line in rest:
        if not _is_location(line):
            raise _Fault(number, f"'{line}' is not a frame; write fun:NAME, obj:PATH, src:FILE[:LINE] or ...")
    if all(line == ANY_FRAMES for _, line in rest):
        raise _Fault(start, f"'{name}' names no frame; add a fun:, obj: or src: line")
    return Suppression(name, f"{path}:{start}", kind, extras, [line for _, line in rest])


def _is_location(line: str) -> bool:
    return line == ANY_FRAMES or line.startswith(_LOCATIONS)


def _leak_lines(number: int, line: str) -> list[str]:
    try:
        return [f"{_LEAK_LINE} {kind}" for kind in some_of(_LEAK_KINDS, line.removeprefix(_LEAK_LINE))]
    except ValueError as error:
        raise _Fault(number, str(error)) from None


def suppression_for(finding: Finding, tool: str) -> Suppression | None:
    """One that hides just this finding, if it is of a kind that can be hidden."""
    if not finding.suppression_kind:
        return None
    extras = [_one_line(finding.suppression_extra)] if finding.suppression_extra else []
    locations = [_one_line(_location(frame)) for frame in finding.stack] or ["obj:*"]
    owner = _CORE if finding.suppression_kind in _CORE_KINDS else _BORROWED.get(tool, tool).capitalize()
    return Suppression(GENERATED_NAME, "", f"{owner}:{finding.suppression_kind}", extras, locations)


def as_text(generated: Suppression) -> str:
    lines = [f"<{generated.name}>", generated.kind, *generated.extras, *generated.locations]
    return "{\n" + "".join(f"   {line}\n" for line in lines) + "}\n"


def _location(frame: StackFrame) -> str:
    return f"fun:{frame.mangled}" if frame.mangled else f"obj:{frame.object or '*'}"


def _one_line(text: str) -> str:
    """What a line cannot hold, or would lose at its end, becomes a wildcard."""
    return "".join(it if it.isprintable() else "?" for it in text.rstrip()).ljust(len(text), "?")
