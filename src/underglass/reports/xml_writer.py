"""Reports in Valgrind's XML, protocol 4, written as they happen.

Processes that share a destination share one document: the first opens it and the last closes it.
"""

from __future__ import annotations

from underglass.errors import printable
from underglass.reports.writer import Heading, Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Self

    from underglass.reports.findings import Announcement, FatalSignal, Finding, Stack
    from underglass.reports.log import Log
    from underglass.reports.suppressions import Suppression
    from underglass.reports.tally import Tally

_PROTOCOL = 4
_ENTITIES = {ord("&"): "&amp;", ord("<"): "&lt;", ord(">"): "&gt;"}
# Clients stop at a kind that the protocol lacks, so each goes as the nearest one that they all know.
_NEAREST_KINDS = {
    "MismatchedAllocateDeallocateSize": "MismatchedFree",
    "MismatchedAllocateDeallocateAlignment": "MismatchedFree",
    "ReallocSizeZero": "InvalidFree",
    "InvalidAlignment": "SyscallParam",
    "InvalidSize": "SyscallParam",
    "InvalidSizeAndAlignment": "SyscallParam",
    **dict.fromkeys(["FdBadClose", "FdBadUse", "FdNotClosed"], "SyscallParam"),
    "Dubious": "Misc",
    "Deadlock": "Misc",
}


class _Document:
    def __init__(self, owner: XmlWriter) -> None:
        self.channel = owner.log.pool.acquire(owner.log.channels["xml"].place)  # it may outlast the logs
        self.owner = owner  # the process that the header and the states describe
        self.writers = 1
        self.is_open = False
        self.errors = 0
        self.suppressed: dict[Suppression, int] = {}


class XmlWriter(Writer):
    def __init__(self, log: Log, heading: Heading, parent: Self | None = None) -> None:
        super().__init__(log, heading)
        self._uniques: dict[int, str] = {}
        self._document: _Document
        if parent and parent._document.channel is log.channels["xml"]:
            self._document = parent._document
            self._document.writers += 1
        else:
            self._document = _Document(self)

    def start(self) -> None:
        if self._document.channel is not self.log.channels["xml"]:  # a silent child has got its own file
            self._leave()
            self._document = _Document(self)
        self._write()

    def error(self, handle: int, finding: Finding, generated: Suppression | None) -> None:
        self._uniques[handle] = unique = hex(self._document.errors)
        self._document.errors += 1
        figures = _leaves(hthreadid=finding.cites)
        if leak := finding.leak:
            figures += _leaves(leakedbytes=leak.all_bytes, leakedblocks=leak.blocks)
        kind = _NEAREST_KINDS.get(finding.kind, finding.kind)
        lines = _leaves(unique=unique, tid=finding.thread, threadname=finding.thread_name, kind=kind)
        lines += _text("what", finding.headline, figures) + _stack(finding.stack)
        lines += _leaves(auxwhat=finding.remark)
        for note in finding.notes:
            lines += _text("auxwhat", note.text, _leaves(hthreadid=note.cites))
            lines += _stack(note.stack) if note.stack else []
        self._write(_element("error", lines, _suppression(generated) if generated else []))

    def announce(self, thread: Announcement) -> None:
        origin = _stack(thread.stack) if thread.stack else ["<isrootthread></isrootthread>"]
        self._write(_element("announcethread", _leaves(hthreadid=thread.number), origin))

    def message(self, text: str, thread: int, stack: Stack) -> None:
        body = "\n".join(map(_escaped, text.split("\n")))
        trace = _stack(stack) if stack else []
        self._write(_element("clientmsg", _leaves(tid=thread), [f"<text>{body}</text>"], trace))

    def fatal_signal(self, signal: FatalSignal) -> None:
        from underglass.linux.signals import name
        from underglass.reports.signals import event

        address = None if signal.address is None else f"0x{signal.address:X}"
        lines = _leaves(tid=signal.thread, signo=signal.number, signame=name(signal.number))
        lines += _leaves(sicode=signal.code, event=event(signal), siaddr=address)
        self._write(_element("fatal_signal", lines, _stack(signal.stack)))

    def program_ended(self) -> None:
        if self._document.owner is self:
            self._write(self._status("FINISHED"))

    def close(self, tally: Tally) -> None:
        if not self.log.is_silent:
            pairs = (_leaves(count=tally.counts[handle], unique=it) for handle, it in self._uniques.items())
            if self._uniques or self._document.owner is self:
                self._write(_element("errorcounts", *(_element("pair", pair) for pair in pairs)))
            for used, count in tally.used_suppressions().items():
                self._document.suppressed[used] = self._document.suppressed.get(used, 0) + count
        self._leave()

    def _leave(self) -> None:
        self._document.writers -= 1
        if not self._document.writers:
            pairs = (_leaves(count=count, name=it.name) for it, count in self._document.suppressed.items())
            counts = _element("suppcounts", *(_element("pair", it) for it in pairs))
            self._write(counts, ["</valgrindoutput>"])
            self.log.pool.release(self._document.channel)

    def _write(self, *elements: list[str]) -> None:
        """A child's header waits for its first event, so that it names the program that an exec brings."""
        document = self._document
        header = [] if document.is_open else document.owner._header()
        document.is_open = True
        document.channel.write("".join("\n".join(lines) + "\n\n" for lines in [*header, *elements]))

    def _header(self) -> list[list[str]]:
        log, heading = self.log, self.heading
        variables = (_leaves(var=name, value=value) for name, value in log.names.variables.items())
        return [
            ['<?xml version="1.0"?>', "<valgrindoutput>"],
            _leaves(protocolversion=_PROTOCOL, protocoltool=log.options.tool),
            _element("preamble", *(_leaves(line=line) for line in heading.preamble())),
            _leaves(pid=log.pid, ppid=heading.parent_pid, tool=log.options.tool)
            + [line for variable in variables for line in _element("logfilequalifier", variable)]
            + _leaves(usercomment=log.options.xml_user_comment or None),
            _element("args", _command("vargv", *heading.launcher), _command("argv", *heading.command)),
            self._status("RUNNING"),
        ]

    def _status(self, state: str) -> list[str]:
        return _element("status", _leaves(state=state, time=self.log.elapsed()))


