"""Hooks at the entry and the return of functions that are chosen by name. runtime/wrapping.c is the rest.

A pending call is known by where its return address lies. A `ret` from there ends it, and a `call` that writes
there shows that it was abandoned. So nothing depends on depth, or on which stack the thread is using.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from underglass.engine import wrapping_layouts as layouts
from underglass.engine.probes import Helper, ProbeCode, probe
from underglass.engine.tool import Tool
from underglass.engine.wrapping_layouts import Wrap
from underglass.errors import ToolError
from underglass.symbols.ifunc import is_resolver
from underglass.symbols.module import ModuleFile
from underglass.x86.translate.layouts import LOCAL_STORAGE

if TYPE_CHECKING:
    from underglass.engine.blocks import GuestBlock

_RESOLVER_START = 32  # bytes in which an instruction is sure to be longer than one


class _Rule(NamedTuple):
    names: tuple[str, ...]
    module: str
    enter: int | str  # an offset in the image, or a method's name
    leave: int | str
    tag: int
    flags: int

    def site_data(self, number: int, flags: int = 0, distance: int = 0) -> bytes:
        hooks, names = [], b""
        for hook in self.enter, self.leave:
            hooks.append(layouts.BY_METHOD | Wrap.SIZE + len(names) if isinstance(hook, str) else hook)
            names += hook.encode() + b"\0" if isinstance(hook, str) else b""
        return bytes(Wrap(self.tag, *hooks, number, self.flags | flags, distance)) + names


class _Sites(NamedTuple):
    """The data for each, by link address."""

    entries: dict[int, list[bytes]]
    stand_ins: dict[int, list[bytes]]


@probe
def _if_pending(code: ProbeCode, offset: int, helper: str) -> None:
    chain = code.local + (layouts.PENDING_CALLS - LOCAL_STORAGE)
    with code.when(code.load(chain + (code.register("rsp") + offset & layouts.PENDING_MASK)) != 0):
        code.call(helper)


class Wrappers:
    """The functions that a tool wraps or replaces. Call `instrument` first thing in the tool's own.

    Names are symbols, and `module` is a module's name; both may hold shell wildcards. A hook is the name of
    a UG_WRAPPER in the tool's image, or a method of the tool, called as `method(thread, call)` with a
    WrappedCall. It finds `tag` in the call. The `repr` of this object suits `Tool.cache_key`.
    """

    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self._rules: list[_Rule] = []
        self._follows = False
        self._sites: dict[ModuleFile | None, _Sites] = {None: _Sites({}, {})}

    def wrap(
        self,
        names: str | Sequence[str],
        enter: Helper | None = None,
        leave: Helper | None = None,
        *,
        module: str = "*",
        tag: int = 0,
    ) -> None:
        """Call `enter` before a function's first instruction, and `leave` at the `ret` that ends the call.

        A call that is left by an exception or by longjmp has no `leave`. A function that jumps to its own
        start stays in the same call.
        """
        self._add(names, module, enter, leave, tag, layouts.WRAP_FOLLOWS)
        self._follows = True

    def replace(self, names: str | Sequence[str], hook: Helper, *, module: str = "*", tag: int = 0) -> None:
        """The hook stands in for the function if it uses `ug_return` or `GuestThread.return_with`."""
        self._add(names, module, hook, None, tag, 0)

    def _add(
        self,
        names: str | Sequence[str],
        module: str,
        enter: Helper | None,
        leave: Helper | None,
        tag: int,
        flags: int,
    ) -> None:
        if len(self._sites) > 1:
            raise ToolError("some code is translated already; choose what to wrap in the tool's __init__")
        patterns = (names,) if isinstance(names, str) else tuple(names)
        self._rules.append(_Rule(patterns, module, self._hook(enter), self._hook(leave), tag, flags))

    def _hook(self, hook: Helper | None) -> int | str:
        if hook is None:
            return 0
        if isinstance(hook, str):
            if offset := self._tool.image.symbols.get(f"ug_wrapper_{hook}"):
                return offset
            raise ToolError(f"the tool's image has no UG_WRAPPER({hook}); define it there")
        name = getattr(hook, "__name__", "")
        if getattr(self._tool, name, None) != hook:
            raise ToolError(f"{hook!r} is not a method of the tool; make it one")
        return name

    def __repr__(self) -> str:
        return f"Wrappers({self._rules})"

    def instrument(self, block: "GuestBlock") -> None:
        file = block.module
        if file and file not in self._sites:
            self._sites[file] = self._find(file)
        entries, stand_ins = self._sites[file]
        if entries:
            bias = block.address - block.link_address
            if not block.variant:
                for data in entries.get(block.link_address, ()):
                    block.before("wrap_enter", data=data)
                if block.link_address in stand_ins:
                    for data in stand_ins[block.link_address]:
                        block.before("wrap_enter", data=data)
                    block.before("wrap_go_to_choice", data=data)
            for instruction in block.instructions[1:]:  # One function may run on into another.
                for data in entries.get(instruction.address - bias, ()):
                    instruction.before("wrap_enter", data=data)
        last = block.instructions[-1]
        if last.kind == "return" and (self._follows or stand_ins):
            last.before(_if_pending(0, "wrap_leave"))
        elif last.kind in ("call", "indirect call") and self._follows:
            last.before(_if_pending(-8, "wrap_abandon"))

    def _find(self, file: ModuleFile) -> _Sites:
        rules = [each for each in enumerate(self._rules) if fnmatchcase(file.name, each[1].module)]
        words = [max(re.split(r"\[.*\]|[*?]", name), key=len) for _, rule in rules for name in rule.names]
        sites = _Sites({}, {})
        for address, symbols in (file.functions_containing(words) if all(words) else file.functions).items():
            for number, rule in rules:
                named = [each for each in symbols if any(fnmatchcase(each.name, it) for it in rule.names)]
                if any(map(is_resolver, named)):
                    distance = _inside_an_instruction(file, address)
                    resolver = Wrap(0, 0, 0, 0, layouts.WRAP_FOLLOWS | layouts.WRAP_RESOLVER, distance)
                    sites.entries[address] = [bytes(resolver)]
                    data = rule.site_data(number + 1, layouts.WRAP_STAND_IN, distance)
                    sites.stand_ins.setdefault(address + distance, []).append(data)
                elif named and not any(map(is_resolver, symbols)):
                    sites.entries.setdefault(address, []).append(rule.site_data(number + 1))
        return sites


def _inside_an_instruction(file: ModuleFile, address: int) -> int:
    """The distance to an address that the program itself never reaches, and so is free to stand in."""
    from iced_x86 import Decoder

    segment = max(
        (each for each in file.code if each.link_address <= address), key=lambda it: it.link_address
    )
    code = bytes(file.elf.segment_data(segment)[address - segment.link_address :][:_RESOLVER_START])
    return next((each.ip + 1 for each in Decoder(64, code) if each.len > 1), 1)
