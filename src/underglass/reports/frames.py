"""Runtime addresses turned into the frames that reports show."""

import os
import re
from collections.abc import Iterable
from itertools import islice

from underglass.reports.core_options import CoreOptions
from underglass.reports.findings import BELOW_MAIN, Stack, StackFrame
from underglass.symbols.demangle import demangle
from underglass.symbols.ifunc import is_resolver
from underglass.symbols.symbolizer import Symbolizer

_START_UP = {"_start", "__libc_start_main", "__libc_start_call_main", "libc_start_main_stage2"}
_CLONE_SUFFIX = r"(\.(cold|isra|constprop|part|lto_priv|llvm|localalias)(\.\d+)?)+$"


def stack_of(places: Iterable[tuple[int, Symbolizer | None, int]], options: CoreOptions) -> Stack:
    """`places` holds, innermost first, a runtime address with its module's symbolizer and load bias.

    Each address must be inside its instruction, so subtract 1 from a return address. The stack ends
    at `main`, or failing that at the start-up code. Inlined frames do not count towards --num-callers.
    """
    stack: list[StackFrame] = []
    for address, symbolizer, bias in islice(places, options.num_callers):
        frames = frames_at(address, symbolizer, bias, options.demangle)
        outer = frames[-1]
        if not options.read_inline_info:
            frames = (frames[0]._replace(function=outer.function, mangled=outer.mangled, inlined=False),)
        stack += frames
        if not options.show_below_main and ends_stack(outer):
            if plain_name(outer.mangled or "") != "main":
                stack[-1] = stack[-1]._replace(function=BELOW_MAIN)
            break
    return tuple(stack)


def ends_stack(frame: StackFrame) -> bool:
    """Whether it is `main`, or the start-up code."""
    name = plain_name(frame.mangled or "")
    return name == "main" or name in _START_UP


def frames_at(address: int, symbolizer: Symbolizer | None, bias: int, readable: bool = True) -> Stack:
    """The inlined frames at one runtime address, then the function that holds them. Never empty."""
    if not symbolizer:
        return (StackFrame(address),)
    places = [(it.function, it.path, it.line) for it in symbolizer.frames(address - bias)]
    places = places or [(None, None, 0)]
    # People and suppressions know `malloc`, which is the symbol; DWARF says `__GI___libc_malloc`.
    if found := symbolizer.symbols.at(address - bias):
        places[-1] = (found[0].name.partition("@")[0], *places[-1][1:])
        if is_resolver(found[0]):  # A tool stands in for the function there; the lines are the resolver's.
            places = [(places[-1][0], None, 0)]
    frames = []
    for depth, (name, path, line) in enumerate(places, 1):
        directory, file = os.path.split(os.path.normpath(path)) if path and line else (None, None)
        function = demangle(plain_name(name)) if name and readable else name
        inlined = depth < len(places)
        frames.append(
            StackFrame(address, symbolizer.file.path, function, name, directory or None, file, line, inlined)
        )
    return tuple(frames)


def plain_name(symbol: str) -> str:
    """Without what compilers add to a specialised copy or a detached part of a function."""
    return re.sub(_CLONE_SUFFIX, "", symbol)
