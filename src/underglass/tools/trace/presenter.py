"""The names, prototypes and event lines of a trace, as ltrace's text or as JSON."""

from typing import TYPE_CHECKING, NamedTuple

from underglass.analysis.calls.functions import Function, Module
from underglass.analysis.calls.journal import Heading, Output
from underglass.analysis.calls.names import readable
from underglass.analysis.calls.types import Prototype
from underglass.errors import printable
from underglass.tools.trace.prototypes.library import PrototypeLibrary

if TYPE_CHECKING:
    from underglass.analysis.calls.debug_types import DebugPrototypes

_C_LIBRARIES = ("libc.so", "libm.so", "libpthread.so", "libdl.so", "librt.so", "ld-")


class Presenter(NamedTuple):
    output: Output
    prototypes: PrototypeLibrary
    demangle: bool
    shows_callers: bool
    shows_signals: bool
    shows_thread_exits: bool
    debug_prototypes: dict[object, "DebugPrototypes"]

    def function(self, function: Function, modules: tuple[Module, ...]) -> tuple[Heading, Prototype | None]:
        module = function.module
        name = readable(function.name) if self.demangle else function.name
        if function.kind == "import":
            heading = self._heading(name, f"{module.name}->" * self.shows_callers, "", caller=module.name)
        else:
            heading = self._heading(name, "", f"@{module.name}" * (not module.is_main), library=module.name)
        if self.output == "counts":
            return heading, None
        return heading, function.prototype or self._prototype(function, modules)

    def _prototype(self, function: Function, modules: tuple[Module, ...]) -> Prototype | None:
        name = function.name
        owner = function.module if function.kind == "entry" else _definer(name, modules)
        libraries = [module.name for module in ([owner] if owner else modules)]
        # Our files describe the C library. Elsewhere a function may only share a name, such as `error`.
        is_standard = not owner or owner.name.startswith(_C_LIBRARIES)
        first = self.prototypes.function if is_standard else self.prototypes.users_function
        return (
            first(name, libraries)
            or self._described(function, owner)
            or self.prototypes.function(name, libraries)
        )

    def _described(self, function: Function, owner: Module | None) -> Prototype | None:
        """By debug information: the definition's, or else the caller's declaration."""
        if function.kind == "entry":
            return self._debug_prototypes(function.module).at(function.address - function.module.bias)
        found = self._debug_prototypes(owner).named(function.name) if owner else None
        return found or self._debug_prototypes(function.module).named(function.name)

    def _debug_prototypes(self, module: Module) -> "DebugPrototypes":
        from underglass.analysis.calls.debug_types import DebugPrototypes

        if module.file not in self.debug_prototypes:
            self.debug_prototypes[module.file] = DebugPrototypes(module.file.elf)
        return self.debug_prototypes[module.file]

    def system_call(self, number: int) -> tuple[Heading, Prototype]:
        from underglass.analysis.calls.syscalls import describe

        name, prototype = describe(number)
        heading = self._heading(name, "", "@SYS", type="syscall")
        return heading._replace(name=f"{name}@SYS"), self.prototypes.system_call(name) or prototype

    def _heading(self, name: str, before: str, after: str, **members: str) -> Heading:
        if self.output == "json":
            return Heading(name, _members(**{"type": "call", "name": name, **members}), "")
        return Heading(name, printable(f"{before}{name}{after}("), printable(f"<... {name} resumed> "))

    def _event(self, text: str, **members: object) -> str:
        return _members(**members) if self.output == "json" else text

    def signal(self, name: str, description: str) -> str:
        return self._event(f"--- {name} ({description}) ---", type="signal", name=name) * self.shows_signals

    def exec(self) -> str:
        return self._event("--- Called exec() ---", type="exec")

    def exit(self, status: int, signal: str | None, is_process: bool) -> str:
        if not (is_process or self.shows_thread_exits):
            return ""
        if signal:
            return self._event(f"+++ killed by {signal} +++", type="exit", signal=signal)
        return self._event(f"+++ exited (status {status}) +++", type="exit", status=status)


def _definer(name: str, modules: tuple[Module, ...]) -> Module | None:
    return next((module for module in modules if module.file.dynamic_symbols.find(name)), None)


def _members(**members: object) -> str:
    import json

    return json.dumps(members)[1:-1]
