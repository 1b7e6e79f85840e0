"""The lines of source that a page carries: those that it points to, and a few around each."""

from collections import defaultdict

from underglass.reports.digest.sources import Sources
from underglass.reports.terminal import source_lines

_AROUND = 4
_WIDEST = 300
_MOST_CHARACTERS = 8 << 20


class Excerpts:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._indices: dict[str, int] = {}
        self._wanted: defaultdict[str, set[int]] = defaultdict(set)

    def want(self, path: str, line: int) -> int:
        """Gives the file's index. If room runs out, the files that were asked for first have it."""
        if line > 0:
            self._wanted[path].add(line)
        return self._indices.setdefault(path, len(self._indices))

    def files(self) -> list[dict[str, object]]:
        files: list[dict[str, object]] = []
        room = _MOST_CHARACTERS
        for path in self._indices:
            found = self._sources.find(path) if self._wanted[path] else None
            text = source_lines(found) if found and room > 0 else []
            near = {at for it in self._wanted[path] for at in range(it - _AROUND, it + _AROUND + 1)}
            lines = {at: text[at - 1].rstrip()[:_WIDEST] for at in sorted(near) if 0 < at <= len(text)}
            room -= sum(map(len, lines.values()))
            files.append({"path": path, "lines": lines, "isLeftOut": bool(found and not text)})
        return files
