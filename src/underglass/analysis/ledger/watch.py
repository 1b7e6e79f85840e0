"""A program and its descendants, each with a ledger."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import cast

from underglass.analysis.interposition.hooks import Hooks, Via
from underglass.analysis.interposition.interposer import Command, Interposer, Message
from underglass.analysis.leaks.checks import Scan
from underglass.analysis.ledger.layouts import Standing
from underglass.analysis.ledger.names import Calls, Names
from underglass.errors import ProcessError, warn
from underglass.process.supervisor import Supervisor
from underglass.reports.core_options import CoreOptions
from underglass.symbols.module import ModuleFinder


class Watch:
    """The subject allocates nothing until `batches` is called."""

    def __init__(self, subject: Command | int, via: Via, options: CoreOptions, heuristics: int) -> None:
        if not ((built := find_spec(f"{__package__}._preload")) and built.origin):
            raise ProcessError("the hooks of leaks are built only for x86-64; run it on such a machine")
        from underglass.analysis.ledger.target import LedgerTarget

        self.names = Names(options)
        self._via, self._heuristics = via, heuristics
        self._finder = ModuleFinder()
        self._targets: dict[int, LedgerTarget] = {}
        self._is_started = False
        self._hooks = Hooks(
            import_module(f"{__package__}._image").IMAGE,
            built.origin,
            self.names,
            setting=options.num_callers,
            target=partial(LedgerTarget, self._targets, lambda: self._is_started),
        )
        self._interposer = Interposer(subject, self._hooks, via)
        self.mechanism = self._interposer.mechanism

    def batches(self) -> Iterator[list[Message]]:
        """A process that has sent MESSAGE_ENDING waits until the next batch is asked for."""
        self._is_started = True
        self._revive(self.mechanism.pid)
        for messages in self._interposer.batches():
            yield list(messages)

    @property
    def running(self) -> list[int]:
        """The processes that can be scanned at any time."""
        return list(self._targets.copy())

    def scan(self, pid: int, ending: Message | None = None) -> Scan[Calls] | None:
        """None if the process has gone, or after a warning."""
        from underglass.analysis.ledger import halting, scanning

        tid, data = (ending[3], ending[6]) if ending else (0, b"")
        standing = Standing.from_buffer_copy(data) if len(data) == Standing.SIZE else None
        if target := self._targets.get(pid):
            halted = halting.held(target, self._hooks, (tid, standing) if standing else None)
        elif self._via == "preload" and standing:
            halted = halting.parked(pid, self._finder, standing)
        else:
            return None  # or it is a child of vfork, which has only its parent's memory
        try:
            with halted as process:
                return scanning.scan(process, self.names, self._heuristics, is_last=bool(ending))
        except ProcessLookupError:
            return None
        except (ProcessError, OSError, MemoryError) as error:
            causes = {
                PermissionError: "its memory may not be read; run as root",
                MemoryError: "memory ran out; free some",
            }
            warn(f"process {pid} was not scanned: {causes.get(type(error), error)}")
            return None
        finally:
            if ending:
                self._revive(pid)

    def _revive(self, pid: int) -> None:
        if target := self._targets.get(pid):
            with suppress(ProcessError):
                cast(Supervisor, target.host).call(lambda: setattr(target, "is_dying", False))
