"""Turns the messages of all processes into lines of JSON."""

from time import time_ns

from underglass.analysis.interposition.interposer import Batch
from underglass.analysis.interposition.layouts import MESSAGE_ENDED, MESSAGE_STARTED
from underglass.tools.scope._native import Lines, dispatch
from underglass.tools.scope.events import HOST, Detail, Source, members
from underglass.tools.scope.processes import HANDLERS, Process


class Observer:
    def __init__(self, detail: Detail, configuration: dict[str, object]) -> None:
        """`configuration` is shown in the start message of each program."""
        self._detail = detail
        self._configuration = configuration
        self._processes: dict[int, Process] = {}
        self.lines = Lines()

    def take(self, messages: Batch) -> None:
        dispatch(messages.entries, messages.data, self._processes, HANDLERS, self._start_or_end)

    def _start_or_end(self, time: int, kind: int, pid: int, first: int, second: int, data: bytes) -> None:
        if kind == MESSAGE_STARTED:
            self._start(time, pid, first, second, data)
        elif kind == MESSAGE_ENDED and pid in self._processes:
            self._processes.pop(pid).exited(time, status=first if second else None)

    def _start(self, time: int, pid: int, parent: int, ids: int, arguments: bytes) -> None:
        former = self._processes.get(pid)
        if former:
            former.end(time)
        relative = former or self._processes.get(parent)
        source = Source(self.lines, self._detail, pid, arguments, relative.source.cgroup if relative else "")
        uid, gid = divmod(ids % 2**64, 2**32)
        source.set_ids(uid, gid)
        source.counts["proc.start"] += 1
        self._processes[pid] = Process(source, time)
        facts = {"pid": pid, "ppid": parent, "uid": uid, "gid": gid, "hostname": HOST}
        facts |= {"procname": source.name, "cmd": source.command, "id": source.id}
        info = {"process": facts, "configuration": self._configuration}
        self.lines.add(f"{{{members(format='ndjson', info=info)}}}\n")
        source.emit(time, 0, "proc", "proc.start", members(ppid=parent, op="exec" if former else "start"))

    def report(self) -> None:
        for process in self._processes.values():
            process.report(time_ns())

    def finish(self) -> None:
        """Account for what is open in the processes that run on."""
        while self._processes:
            self._processes.popitem()[1].end(time_ns())
