"""Whether a suppression hides a finding."""

import re
from functools import lru_cache

from underglass.reports.findings import BELOW_MAIN, Finding, StackFrame
from underglass.reports.frames import plain_name
from underglass.reports.suppressions import ANY_FRAMES, UNKNOWN, Suppression
from underglass.reports.wildcards import matches
from underglass.symbols.demangle import demangle

_ALIASES = {"memalign": ["aligned_alloc"]}  # one function in glibc before 2.38
# Valgrind puts its own versions of these in an object named vgpreload_TOOL, and files name that object.
_REPLACED = (
    r"(m|c|re|v|pv|aligned_)alloc|reallocarray|c?free|(posix_)?memalign|_Z(nw|na|dl|da).*"
    r"|_*(w?mem|str|stp|wcs|pthread_|sem_).*"
)


def hides(suppression: Suppression, finding: Finding) -> bool:
    if suppression.kind != finding.suppression_kind:
        return False
    if not any(matches(pattern, finding.suppression_extra or "") for pattern in suppression.extras):
        return False
    stack = finding.stack or (StackFrame(0),)
    depths = {0}  # how many frames the locations so far can have covered
    for location in suppression.locations:
        if location == ANY_FRAMES:
            depths = set(range(min(depths), len(stack) + 1))
        else:
            depths = {at + 1 for at in depths if at < len(stack) and _fits(location, stack[at], at == 0)}
        if not depths:
            return False
    return True


@lru_cache(maxsize=1 << 16)  # leaks come in thousands, and share most of their frames
def _fits(location: str, frame: StackFrame, is_top: bool) -> bool:
    kind, _, pattern = location.partition(":")
    if kind == "fun":
        unversioned = pattern.partition("@")[0]
        return matches(pattern, frame.mangled or UNKNOWN) or any(
            matches(unversioned, it) for it in _names(frame)
        )
    if kind == "obj":
        is_replaced = is_top and "vgpreload" in pattern and re.fullmatch(_REPLACED, frame.mangled or "")
        return bool(is_replaced) or matches(pattern, frame.object or UNKNOWN)
    file, colon, line = pattern.rpartition(":")
    if colon and re.fullmatch(r"\d{1,20}", line):
        return int(line) == frame.line and matches(file, frame.file or UNKNOWN)
    return matches(pattern, frame.file or UNKNOWN)


def _names(frame: StackFrame) -> list[str]:
    """The other names that Valgrind may have given the frame."""
    if not frame.mangled:
        return []
    names = [plain_name(frame.mangled), *_ALIASES.get(frame.mangled, ())]
    if frame.function == BELOW_MAIN:
        names.append(BELOW_MAIN)
    if frame.inlined:
        names.append(_unqualified(demangle(frame.mangled, parameters=False)))
    return names


def _unqualified(name: str) -> str:
    """`get<a::b>` for `box<c::d>::get<a::b>`, as DW_AT_name has it."""
    depth = start = 0
    for token in re.finditer(r"\boperator\b.*|::|[<>()]", name):
        depth += (token[0] in "<(") - (token[0] in ">)")
        if token[0] == "::" and not depth:
            start = token.end()
    return name[start:]
