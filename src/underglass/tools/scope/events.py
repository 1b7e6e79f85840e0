"""The envelope of an event. Lines are put together from pieces of JSON that are made once, for speed."""

import json
import os
import socket
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from underglass.tools.scope._native import Emitter, Lines
from underglass.tools.scope.credentials import hide, hide_in_command

_LONGEST_COMMAND = 1024
_ENCODER = json.JSONEncoder(separators=(",", ":"))
HOST = socket.gethostname()


class Detail(NamedTuple):
    """What is left out unless it is asked for."""

    console: bool = False
    headers: bool = False
    credentials: bool = False
    body_size: int = 0

    def shown(self, data: bytes) -> bytes:
        return data if self.credentials else hide(data)


def text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def members(**values: object) -> str:
    """The inside of a JSON object."""
    return _ENCODER.encode(values)[1:-1]


class Source(Emitter):
    """One program in one process: its events, and the counts for its metrics."""

    def __init__(self, lines: Lines, detail: Detail, pid: int, arguments: bytes, cgroup: str) -> None:
        self.detail = detail
        self.pid = pid
        self.counts: defaultdict[str, int] = defaultdict(int)
        if not detail.credentials:
            arguments = hide_in_command(arguments)
        title = arguments.partition(b"\0")[0]  # a server may have made it "nginx: master process /etc/a"
        self.name = text(os.path.basename(title.partition(b": ")[0]))
        self.command = text(arguments.rstrip(b"\0").replace(b"\0", b" ")[:_LONGEST_COMMAND])
        self.cgroup = cgroup
        with suppress(OSError), open(f"/proc/{pid}/cgroup", "rb") as file:  # else it is that of the parent
            self.cgroup = text(file.read()).rstrip().rpartition("\n")[2]
        self.identity = members(proc=self.name, pid=pid, host=HOST)
        self.id = f"{HOST}-{self.name}-{self.command[:64]}"
        super().__init__(lines, members(id=self.id), f"{self.identity},{members(cmd=self.command)}")

    def set_ids(self, uid: int, gid: int) -> None:
        self.ids = "," + members(proc_uid=uid, proc_gid=gid, proc_cgroup=self.cgroup)
