"""The snippets of one run: their code, their state and what they emit, in memory that all processes share.

So state holds its value through forks and execs, and no record is lost however a process ends.
"""

import os
from functools import partial
from typing import Any

from underglass.engine import area_layouts as layouts
from underglass.engine.area_layouts import Records, SnippetSite
from underglass.engine.snippet_compiler import compile_snippet
from underglass.errors import ProcessError, SnippetError
from underglass.linux import _native
from underglass.runtime.image import Image
from underglass.snippets import events
from underglass.snippets.compiler.context import StateSymbol
from underglass.snippets.source import Snippet
from underglass.snippets.storage import Failure, Storage
from underglass.snippets.target import Site

_CODE_ALIGNMENT = 64


class Snippets:
    def __init__(self, image: Image) -> None:
        self._image = image
        self._descriptor = _native.memory_file(b"underglass-snippets")
        try:
            os.ftruncate(self._descriptor, layouts.AREA_SIZE)
            self._area = _native.map_shared(self._descriptor, 0, layouts.AREA_SIZE)
        except OSError as error:
            os.close(self._descriptor)
            raise ProcessError(
                f"there is no room for snippets: {error.strerror}; lift the limits of ulimit -v and ulimit -f"
            ) from None
        self._ends = {"code": 0, "state": layouts.AREA_STATE, "threads": layouts.AREA_RECORDS}
        self._limits = {
            "code": layouts.AREA_STATE,
            "state": layouts.AREA_RECORDS,
            "threads": layouts.AREA_SIZE,
        }
        self._storage = Storage(partial(self._allocate, "state"))
        self._compiled: dict[tuple[Snippet, str], int] = {}
        self._spare_records: list[int] = []
        # By process and Guest: where its Records are, and how many of their bytes have been delivered.
        self._records: dict[object, dict[int, list[int]]] = {}

    def _allocate(self, part: str, size: int) -> tuple[memoryview, int]:
        start = self._ends[part]
        if start + size > self._limits[part]:
            raise SnippetError(f"the snippets of this run have no room for more {part}; use less")
        self._ends[part] += size
        return self._area[start : start + size], start

    def site_data(self, snippet: Snippet, kind: Any, tag: int) -> bytes:
        """`kind` is that of a Site. Python variables that the snippet names are read the first time."""
        if (snippet, kind) not in self._compiled:
            code = compile_snippet(snippet, Site(kind), self._image)
            memory, offset = self._allocate("code", len(code.code) + -len(code.code) % _CODE_ALIGNMENT)
            memory[: len(code.code)] = code.link(offset, self._locate)
            self._compiled[snippet, kind] = offset
        return bytes(SnippetSite(self._compiled[snippet, kind], tag))

    def _locate(self, symbol: StateSymbol | Failure) -> int:
        if isinstance(symbol, Failure):
            return self._storage.place_failure(symbol)
        return self._storage.place(symbol.state)

    def answer(self, process: object, guest: int, need: int, error: int) -> int:
        """For ASK_SNIPPETS."""
        if need == layouts.NEED_AREA:
            return os.getpid() << 32 | self._descriptor
        if need == layouts.NO_AREA:
            raise ProcessError(
                f"the program cannot map the memory of its snippets: {os.strerror(error)}; attach one that "
                "runs before it changes its user, its root or its limits, and lift any ulimit -v"
            )
        self.deliver(process, guest)
        threads = self._records.setdefault(process, {})
        if guest in threads:
            offset = threads[guest][0]
        elif self._spare_records:
            offset = self._spare_records.pop()
        else:
            offset = self._allocate("threads", layouts.RECORDS_SIZE)[1]
        Records.from_buffer(self._area, offset).used = 0
        threads[guest] = [offset, 0]
        return offset

    def deliver(self, process: object, guest: int | None = None) -> None:
        """What one thread has emitted since the last time, or else all the threads of a process."""
        threads = self._records.get(process, {})
        for each in list(threads) if guest is None else threads.keys() & {guest}:
            offset, delivered = threads[each]
            threads[each][1] = used = Records.from_buffer(self._area, offset).used
            start = offset + Records.SIZE
            if delivered <= used <= layouts.RECORDS_SIZE - Records.SIZE and not (used | delivered) % 8:
                events.deliver_all(self._area[start + delivered : start + used])
            else:
                events.warn_of_damage()

    def forget(self, process: object) -> None:
        """It has gone."""
        self._spare_records += [offset for offset, _ in self._records.pop(process, {}).values()]

    def close(self) -> None:
        """State keeps its values, and is free for another run."""
        self._storage.release()
        os.close(self._descriptor)
