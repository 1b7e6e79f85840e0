"""--track-fds: descriptors that are misused, or left open.

The kernel's own list says which are open. The calls are watched only for their stacks.
"""

import errno
import os
import struct
from contextlib import suppress
from typing import TYPE_CHECKING

from underglass.ir.operations import wrap
from underglass.linux.syscalls import SYSCALLS
from underglass.reports.findings import Finding, Note
from underglass.reports.log import ALWAYS, NORMAL

if TYPE_CHECKING:
    from underglass.engine.guests import GuestProcess, GuestThread

_GIVE_ONE = (
    *("open", "openat", "openat2", "creat", "open_by_handle_at", "open_tree", "dup", "dup2", "dup3"),
    *("socket", "accept", "accept4", "eventfd", "eventfd2", "epoll_create", "epoll_create1", "mq_open"),
    *("signalfd", "signalfd4", "timerfd_create", "inotify_init", "inotify_init1", "fanotify_init"),
    *("memfd_create", "memfd_secret", "userfaultfd", "perf_event_open", "io_uring_setup"),
    *("pidfd_open", "pidfd_getfd", "fsopen", "fsmount", "fspick", "landlock_create_ruleset"),
)
_MAY_GIVE_SOME = ("pipe", "pipe2", "socketpair", "recvmsg", "recvmmsg", "fcntl", "bpf", "seccomp")
_WATCHED = {*_GIVE_ONE, *_MAY_GIVE_SOME, "close", "close_range"}
_DUPLICATES = (0, 1030)  # F_DUPFD and F_DUPFD_CLOEXEC


def watched_calls() -> int:
    """A bit for each. Any call that fails with EBADF is told as well."""
    return sum(1 << number for number, call in SYSCALLS.items() if call.name in _WATCHED)


class Descriptors:
    def __init__(self, process: "GuestProcess", parent: "Descriptors | None") -> None:
        self._process = process
        self._opened: dict[int, list[int]] = dict(parent._opened) if parent else {}  # frames, by descriptor
        self._closed: dict[int, list[int]] = dict(parent._closed) if parent else {}
        self._inherited: set[int] = set(parent._inherited) if parent else set(self._open_now())

    def _open_now(self, tid: int = 0) -> list[int]:
        return sorted(map(int, os.listdir(f"/proc/{self._process.pid}/task/{tid or self._process.pid}/fd")))

    def on_call(self, thread: "GuestThread", number: int, result: int, arguments: int) -> None:
        call, result = SYSCALLS.get(number), wrap(result)
        descriptor, command = struct.unpack("<i4xi", self._process.read(arguments, 12))
        if not call:
            return
        if result == -errno.EBADF:
            # To ask fcntl about a descriptor is the usual way to see whether it is open.
            if (
                call.name != "fcntl"
                and getattr(call.arguments[0], "name", "").endswith("fd")
                and descriptor not in self._open_now()
            ):
                self._misused(thread, descriptor, call.name == "close")
        elif call.name in ("close", "close_range"):
            for each in [descriptor] if call.name == "close" else self._known() - set(self._open_now()):
                self._closed[each] = thread.frames()
                self._inherited.discard(each)
        elif result >= 0 and (call.name != "fcntl" or command in _DUPLICATES):
            for each in [result] if call.name in _GIVE_ONE else self._unaccounted():
                self._opened[each] = thread.frames()
                self._closed.pop(each, None)
                self._inherited.discard(each)

    def _known(self) -> set[int]:
        return (self._opened.keys() - self._closed.keys()) | self._inherited

    def _unaccounted(self) -> set[int]:
        return set(self._open_now()) - self._known()

    def _misused(self, thread: "GuestThread", descriptor: int, closes: bool) -> None:
        was_closed = descriptor in self._closed
        if closes and not was_closed and descriptor >= 0:  # as a daemon does with every number
            return
        history = [("Previously closed", self._closed), ("Originally opened", self._opened)]
        notes = tuple(
            Note(text, self._process.stack(of[descriptor])) for text, of in history if descriptor in of
        )
        if not was_closed:
            kind, state = "FdBadUse", "was never created" if descriptor >= 0 else "Invalid file descriptor"
        else:
            kind, state = (
                ("FdBadClose", "is already closed") if closes else ("FdBadUse", "was closed already")
            )
        headline = f"File descriptor {descriptor} {state}"
        self._process.report.add(Finding(kind, headline, thread.number, thread.stack(), notes, kind))

    def finish(self) -> None:
        report = self._process.report
        still_open, wanted = self._open_now(), report.log.options.track_fds
        if wanted == "bad":
            return
        inherited = self._inherited.intersection(still_open)
        report.log.say(
            f"FILE DESCRIPTORS: {len(still_open)} open ({len(inherited)} inherited) at exit.",
            level=ALWAYS if wanted == "all" or len(inherited) < len(still_open) else NORMAL,
        )
        for descriptor in still_open:
            with suppress(OSError):
                name = os.readlink(f"/proc/{self._process.pid}/fd/{descriptor}")
                headline = f"Open file descriptor {descriptor}: {name}"
                if descriptor not in inherited and (descriptor > 2 or wanted == "all"):
                    stack = self._process.stack(self._opened.get(descriptor, ()))
                    report.add(Finding("FdNotClosed", headline, 1, stack, suppression_kind="FdNotClosed"))
                elif wanted == "all":
                    report.log.say(headline, "   <inherited from parent>", "", level=ALWAYS)
