"""What /proc tells of a process (proc(5)). A process that has gone raises ProcessLookupError."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from typing import NamedTuple

AT_BASE, AT_ENTRY, AT_HWCAP2 = 7, 9, 26
_DELETED = " (deleted)"


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    file_offset: int
    inode: int
    path: str  # or [stack], [vdso] and the like, or empty
    deleted: bool


def open_file(pid: int, name: str, mode: str = "r") -> FileIO:
    try:
        return FileIO(f"/proc/{pid}/{name}", mode)
    except FileNotFoundError:
        raise ProcessLookupError(pid) from None


def read(pid: int, name: str) -> bytes:
    with open_file(pid, name) as file:
        return file.readall()


def environment(pid: int) -> list[bytes]:
    """Each NAME=VALUE that the process started with, so without the LC_CTYPE that Python may add."""
    return read(pid, "environ").split(b"\0")[:-1]


def mappings(pid: int) -> list[Mapping]:
    return parse_mappings(read(pid, "maps"))


def parse_mappings(text: bytes) -> list[Mapping]:
    found = []
    for line in os.fsdecode(text).split("\n")[:-1]:
        span, permissions, offset, _, inode, *rest = line.split(None, 5)
        start, _, end = span.partition("-")
        shown = rest[0].replace("\\012", "\n") if rest else ""
        path = shown.removesuffix(_DELETED)
        found.append(
            Mapping(
                int(start, 16), int(end, 16), permissions, int(offset, 16), int(inode), path, path != shown
            )
        )
    return found


def auxiliary_vector(pid: int) -> dict[int, int]:
    return dict(struct.iter_unpack("<QQ", read(pid, "auxv")))


def fields(pid: int, name: str = "status") -> dict[str, str]:
    """A file of `key: value` lines, such as status or fdinfo/3."""
    pairs = (line.partition(":") for line in os.fsdecode(read(pid, name)).split("\n"))
    return {key: value.strip() for key, _, value in pairs}


def thread_stat(pid: int, tid: int) -> list[bytes]:
    """The fields of its stat file from the third, the state, on. The name before that may hold anything."""
    return read(pid, f"task/{tid}/stat").rpartition(b") ")[2].split()


def threads(pid: int) -> list[int]:
    try:
        return sorted(map(int, os.listdir(f"/proc/{pid}/task")))
    except FileNotFoundError:
        raise ProcessLookupError(pid) from None


def is_running(pid: int) -> bool:
    """One that is dying loses its memory some time before it is a zombie."""
    try:
        return "VmSize" in fields(pid)
    except ProcessLookupError:
        return False


def is_stopped(pid: int) -> bool:
    """Whether a signal or a debugger has stopped any of its threads."""
    with suppress(ProcessLookupError):
        return any(fields(tid)["State"][0] in "Tt" for tid in threads(pid))
    return False


def children(pid: int) -> list[int]:
    found: list[int] = []
    for tid in threads(pid):
        with suppress(ProcessLookupError):
            found += map(int, read(pid, f"task/{tid}/children").split())
    return found


def known_elsewhere_as(pid: int) -> Iterator[int]:
    """The processes that have this id in a pid namespace below ours."""
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            if str(pid) in fields(int(name))["NSpid"].split()[1:]:
                yield int(name)


class Memory:
    """A process's memory. A tracer may also write where the process itself cannot."""

    def __init__(self, pid: int, writable: bool = True) -> None:
        self.pid = pid
        self._file = open_file(pid, "mem", "r+" if writable else "r")

    def read_some(self, address: int, size: int) -> bytes:
        """As much as is mapped, from the start."""
        try:
            return os.pread(self._file.fileno(), size, address)
        except (OSError, OverflowError):
            return b""

    def read(self, address: int, size: int) -> bytes:
        data = os.pread(self._file.fileno(), size, address)
        self._check(len(data), size, address)
        return data

    def read_word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def write(self, address: int, data: bytes | bytearray) -> None:
        self._check(os.pwrite(self._file.fileno(), data, address), len(data), address)

    def write_word(self, address: int, value: int) -> None:
        self.write(address, (value % 2**64).to_bytes(8, "little"))

    def _check(self, done: int, size: int, address: int) -> None:
        if size and not done:  # the kernel's way to say that the address space has gone
            raise ProcessLookupError(self.pid)
        if done < size:
            raise OSError(f"nothing is mapped at {address + done:#x}")

    def fileno(self) -> int:
        return self._file.fileno()

    def close(self) -> None:
        self._file.close()


def shares_our_ids(pid: int) -> bool:
    """Whether it is known to be in our pid namespace."""
    try:
        return os.readlink(f"/proc/{pid}/ns/pid") == os.readlink("/proc/self/ns/pid")
    except OSError:
        return False
