"""Room for trampolines in a live process, within reach of a module's 32-bit displacements."""

from itertools import pairwise

from underglass.errors import PatchError
from underglass.process.space import Space
from underglass.runtime.layouts import PAGE_SIZE
from underglass.symbols.module import Module
from underglass.x86.trampoline import REACH, far_jump

_STEP = 1 << 18
_LOWEST = 1 << 20  # so that a null pointer with a modest offset still faults
_ALIGNMENT = 16


def _reaches(module: Module, start: int, end: int) -> bool:
    return max(end, module.end) - min(start, module.start) < REACH


class Arena:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._chunks: dict[range, int] = {}  # and the first free address in each
        self._jumps: dict[tuple[int, Module], int] = {}

    def copy(self, space: Space) -> "Arena":
        twin = Arena(space)
        twin._chunks, twin._jumps = dict(self._chunks), dict(self._jumps)
        return twin

    def holds(self, address: int) -> bool:
        return any(address in chunk for chunk in self._chunks)

    def reserve(self, size: int, near: Module) -> int:
        size += -size % _ALIGNMENT
        for chunk, free in self._chunks.items():
            if free + size <= chunk.stop and _reaches(near, chunk.start, chunk.stop):
                break
        else:
            chunk = self._map(max(size + -size % PAGE_SIZE, _STEP), near)
            free = chunk.start
        self._chunks[chunk] = free + size
        return free

    def within_reach(self, code: int, near: Module) -> int:
        if _reaches(near, code, code):
            return code
        if (code, near) not in self._jumps:
            jump = far_jump(code)
            self._jumps[code, near] = self.reserve(len(jump), near)
            self._space.memory.write(self._jumps[code, near], jump)
        return self._jumps[code, near]

    def _map(self, size: int, near: Module) -> range:
        """Just under a mapping is out of the way of the heap, which grows up. The stack grows down."""
        mappings = self._space.mappings()
        below: list[int] = []
        above: list[int] = []
        for lower, upper in pairwise([mappings[0]._replace(start=0, end=_LOWEST), *mappings]):
            start = min(upper.start, near.start + REACH - PAGE_SIZE & -PAGE_SIZE) - size
            if start >= lower.end and upper.path != "[stack]" and _reaches(near, start, start + size):
                (below if start < near.start else above).append(start)
        for start in reversed(above + below):
            if self._space.map_code_at(start, size):
                return range(start, start + size)
        raise PatchError(f"{near.path}: no free addresses within 2 GiB of it, so it cannot be patched")
