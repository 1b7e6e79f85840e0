"""One run of the tracer, from its options to its output."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from underglass.analysis.calls.journal import Journal, Style
from underglass.analysis.calls.recorder import Command, Recorder
from underglass.analysis.calls.recording import Recording
from underglass.analysis.calls.values.program import Limits
from underglass.errors import warn
from underglass.tools.trace import summary
from underglass.tools.trace.choice import FilterChoice
from underglass.tools.trace.presenter import Presenter
from underglass.tools.trace.prototypes.library import PrototypeLibrary

JSON_VERSION = 1
LARGEST = {"string_limit": 1 << 20, "array_limit": 1 << 16, "stack_depth": 1000}
_REMEDIES = {
    "-e": "no call between modules; for a function inside one, or in a static program, use -x",
    "-x": "no function; check the name, and that the file has its symbols",
    "-l": "no library that was loaded; give a SONAME, such as libm.so.6 or 'libm.so*'",
}


class Options(NamedTuple):
    imports: Sequence[str] = ()  # -e
    entries: Sequence[str] = ()  # -x
    libraries: Sequence[str] = ()  # -l
    default_imports: bool = True  # without -e or -l, those of the program itself
    follow: bool = False
    system_calls: bool = False
    signals: bool = True
    demangle: bool = False
    prototype_paths: Sequence[str] = ()
    limits: Limits = Limits()
    counts: bool = False
    json: bool = False


class Tracer(Recorder):
    def __init__(self, subjects: Sequence[Command | int], options: Options, style: Style) -> None:
        explicit = bool(options.imports or options.libraries)
        self._options = options
        self._uses_default = options.default_imports and not explicit
        imports = ["@MAIN"] if self._uses_default else options.imports
        self._choice = FilterChoice(imports, options.entries, options.libraries)
        style = style._replace(output="counts" if options.counts else "json" if options.json else "text")
        prototypes = PrototypeLibrary(options.prototype_paths)
        presenter = Presenter(
            style.output, prototypes, options.demangle, explicit, options.signals, options.follow, {}
        )
        stacks = None
        if style.stack_depth and not options.counts:
            from underglass.analysis.calls.stacks import Stacks

            stacks = Stacks(style.stack_depth, options.json, options.demangle)
        journal = Journal(style, stacks.describe if stacks else None)
        recording = Recording(
            journal,
            self._choice,
            presenter,
            options.limits,
            bool(options.entries),
            options.system_calls,
            stacks,
        )
        super().__init__(subjects, recording, options.follow)

    def output(self) -> Iterator[bytes]:
        if self._options.json:
            yield b'{"type": "trace", "version": %d}\n' % JSON_VERSION
        yield from super().output()
        if self._options.counts:
            yield "".join(f"{line}\n" for line in self._summary()).encode()
        for option, rule in self._choice.unmatched():
            if option != "-e" or not self._uses_default:
                warn(f"{option} {rule} matched {_REMEDIES[option]}")
            elif not (self._options.entries or self._options.system_calls):
                warn(
                    "the program calls no library, so it may be static; name its functions with -x, or use -S"
                )

    def _summary(self) -> Iterator[str]:
        totals = self._journal.totals()
        if not self._options.json:
            return summary.table(totals)
        import json

        return (json.dumps({"type": "total", **total._asdict()}) for total in summary.by_time(totals))
