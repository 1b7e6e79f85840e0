"""Gives each thread its block of shared memory: a header, scratch space and a ring of records."""

from collections.abc import Callable

from underglass.linux import _native
from underglass.process.maps import TargetMap
from underglass.process.space import Shared, Space
from underglass.process.task import Task
from underglass.runtime.layouts import PAGE_SIZE, THREAD_BY_ID, THREAD_MUTED, THREAD_SCRATCH_SIZE, Thread

RING_OFFSET = PAGE_SIZE + THREAD_SCRATCH_SIZE
_BY_POINTER, _BY_ID = 1, 2


class Ring:
    def __init__(self, shared: Shared, size: int) -> None:
        self.address, self.memory = shared
        self.size = size
        self.header = Thread.from_buffer(self.memory)
        self.header.ring_size = size
        self.retired = False  # nothing more will be written that is to be read
        self.kept = 0  # how many bytes, from the start, its thread may use after that

    @property
    def is_empty(self) -> bool:
        return self.header.head == self.header.tail

    def discard(self) -> None:
        """Give the memory back, once it is retired and read. The mapping stays in a process that runs on."""
        _native.discard(self.memory[self.kept :])

    def wake_writer(self) -> None:
        self.header.waiting = 0
        _native.wake_futex(self.memory, Thread.offset("waiting"))


class Rings:
    """The runtime knows a thread by its thread pointer, or by its id where several have the same one."""

    def __init__(self, space: Space, anchor: int, size: int, added: Callable[[Ring], None]) -> None:
        self._space = space
        self._size = size
        self._added = added
        self._map = TargetMap(space.memory, space.allocate, anchor)
        self._holders: dict[int, list[Task]] = {}  # by thread pointer
        self._pointers: dict[Task, int] = {}
        self._ids: dict[Task, int] = {}  # as the target's own pid namespace has them
        self._owned: dict[Task, Ring] = {}
        self._spare: list[Ring] = []

    def note_pointer(self, task: Task, pointer: int) -> None:
        """Call this before a new thread runs: it may have the pointer of another."""
        if self._pointers.get(task) != pointer:
            self._drop_pointer(task)
            self._pointers[task] = pointer
            self._holders.setdefault(pointer, []).append(task)
            self._map.set(pointer, _BY_POINTER, 0)

    def _drop_pointer(self, task: Task) -> None:
        if (pointer := self._pointers.pop(task, None)) is not None:
            self._holders[pointer].remove(task)
            if not self._holders[pointer]:
                del self._holders[pointer]
            self._map.set(pointer, _BY_POINTER, 0)

    def answer(self, task: Task, pointer: int, own_id: int) -> int:
        """For a thread that did not find itself in the map."""
        self.note_pointer(task, pointer)
        value = self._ring_of(task).address if task.followed else THREAD_MUTED
        if len(self._holders[pointer]) > 1:
            self._ids[task] = own_id
            self._map.set(own_id, _BY_ID, value)
        self._map.set(pointer, _BY_POINTER, value if len(self._holders[pointer]) == 1 else THREAD_BY_ID)
        return value

    def _ring_of(self, task: Task) -> Ring:
        if task not in self._owned:
            if ring := next((ring for ring in self._spare if ring.is_empty), None):
                self._spare.remove(ring)
                ring.memory[PAGE_SIZE:RING_OFFSET] = bytes(THREAD_SCRATCH_SIZE)
            else:
                ring = Ring(self._space.share(RING_OFFSET + self._size * 3 // 2), self._size)
                self._added(ring)
            ring.header.pid, ring.header.tid, ring.header.busy = task.pid, task.tid, 0
            ring.kept = RING_OFFSET  # a hook that has called out to the program comes back to these
            self._owned[task] = ring
        return self._owned[task]

    def keep_whole(self, task: Task) -> None:
        """The thread may be half-way through a record after we have left, and hooks read theirs back."""
        if ring := self._owned.get(task):
            ring.kept = len(ring.memory)

    def forget(self, task: Task) -> None:
        if ring := self._owned.pop(task, None):
            ring.kept = 0
            self._spare.append(ring)
        self._drop_pointer(task)
        if task in self._ids:
            self._map.set(self._ids.pop(task), _BY_ID, 0)

    def wake_writers(self) -> None:
        for ring in self._owned.values():
            ring.wake_writer()

    def retire(self) -> None:
        for ring in (*self._owned.values(), *self._spare):
            ring.retired = True
