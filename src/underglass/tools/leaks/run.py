"""One run of leaks: when to scan, and whose report each scan goes to."""

import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from underglass.analysis.interposition.hooks import Via
from underglass.analysis.interposition.interposer import Command, Message
from underglass.analysis.interposition.layouts import MESSAGE_ENDED, MESSAGE_STARTED
from underglass.analysis.leaks.checks import heuristic_bits
from underglass.analysis.ledger.layouts import MESSAGE_ENDING
from underglass.analysis.ledger.watch import Watch
from underglass.errors import InputError, warn
from underglass.reports.log import Log
from underglass.reports.report import Report
from underglass.tools.leaks.options import Output, Settings
from underglass.tools.leaks.reporting import Account

_TITLE = "leaks, a finder of lost blocks"
_KNOWN_LEAKS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "memcheck", "default.supp")
_GRACE = 0.5  # seconds after Ctrl-C, in which a program that ends needs only its last scan


class Leaks:
    """Any thread may call `interrupt` and `detach`. `errors` counts those of processes that have ended."""

    def __init__(
        self, subject: Command | int, via: Via, interval: float, settings: Settings, output: Output
    ) -> None:
        if via == "preload" and interval < math.inf:
            raise InputError("preload cannot stop a process for a scan before its end; use --via patch")
        self._via, self._interval = via, interval
        self._due = time.monotonic() + interval
        self._must_detach = False
        self._is_new = True
        self.errors = 0
        self._watch = Watch(subject, via, output, heuristic_bits(settings))
        self.pid = self._watch.mechanism.pid
        command = list(subject.arguments) if isinstance(subject, Command) else [_name_of(self.pid)]
        os.umask(0o077)  # ours alone, now that the program has its own
        try:
            report = Report.open(
                Log(output, self.pid),
                _TITLE,
                command,
                parent_pid=os.getpid(),
                default_suppressions=[_KNOWN_LEAKS],
                friendly=True,
            )
        except InputError:
            if isinstance(subject, Command):
                os.kill(self.pid, signal.SIGKILL)  # it has not begun
            self._watch.mechanism.detach()
            raise
        self._first = Account(report, command, settings, is_first=True)
        self._accounts = {self.pid: self._first}

    @property
    def status(self) -> int | None:
        return self._watch.mechanism.status

    def when_stopped(self, hear: Callable[[int], None]) -> None:
        self._watch.mechanism.when_stopped(hear)

    def interrupt(self) -> None:
        self._due = min(self._due, time.monotonic() + _GRACE)

    def detach(self) -> None:
        """After one more scan."""
        self._must_detach = True

    def run(self) -> None:
        """Until the last process has ended or is detached."""
        try:
            for messages in self._watch.batches():
                for message in messages:
                    self._take(message)
                must_detach = self._must_detach
                if must_detach or time.monotonic() >= self._due:
                    for pid in self._watch.running:
                        self._scan(pid)
                    self._due = time.monotonic() + self._interval
                if must_detach:
                    self._watch.mechanism.detach()
        finally:
            self._watch.mechanism.detach()
        if not self._first.has_ended and not self._must_detach:
            remedy = "use --via patch" if self._via == "preload" else "--interval scans while it runs"
            warn(f"process {self.pid} ended without a last scan, by a signal or a bare system call; {remedy}")
        if missed := self._watch.mechanism.missed_calls:
            warn(f"{missed} blocks were not checked: handlers interrupted hooks, or threads were too many")
        for account in dict.fromkeys([*reversed(self._accounts.values()), self._first]):
            self._close(account)

    def _take(self, message: Message) -> None:
        _, kind, pid, _, parent, _, data = message
        if kind == MESSAGE_STARTED:
            command = os.fsdecode(data).removesuffix("\0").split("\0") if data else []
            if pid not in self._accounts:
                self._accounts[pid] = self._accounts.get(parent, self._first).fork(pid, command)
            elif pid == self.pid and self._is_new:
                self._is_new = False
            else:
                self._accounts[pid].become(command)
        elif kind == MESSAGE_ENDING:
            self._scan(pid, message)
        elif kind == MESSAGE_ENDED and (account := self._accounts.pop(pid, self._first)) is not self._first:
            self._close(account)

    def _scan(self, pid: int, ending: Message | None = None) -> None:
        account = self._accounts.get(pid)
        if account and account.has_ended and not ending:
            return
        if (scan := self._watch.scan(pid, ending)) and account and not account.has_ended:
            account.add(scan, self._watch.names.named, is_final=bool(ending))
        if account and ending:
            account.has_ended = True

    def _close(self, account: Account) -> None:
        self.errors += account.report.errors
        account.close()


def _name_of(pid: int) -> str:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/exe")
    return str(pid)
