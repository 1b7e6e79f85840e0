"""Which calls to trace, by ltrace's -e, -x and -l."""

from collections.abc import Sequence

from underglass.analysis.calls.functions import Module
from underglass.analysis.calls.names import spellings
from underglass.tools.trace.filters import Filter


class FilterChoice:
    def __init__(self, imports: Sequence[str], entries: Sequence[str], libraries: Sequence[str]) -> None:
        self._imports = Filter(imports)
        self._entries = Filter(entries)
        self._libraries = Filter.of_libraries(libraries)
        self._exported: set[str] = set()  # by the libraries that -l names

    def meet(self, module: Module) -> bool:
        count = len(self._exported)
        if self._libraries.covers(module):
            self._exported.update(
                name for name in module.file.exports if self._libraries.matches([name], module)
            )
        return len(self._exported) > count

    def looks_at_entries(self, module: Module) -> bool:
        return self._entries.covers(module)

    def entry_words(self) -> Sequence[str] | None:
        return self._entries.words

    def pick_entry(self, names: Sequence[str], module: Module) -> str | None:
        return _pick(self._entries, names, module)

    def looks_at_imports(self, module: Module) -> bool:
        return bool(self._exported) or self._imports.covers(module)

    def pick_import(self, names: Sequence[str], module: Module) -> str | None:
        return _pick(self._imports, names, module) or next((it for it in names if it in self._exported), None)

    def unmatched(self) -> list[tuple[str, str]]:
        """Each rule that nothing matched, with its option."""
        filters = {"-e": self._imports, "-x": self._entries, "-l": self._libraries}
        return [(option, rule) for option, each in filters.items() for rule in each.unmatched()]


def _pick(chosen: Filter, names: Sequence[str], module: Module) -> str | None:
    if chosen.words is not None:  # demangling is slow
        names = [name for name in names if any(word in name for word in chosen.words)]
    # All are tried, since a rule that matches no name is reported.
    matching = [name for name in names if chosen.matches(spellings(name), module)]
    return matching[0] if matching else None