def _escaped(text: str) -> str:
    """XML 1.0 cannot hold control characters or stray bytes even as references, so they are spelled out."""
    return printable(text).translate(_ENTITIES)


def _leaves(**values: object) -> list[str]:
    return [f"<{tag}>{_escaped(str(value))}</{tag}>" for tag, value in values.items() if value is not None]


def _element(tag: str, *children: Iterable[str]) -> list[str]:
    return [f"<{tag}>", *(f"  {line}" for lines in children for line in lines), f"</{tag}>"]


def _text(tag: str, text: str, figures: list[str]) -> list[str]:
    return _element(f"x{tag}", _leaves(text=text), figures) if figures else _leaves(**{tag: text})


def _command(tag: str, program: str, *arguments: str) -> list[str]:
    return _element(tag, _leaves(exe=program), *(_leaves(arg=argument) for argument in arguments))


def _stack(stack: Stack) -> list[str]:
    frames = [
        _leaves(ip=f"0x{it.address:X}", obj=it.object, fn=it.function)
        + _leaves(dir=it.directory, file=it.file, line=it.line or None)
        for it in stack
    ]
    return _element("stack", *(_element("frame", frame) for frame in frames or [_leaves(ip="0x0")]))


def _suppression(generated: Suppression) -> list[str]:
    from underglass.reports.suppressions import as_text

    places = (location.partition(":") for location in generated.locations)
    raw = as_text(generated).replace("]]>", "]]]]><![CDATA[>")
    return _element(
        "suppression",
        _leaves(sname=generated.name, skind=generated.kind, skaux=next(iter(generated.extras), None)),
        *(_element("sframe", _leaves(**{kind: pattern})) for kind, _, pattern in places),
        [f"<rawtext><![CDATA[\n{raw}]]></rawtext>"],
    )
