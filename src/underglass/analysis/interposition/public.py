"""Interposition for users."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from underglass.analysis.interposition.compiling import compile_hooks
from underglass.analysis.interposition.hooks import Hooks, Via
from underglass.analysis.interposition.interposer import Command, Interposer, check
from underglass.analysis.interposition.layouts import MESSAGE_EMITTED
from underglass.api.commands import Stream, command_for
from underglass.elf.file import ElfFile
from underglass.errors import InputError, warn


class Message(NamedTuple):
    """What a hook gave to ug_emit."""

    data: bytes
    time: float  # in seconds since the epoch
    pid: int
    tid: int


class Interposition(Iterator[Message]):
    """Messages in the order of their sending. A thread that is two mebibytes ahead of the reader waits."""

    def __init__(self, interposer: Interposer, resources: ExitStack) -> None:
        self._mechanism = interposer.mechanism
        self._resources = resources
        self._messages = self._read(interposer)

    @property
    def pid(self) -> int:
        return self._mechanism.pid

    @property
    def status(self) -> int | None:
        """The exit status, or minus the signal that killed the program. None while it runs."""
        return self._mechanism.status

    def _read(self, interposer: Interposer) -> Iterator[Message]:
        for batch in interposer.batches():
            for time, kind, pid, tid, _, _, data in batch:
                if kind == MESSAGE_EMITTED:
                    yield Message(data, time / 1e9, pid, tid)
        if missing := self._mechanism.missing:
            warn(f"no place was found to hook {', '.join(missing)}; check the name, or try another mechanism")
        if missed := self._mechanism.missed_calls:
            warn(f"{missed} messages were lost: signal handlers interrupted others, or threads were too many")

    def __next__(self) -> Message:
        return next(self._messages)

    def wait(self) -> int | None:
        """Pass over the remaining messages, until the last process has ended. Gives `status`."""
        for _ in self:
            pass
        return self.status

    def close(self) -> None:
        """Leave what still runs to go on. It gets its own code back, but keeps a preloaded library."""
        self._mechanism.detach()
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def interpose(
    target: Sequence[str | os.PathLike[str]] | int,
    hooks: str | os.PathLike[str],
    *,
    via: Via = "patch",
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    stdin: Stream = None,
    stdout: Stream = None,
    stderr: Stream = None,
) -> Interposition:
    """Run a command, or attach to a pid, with hooks in place of functions, there and in all new descendants.

    `hooks` is a C file, which is compiled with $CC. With `via="preload"` it may also be a shared library,
    which is preloaded as it is. The other options are those of `launch`. Raises an UnderglassError if the
    hooks do not build, or the target cannot be run or attached to.
    """
    with ExitStack() as resources, ExitStack() as streams:
        subject: Command | int = (
            target
            if isinstance(target, int)
            else streams.enter_context(command_for(target, env, cwd, stdin, stdout, stderr))
        )
        check(subject, via)
        path = os.path.abspath(hooks)
        if path.endswith(".c"):
            built = compile_hooks(path, via, Path(resources.enter_context(TemporaryDirectory())))
        elif via == "preload":
            built = Hooks(library=ElfFile.open(path).path, has_hooks=False)
        else:
            raise InputError(f"{path}: {via} takes a C file of hooks; for a library, give via='preload'")
        return Interposition(Interposer(subject, built, via), resources.pop_all())
