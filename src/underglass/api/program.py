"""What a process and a file have in common: finding code by name, and putting snippets in it."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar

from underglass.api.chains import Chains, Changes, Link, Placed, install
from underglass.api.functions import Function, Instruction
from underglass.api.lines import line_starts
from underglass.api.names import Names, listed
from underglass.api.points import Patch, Point
from underglass.api.relays import Relays
from underglass.api.spots import Code, Rank, Spot
from underglass.elf import structures as elf
from underglass.elf.structures import Symbol
from underglass.errors import InputError, PatchError, SnippetError, warn
from underglass.patch.callers import Callers
from underglass.patch.graph import is_function
from underglass.patch.patcher import Patcher, When
from underglass.patch.routines import Routines
from underglass.patch.survey import Survey
from underglass.snippets.compiler.context import suggest
from underglass.snippets.hook import SnippetHook, compile_hook
from underglass.snippets.source import Snippet
from underglass.symbols import module as loaded
from underglass.symbols.demangle import COLD_NAME
from underglass.symbols.ifunc import is_resolver, resolver_name
from underglass.symbols.module import span_at

Result = TypeVar("Result")
_TAGS = range(-(2**31), 2**31)


class Module(NamedTuple):
    """The program itself, or a library. `bias` is what has been added to the addresses in its file."""

    name: str
    path: str
    start: int
    end: int
    bias: int


def public_module(module: loaded.Module) -> Module:
    return Module(module.name, module.path, module.start, module.end, module.bias)


class _Batch(threading.local):
    def __init__(self) -> None:
        self.depth = 0
        self.steps: list[object] = []  # links to add, patches to remove, and a process's diversions


class Program(ABC):
    """Code that takes snippets: a Process or a Binary."""

    def __init__(self, routines: Callable[[loaded.ModuleFile], Routines], is_live: bool) -> None:
        self._routines = routines
        self._names = Names(self._loaded, self._choose, self._vdso, is_live)
        self._chains = Chains()
        self._placed = Placed(self._place)
        self._batch = _Batch()
        self._relays = Relays(by_thread=is_live)
        self._callers: dict[loaded.ModuleFile, Callers] = {}
        self._surveys: dict[loaded.ModuleFile, Survey] = {}

    @abstractmethod
    def _loaded(self) -> Sequence[loaded.Module]:
        """In the order in which the dynamic linker searches them, the program first."""

    @abstractmethod
    def _patcher(self, module: loaded.Module) -> Patcher | None:
        """None once the module has gone."""

    @abstractmethod
    def _place(self, hook: SnippetHook) -> int:
        """Link a hook, write its code and give the address. Called inside `_run`."""

    @abstractmethod
    def _run(self, action: Callable[[], Result]) -> Result:
        """All patching is done through this, one action at a time."""

    def _choose(self, resolver: int) -> int | None:
        """The address that an IFUNC resolver gives, if it can be known. Called outside `_run`."""
        return None

    def _vdso(self) -> loaded.Module | None:
        return None

    @property
    def modules(self) -> list[Module]:
        """The program, then its libraries."""
        return list(map(public_module, self._loaded()))

    def _matching(self, module: str | Module) -> list[loaded.Module]:
        modules, pattern = self._loaded(), module.path if isinstance(module, Module) else module
        found = [each for each in modules if fnmatchcase(each.name, pattern) or pattern == each.path]
        if not found:
            raise InputError(f"no module matches `{pattern}`: there is {listed(it.name for it in modules)}")
        return found

    def _module_at(self, address: int) -> loaded.Module | None:
        return span_at(self._loaded(), address)

    def _survey(self, module: loaded.Module) -> Survey:
        if module.file not in self._surveys:
            catalog = self._names.catalog(module)
            self._surveys[module.file] = Survey(self._routines(module.file), lambda: catalog.functions)
        return self._surveys[module.file]

    def _calls_that_reach(self, module: loaded.Module, entry: int) -> list[int] | None:
        if module.file not in self._callers:
            self._callers[module.file] = Callers(self._survey(module))
        return self._callers[module.file].calls_that_reach(entry)

    def function(self, name: str, module: str | Module = "*") -> Function:
        """By symbol, or by demangled name with or without parameters. `module` is a glob, as "libc.so*".

        The program's own function wins over a library's. In a process, an IFUNC such as `strlen` means the
        function that it chose. Raises InputError if the name is unknown or could mean several.
        """
        modules = self._matching(module)
        if not isinstance(name, str):
            raise InputError(f"{name!r} is not a name: give a string, or for an address use instruction()")
        if found := self._names.find(name, modules, elf.FUNCTION_TYPES) or self._names.only_copy(
            name, modules
        ):
            home, symbol = found
            if copies := self._names.catalog(home).copies(symbol.name):
                warn(
                    f"{home.path}: some calls of {name} go to {listed(it.name for it in copies)} instead; "
                    f"functions('{symbol.name}.*') gives such copies"
                )
            return self._function(home, symbol)
        if name.startswith("sub_") and len(unnamed := self.functions(name, module)) == 1:
            return unnamed[0]
        spellings = (row for each in modules for row in self._names.catalog(each).spellings())
        known = (spelling for spelling, symbol in spellings if symbol.type in elf.FUNCTION_TYPES)
        advice = suggest(name, known, "it may be inlined, stripped, or in a library that is not loaded")
        raise InputError(f"{modules[0].path}: there is no function `{name}`: {advice}")

    def _function(self, module: loaded.Module, symbol: Symbol) -> Function:
        address = module.bias + symbol.link_address
        if not is_resolver(symbol):
            return Function(Code(self, module, symbol.link_address), symbol.name)
        chosen = self._choose(address)
        if chosen and (home := self._module_at(chosen)):
            return Function(Code(self, home, chosen - home.bias), symbol.name)
        cause = "chose code that is in no file" if chosen else "chooses its code only when it is loaded"
        raise PatchError(f"{module.path}: `{symbol.name}` is an IFUNC that {cause}: use its call sites")

    def functions(self, pattern: str = "*", module: str | Module = "*") -> list[Function]:
        """Those with a symbol or a demangled name that matches a glob, by address. Aliases count once.

        One that only unwind information shows is named by its link address, as `sub_4a10`.
        """
        found: dict[int, Function] = {}
        for each in self._matching(module):
            for symbol in self._symbols(each, pattern):
                if self._survey(each).ends_signals(symbol.link_address):
                    continue
                try:
                    function = self._function(each, symbol)
                    found.setdefault(function.address, function)
                except PatchError as error:
                    warn(f"left out: {error}")
        return [found[address] for address in sorted(found)]

    def _symbols(self, module: loaded.Module, pattern: str) -> Iterator[Symbol]:
        catalog = self._names.catalog(module)
        if module.is_main and module.file.has_go and not any("." in name for name, _ in catalog.spellings()):
            warn(f"{module.path}: it is stripped, so its Go functions are not found; build it without -s")
        matching = {symbol for name, symbol in catalog.spellings() if fnmatchcase(name, pattern)}
        for symbol in (each for symbols in catalog.functions.values() for each in symbols):
            if symbol in matching and not COLD_NAME.search(symbol.name):
                if is_resolver(symbol) and not self._names.is_live:
                    symbol = symbol._replace(name=resolver_name(symbol.name), type=elf.STT_FUNC)
                yield symbol
        if any(fnmatchcase(f"sub_{start:x}", pattern) for start in module.file.frames.starts):
            survey = self._survey(module)
            for start in survey.unnamed_routines():
                if fnmatchcase(name := f"sub_{start:x}", pattern) and is_function(survey, start):
                    yield Symbol(name, start, 0, elf.STT_FUNC, elf.STB_LOCAL, 0)

    def instruction(self, address: int) -> Instruction:
        """The one that starts at an address. Raises PatchError if none does."""
        if not (module := self._module_at(address)):
            raise PatchError(
                f"{address:#x} is in no module: add the module's bias to an address from its file"
            )
        link_address = address - module.bias
        return Instruction(Code(self, module, self._survey(module).owner(link_address)), link_address)

    def line(self, path: str | os.PathLike[str], line: int, module: str | Module = "*") -> Point:
        """Where a source line starts, in every copy of it. `path` may be any last parts of the file's.

        Raises InputError if the debug information shows no code for it.
        """
        places: list[tuple[Code, int]] = []
        for each in self._matching(module):
            if info := self._names.catalog(each).info:
                starts = line_starts(info, self._routines(each.file), os.fspath(path), line)
                places += [(Code(self, each, start), start) for start in starts]
        if not places:
            raise InputError(
                f"{path}:{line} has no code: check the file's name, pick a statement, and build with -g"
            )
        return Point(
            self,
            f"{path}:{line}",
            lambda snippet: [code.spot(snippet, at, When.BEFORE, Rank.INSTRUCTION) for code, at in places],
        )

    def insert(self, snippet: Snippet, points: Iterable[Point], *, first: bool = False) -> Patch:
        """Put one snippet at many points, much faster than one by one. `call.tag` is the point's index."""
        if isinstance(points, Point):
            raise InputError(f"{points!r} is one point: give a list of them, or use its own insert()")
        return self._insert(snippet, [(point, tag) for tag, point in enumerate(points)], first)

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Insertions and removals in this `with` block take effect together at its end, in one pause.

        If the block raises, or one of them fails, none does.
        """
        batch, start = self._batch, len(self._batch.steps)
        batch.depth += 1
        try:
            yield
        except BaseException:
            del batch.steps[start:]
            raise
        finally:
            batch.depth -= 1
        if not batch.depth:
            steps, batch.steps = batch.steps, []
            self._run(lambda: self._apply(steps))

    def _insert(self, snippet: Snippet, points: list[tuple[Point, int]], first: bool) -> Patch:
        if not isinstance(snippet, Snippet):
            name = getattr(snippet, "__name__", repr(snippet))
            raise SnippetError(f"{name} is not a snippet: put @ug.snippet above its `def`")
        patch = Patch(self, f"{snippet.__name__} at {len(points)} point(s)")
        compiled: dict[Hashable, SnippetHook] = {}
        with self.batch():
            for point, tag in points:
                if not isinstance(point, Point) or point._program is not self:
                    raise InputError(
                        f"{point!r} is not a point of this program: give one like function.entry"
                    )
                if not isinstance(tag, int) or tag not in _TAGS:
                    raise InputError(f"the tag {tag!r} is not a signed 32-bit integer: use a smaller one")
                for spot, patcher, hook in self._hooks_at(point, snippet, compiled):
                    self._batch.steps.append(
                        Link(patch, point, (patcher, spot.where), hook, tag, first, spot.rank)
                    )
        return patch

    def _hooks_at(
        self, point: Point, snippet: Snippet, compiled: dict[Hashable, SnippetHook]
    ) -> Iterator[tuple[Spot, Patcher, SnippetHook]]:
        try:
            for spot in point._spots(snippet):
                if not (patcher := self._patcher(spot.module)):
                    raise PatchError(f"{spot.module.path} is no longer loaded: look the function up again")
                yield spot, patcher, self._compile(spot, compiled)
        except SnippetError as error:
            raise SnippetError(f"{error} (for {point._description})") from None

    def _compile(self, spot: Spot, compiled: dict[Hashable, SnippetHook]) -> SnippetHook:
        site = spot.site._replace(live=spot.live(self._routines(spot.module.file)))
        key = spot.snippet, site._replace(signature=None)
        if hook := compiled.get(key):
            return hook
        hook = compile_hook(spot.snippet, site, self._names)
        if not hook.uses_signature:
            compiled[key] = hook
        return hook

    def _remove(self, patch: Patch) -> None:
        with self.batch():
            self._batch.steps.append(patch)

    def _apply(self, steps: list[object]) -> None:
        added = [step for step in steps if isinstance(step, Link)]
        removed: set[object] = {step for step in steps if isinstance(step, Patch)}
        changes = self._chains.after(added, removed)
        self._install({at: chain for at, chain in changes.items() if self._patcher(at[0].module) is at[0]})
        self._chains.record(changes, added, removed)

    def _install(self, changes: Changes) -> None:
        install(changes, self._chains.at, self._placed)
