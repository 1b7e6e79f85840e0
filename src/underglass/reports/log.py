"""One process's commentary, as `==PID== ` lines, and the other places that its report goes to."""

import time

from underglass.errors import InputError, printable
from underglass.reports.channels import Channel, Channels, Place
from underglass.reports.core_options import CoreOptions
from underglass.reports.file_names import FileNames

ALWAYS, NORMAL, VERBOSE = 0, 1, 2  # a message's level: shown under -q, by default, or only under -v


class Log:
    """Opens all the places that `options` name, or raises InputError. Nothing fails after that.

    `channels` holds them by role: "text", and "xml" and "json" where those are wanted.
    `pool` has those of the whole run. `names` expands the names of the process's other output files.
    """

    def __init__(self, options: CoreOptions, pid: int, parent: "Log | None" = None) -> None:
        self.options = options
        self.pid = pid
        self.names: FileNames = FileNames(pid, parent.names if parent else None)
        self.is_silent = bool(parent) and options.child_silent_after_fork
        self._start: float = parent._start if parent else time.monotonic()
        self.pool: Channels = parent.pool if parent else Channels()
        self.channels: dict[str, Channel] = {}
        if parent:
            self.channels = {role: self.pool.acquire(it.place) for role, it in parent.channels.items()}
            self._move_to_own_files()
        else:
            self.channels = {role: self._acquire(place) for role, place in self._places().items()}

    def fork(self, pid: int) -> "Log":
        """The log of a new child."""
        return Log(self.options, pid, self)

    def executed(self) -> None:
        """The process has become another program. If it was a silent child, it now speaks."""
        if self.is_silent:
            self.is_silent = False
            self._move_to_own_files()

    def close(self) -> None:
        """Later messages are dropped."""
        while self.channels:
            self.pool.release(self.channels.popitem()[1])

    def descriptors(self) -> set[int]:
        """Those that all logs of the run use. They are copies: none is 0, 1, 2 or one that the user named."""
        return self.pool.descriptors()

    def shows(self, level: int) -> bool:
        return not self.is_silent and bool(self.channels) and level <= max(self.options.verbosity, ALWAYS)

    def say(self, *lines: str, level: int = NORMAL, mark: str = "==") -> None:
        """One message. Control characters, line ends among them, are spelled out."""
        if self.shows(level):
            stamp = f"{self.elapsed()} " if self.options.time_stamp else ""
            self.write("".join(f"{mark}{stamp}{self.pid}{mark} {printable(line)}\n" for line in lines))

    def detail(self, *lines: str, level: int = VERBOSE) -> None:
        """A message about the tool's own work, as `--PID-- `."""
        self.say(*lines, level=level, mark="--")

    def relay(self, text: str) -> None:
        """A message from the program, as `**PID** `."""
        self.say(*text.expandtabs().removesuffix("\n").split("\n"), level=ALWAYS, mark="**")

    def write(self, text: str) -> None:
        """Text as it is, with no prefix. The caller has made it safe for a terminal."""
        if self.shows(ALWAYS):
            self.channels["text"].write(text)

    def elapsed(self) -> str:
        """Since the run started, as DD:HH:MM:SS.mmm."""
        seconds, thousandths = divmod(int((time.monotonic() - self._start) * 1000), 1000)
        minutes, seconds = divmod(seconds, 60)
        hours, minutes = divmod(minutes, 60)
        return f"{hours // 24:02}:{hours % 24:02}:{minutes:02}:{seconds:02}.{thousandths:03}"

    def _places(self) -> dict[str, Place]:
        options = self.options
        xml = options.xml_place if options.xml else None
        places = {"text": options.log, "xml": xml, "json": options.json_place}
        return {role: place for role, place in places.items() if place}

    def _acquire(self, place: Place) -> Channel:
        kind, name = place
        return self.pool.acquire((kind, self.names.expand(name)) if kind == "file" else place)

    def _move_to_own_files(self) -> None:
        if self.is_silent:
            return
        for role, place in self._places().items():
            try:
                inherited, self.channels[role] = self.channels[role], self._acquire(place)
            except InputError as error:
                self.say(f"Warning: this process shares its parent's output: {error}", level=ALWAYS)
            else:
                self.pool.release(inherited)
