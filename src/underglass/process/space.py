"""An address space under the controller: its memory, its threads, and what we map into it."""

import errno
import mmap
import os
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple, Protocol

from underglass.errors import ProcessError
from underglass.linux import _native, proc
from underglass.linux.proc import Memory
from underglass.process import injection
from underglass.process.task import Task, Tasks
from underglass.runtime.image import Image
from underglass.runtime.layouts import PAGE_SIZE
from underglass.x86 import injection as states
from underglass.x86.registers import SYSTEM_CALLS

_MAP_FIXED_NOREPLACE = 0x100000
_MREMAP_MAYMOVE = 1
_MFD_CLOEXEC = 1  # some builds of Python lack it
_HEAP_STEP = 1 << 18
READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
READ_EXECUTE = mmap.PROT_READ | mmap.PROT_EXEC


class Host(Protocol):
    tasks: Tasks

    def pause(self, space: "Space") -> None: ...
    def parked_in(self, space: "Space") -> Iterator[Task]: ...


class LoadedImage(NamedTuple):
    image: Image
    base: int

    def address(self, symbol: str) -> int:
        return self.base + self.image.symbols[symbol]

    def holds(self, pc: int) -> bool:
        return 0 <= pc - self.base < len(self.image.code)


class Shared(NamedTuple):
    """Memory that both sides see. The controller's view outlives the target."""

    address: int
    memory: memoryview


class Space:
    """Everything here runs on the supervisor's thread, while one of the tasks is stopped."""

    def __init__(self, host: Host, tasks: list[Task]) -> None:
        self.host = host
        self._bind(tasks)
        self._stub = injection.plant_stub(self.memory, self.tid)
        self.lasting_word = self._stub + injection.LASTING_WORD

    def _bind(self, tasks: list[Task]) -> None:
        """Set up all that a forked child does not take over."""
        self.tasks = tasks
        self.pid = tasks[0].pid
        self.memory = Memory(self.tid)
        self._maps = proc.open_file(self.tid, "maps")
        self._heap = range(0)
        self._shared_file: int | None = None
        self._shared_size = self._shared_end = 0

    @property
    def tid(self) -> int:
        """A way into /proc that works even after the first thread has ended."""
        for task in self.tasks:
            if not task.exiting:
                return task.tid
        raise ProcessLookupError(self.pid)

    def mappings(self) -> list[proc.Mapping]:
        try:
            return proc.mappings(self.tid)
        except PermissionError:  # it is no longer dumpable, and only what we opened before stays open to us
            self._maps.seek(0)
            return proc.parse_mappings(self._maps.readall())

    def pause(self) -> None:
        """Stop every thread until the event in hand has been dealt with."""
        self.host.pause(self)

    def close(self) -> None:
        self.memory.close()
        self._maps.close()
        if self._shared_file is not None:
            os.close(self._shared_file)

    def serve(self, task: Task) -> bool:
        """Deal with a signal if the runtime raised it, and say whether it did."""
        return False

    def _worker(self) -> Task:
        """The first thread if it can be. Of thousands, the few that are stopped are tried next."""
        for task in chain(self.tasks[:1], self.host.parked_in(self), self.tasks):
            if task.stopped and not task.inside_system_call and task not in self.host.tasks.reports:
                return task
        raise ProcessLookupError(self.pid)

    def inject(self, prepare: injection.Prepare) -> tuple[int, int]:
        return injection.run(
            self.host.tasks,
            self._worker(),
            self.memory,
            self._stub,
            prepare,
            self.serve,
        )

    def system_call(self, name: str, *arguments: int, allowed: int = 0) -> int:
        """Raises ProcessError, unless the error is the `allowed` one, which comes back negated."""
        _, result = self.inject(partial(states.system_call, SYSTEM_CALLS[name], arguments))
        if -4096 < result < 0 and result != -allowed:
            raise ProcessError(
                f"process {self.pid} may not call {name} ({os.strerror(-result)}); "
                "relax its resource limits or its sandbox"
            )
        return result

    def map(self, size: int, protection: int = READ_WRITE) -> int:
        return self.system_call("mmap", 0, size, protection, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

    def map_code_at(self, address: int, size: int) -> bool:
        """False if something is there already."""
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED_NOREPLACE
        return self.system_call("mmap", address, size, READ_EXECUTE, flags, -1, 0, allowed=errno.EEXIST) > 0

    def allocate(self, size: int) -> int:
        """Private zeros, aligned to 16 bytes and never freed."""
        size += -size % 16
        if size > len(self._heap):
            step = max(size + -size % PAGE_SIZE, _HEAP_STEP)
            start = self.map(step)
            self._heap = range(start, start + step)
        address, self._heap = self._heap.start, self._heap[size:]
        return address

    def store(self, data: bytes) -> int:
        address = self.allocate(len(data))
        self.memory.write(address, data)
        return address

    def map_image(self, image: Image) -> LoadedImage:
        # Mapped executable first: a process under PR_SET_MDWE may drop that right but never gain it.
        base = self.map(image.size, READ_EXECUTE)
        self.system_call("mprotect", base + image.data_offset, image.size - image.data_offset, READ_WRITE)
        self.memory.write(base, image.code)
        self.memory.write(base + image.data_offset, image.data)
        return LoadedImage(image, base)

    def share(self, size: int) -> Shared:
        """Zeros in whole pages. The target is left with no descriptor for them."""
        size += -size % PAGE_SIZE
        if self._shared_file is None:
            self._shared_file = self._open_shared_file()
        offset = self._shared_size
        os.ftruncate(self._shared_file, offset + size + PAGE_SIZE)
        # mremap with an old size of 0 maps the same file again from a given page, so each block is
        # mapped with the first page of the next.
        address = self.system_call("mremap", self._shared_end, 0, size + PAGE_SIZE, _MREMAP_MAYMOVE)
        self._shared_size, self._shared_end = offset + size, address + size
        return Shared(address, _native.map_shared(self._shared_file, offset, size))

    def _open_shared_file(self) -> int:
        self.pause()  # no thread may see the descriptor
        theirs = self.system_call("memfd_create", self._stub + len(states.STUB), _MFD_CLOEXEC)
        try:
            self._shared_end = self.system_call("mmap", 0, PAGE_SIZE, READ_WRITE, mmap.MAP_SHARED, theirs, 0)
            return os.open(f"/proc/{self._worker().tid}/fd/{theirs}", os.O_RDWR)
        finally:
            self.system_call("close", theirs)
