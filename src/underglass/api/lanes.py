"""Tells snippets which threads may count without a lock; see snippets/layouts.py."""

from underglass.linux.proc import Memory
from underglass.process.space import LoadedImage
from underglass.process.task import Task
from underglass.snippets.layouts import LANE_MULTIPLIER, LANE_SHIFT, LANE_TABLE_BITS, LANES


class Lanes:
    """A lane goes with a thread pointer, for as long as exactly one thread has it."""

    def __init__(self, memory: Memory, runtime: LoadedImage) -> None:
        self._memory = memory
        self._runtime = runtime
        self._pointers: dict[Task, int] = {}
        self._given: dict[int, tuple[int, int]] = {}  # by the address of its entry: a pointer and its lane
        self._free = list(range(LANES - 1, 0, -1))
        self._last = 0
        self._alone = False

    def note(self, task: Task) -> None:
        """For a stopped thread that is new, or has just made one and so may have a new pointer."""
        pointer = task.registers.thread_pointer
        if self._pointers.get(task) == pointer:
            return
        self._withdraw(self._pointers.pop(task, None))
        entry = self._entry(pointer)
        if pointer in self._pointers.values():
            self._withdraw(pointer)
        elif pointer and self._free and entry not in self._given:
            self._given[entry] = _, lane = pointer, self._free.pop()
            self._last = max(self._last, lane)
            self._memory.write_word(self._runtime.address("ug_snippet_last_lane"), self._last)
            self._memory.write_word(entry, lane - pointer)
        self._pointers[task] = pointer
        self._count()

    def forget(self, task: Task) -> None:
        self._withdraw(self._pointers.pop(task, None))
        self._count()

    def close(self, memory: Memory) -> None:
        """For a copy of the process, or the process itself, that will make threads without our knowledge."""
        memory.write_word(self._runtime.address("ug_snippet_alone"), 0)
        memory.write(self._runtime.address("ug_snippet_lanes"), bytes(8 << LANE_TABLE_BITS))

    def _entry(self, pointer: int) -> int:
        index = (pointer * LANE_MULTIPLIER >> LANE_SHIFT) % (1 << LANE_TABLE_BITS)
        return self._runtime.address("ug_snippet_lanes") + 8 * index

    def _withdraw(self, pointer: int | None) -> None:
        if pointer and self._given.get(entry := self._entry(pointer), (0, 0))[0] == pointer:
            self._free.append(self._given.pop(entry)[1])
            self._memory.write_word(entry, 0)

    def _count(self) -> None:
        if self._alone != (len(self._pointers) == 1):
            self._alone = not self._alone
            self._memory.write_word(self._runtime.address("ug_snippet_alone"), self._alone)
