"""One run of scope, from its options to its destinations."""

import os
import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from underglass.analysis.interposition.hooks import Via
from underglass.analysis.interposition.interposer import Command, Interposer
from underglass.errors import warn
from underglass.reports.activity import Activity
from underglass.tools.scope.destinations import Destination
from underglass.tools.scope.events import HOST, Detail, members
from underglass.tools.scope.hooks import hooks_for
from underglass.tools.scope.metrics import Metric
from underglass.tools.scope.observer import Observer

_METRIC = re.compile(rb'\{"type":"metric","body":\{.*\n')


class Options(NamedTuple):
    via: Via = "patch"
    destinations: Sequence[str] = ()
    period: float = 10  # seconds
    detail: Detail = Detail()


class Scope:
    """The subject runs from the moment that this is made. With no destination, `activity` is filled."""

    def __init__(self, subject: Command | int, options: Options) -> None:
        self._via = options.via
        self._period = options.period
        self._destinations = list(map(Destination, options.destinations))
        # How many of each destination's drops each has been told of, and when.
        self._told = {each: dict.fromkeys(self._destinations, 0) for each in self._destinations}
        self._told_at = dict.fromkeys(self._destinations, time.time_ns())
        self._observer = Observer(options.detail, {"via": options.via, **options.detail._asdict()})
        self._hooks = hooks_for(options.via, options.detail.console)
        self._interposer = Interposer(subject, self._hooks, options.via, whole_tree=True)
        self.mechanism = self._interposer.mechanism
        for destination in self._destinations:
            destination.begin()
        self.activity = None if self._destinations else Activity()

    def run(self) -> None:
        """Until the last process has ended or is detached."""
        due = time.monotonic() + self._period
        for messages in self._interposer.batches():
            self._observer.take(messages)
            if time.monotonic() >= due:
                due = time.monotonic() + self._period
                self._observer.report()
                self._report_drops()
            self._deliver()
        self._observer.finish()
        self._deliver()
        self._report_drops()
        ended = time.monotonic()
        for destination in self._destinations:
            destination.close(ended)
        if self._via == "got" and self.mechanism.missing == self._hooks.functions:
            warn("got sees nothing of a program that is static or uses only stdio; use --via patch")
        if missed := self.mechanism.missed_calls:
            warn(f"{missed} calls were missed: signal handlers interrupted hooks, or threads were too many")

    def _report_drops(self) -> None:
        """A destination with no room for this hears of the same drops later."""
        identity, now = members(proc="underglass", pid=os.getpid(), host=HOST), time.time_ns()
        dropped = {each: each.dropped for each in self._destinations}
        for receiver, told in self._told.items():
            metrics = [
                Metric("scope.dropped", "counter", count - told[each], "event", "," + members(to=each.name))
                for each, count in dropped.items()
                if count > told[each]
            ]
            lines = "".join(each.line(self._told_at[receiver], now, identity) for each in metrics)
            if lines and receiver.put(lines.encode()):
                self._told[receiver], self._told_at[receiver] = dropped, now

    def _deliver(self) -> None:
        if not (lines := self._observer.lines.take()):
            return
        if self.activity:
            self.activity.add_lines(lines)
        for destination in self._destinations:
            if wanted := lines if destination.takes_events else b"".join(_METRIC.findall(lines)):
                destination.put(wanted)
