"""The findings of a checking tool, from our JSON or from Valgrind's XML."""

import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple, TextIO
from xml.etree import ElementTree
from xml.parsers import expat

from underglass.reports.findings import LEAK_ERRORS, FatalSignal, Finding, Leak, Note, Stack, StackFrame
from underglass.reports.json_writer import VERSION
from underglass.reports.readers.files import CUT_SHORT, DamagedFile, figure, json_lines, last_line, members
from underglass.reports.signals import signal_lines
from underglass.reports.writer import command_line

_LEAKS = {error: kind for kind, error in LEAK_ERRORS.items()}
_INDIRECT = re.compile(r"([\d,]+) indirect\)")
_CUTS = {  # how expat says that the text stopped
    expat.errors.codes[it]
    for it in (
        expat.errors.XML_ERROR_NO_ELEMENTS,
        expat.errors.XML_ERROR_UNCLOSED_TOKEN,
        expat.errors.XML_ERROR_UNCLOSED_CDATA_SECTION,
    )
}


class Check(NamedTuple):
    """One process under a checking tool. `variables` are those that its file's name took with %q.

    A fatal signal is among the findings, and the creation of a thread among the notes that cite it.
    """

    tool: str
    command: str
    variables: dict[str, str]
    findings: list[Finding]


def read_json(path: str, file: TextIO) -> list[Check]:
    checks = []
    for line, document in json_lines(path, file):
        with members(path, line):
            if document["version"] != VERSION:
                raise DamagedFile(path, line, f"version {document['version']} of the format is not known")
            checks.append(_json_check(document))
    return checks


def read_xml(path: str, file: TextIO) -> list[Check]:
    text = file.read()
    document = text.lstrip()
    skipped = text.count("\n", 0, len(text) - len(document))
    try:
        root = ElementTree.fromstring(document)
    except ElementTree.ParseError as error:
        cause = CUT_SHORT if error.code in _CUTS else f"bad XML: {expat.errors.messages[error.code]}"
        line = min(skipped + error.position[0], last_line(text))
        raise DamagedFile(path, line, cause) from None
    with members(path, skipped + 1):
        return [_xml_check(root)]


def _with_threads(findings: Iterable[Finding], origins: Mapping[int, Stack]) -> list[Finding]:
    def notes(finding: Finding) -> tuple[Note, ...]:
        cited = dict.fromkeys([finding.cites, *(note.cites for note in finding.notes)])
        return tuple(Note(f"Thread #{it} was created", origins[it]) for it in cited if it and origins.get(it))

    return [it._replace(notes=it.notes + notes(it)) for it in findings]


def _death(signal: FatalSignal) -> Finding:
    headline, *cause = signal_lines(signal)
    return Finding(
        "FatalSignal", headline, signal.thread, signal.stack, remark="".join(cause).strip() or None
    )


def _text(value: object) -> str | None:
    """JSON can spell half of a surrogate pair, which no name of a file holds."""
    if value is None:
        return None
    return str(value).encode(errors="surrogateescape").decode(errors="surrogateescape")


def _number(value: Any) -> int | None:
    return None if value is None else int(str(value), 0)


def _json_check(document: Any) -> Check:
    origins = {int(it["number"]): _json_stack(it["stack"]) for it in document["threads"]}
    findings = _with_threads(map(_json_finding, document["findings"]), origins)
    if it := document["fatal_signal"]:
        figures = int(it["number"]), int(it["code"]), int(it["thread"])
        findings.append(_death(FatalSignal(*figures, _json_stack(it["stack"]), _number(it["address"]))))
    variables = {name: str(value) for name, value in document["variables"].items()}
    return Check(str(document["tool"]), command_line(document["command"]), variables, findings)


def _json_finding(it: Any) -> Finding:
    leak = it["leak"]
    return Finding(
        str(it["kind"]),
        str(it["headline"]),
        int(it["thread"]),
        _json_stack(it["stack"]),
        tuple(Note(str(n["text"]), _json_stack(n["stack"]), _number(n["cites"])) for n in it["notes"]),
        _text(it["suppression_kind"]),
        _text(it["suppression_extra"]),
        leak and Leak(str(leak["kind"]), *(figure(leak[key]) for key in Leak._fields[1:])),
        _text(it["remark"]),
        _text(it["thread_name"]),
        _number(it["cites"]),
        figure(it["count"]),
    )


def _json_stack(frames: Any) -> Stack:
    return tuple(
        StackFrame(
            int(it["address"], 0),
            _text(it["object"]),
            _text(it["function"]),
            _text(it["mangled"]),
            _text(it["directory"]),
            _text(it["file"]),
            int(it["line"]),
            bool(it["inlined"]),
        )
        for it in frames
    )


def _xml_check(root: ElementTree.Element) -> Check:
    counts = {
        it.findtext("unique"): figure(it.findtext("count", "")) for it in root.iterfind("errorcounts/pair")
    }
    origins = {
        int(it.findtext("hthreadid", "")): _xml_stack(it.find("stack"))
        for it in root.iterfind("announcethread")
    }
    errors = (_xml_finding(it, counts.get(it.findtext("unique"), 1)) for it in root.iterfind("error"))
    findings = _with_threads(errors, origins)
    for it in root.iterfind("fatal_signal"):
        number, code, thread = (int(it.findtext(tag, "")) for tag in ("signo", "sicode", "tid"))
        stack, address = _xml_stack(it.find("stack")), _number(it.findtext("siaddr"))
        findings.append(_death(FatalSignal(number, code, thread, stack, address)))
    return Check(
        root.findtext("tool", "???"),
        command_line([it.text or "" for it in root.iterfind("args/argv/*")]),
        {it.findtext("var", ""): it.findtext("value", "") for it in root.iterfind("logfilequalifier")},
        findings,
    )


def _xml_finding(error: ElementTree.Element, count: int) -> Finding:
    """A stack belongs to the text before it. The first text is the headline, and the first stack its."""
    said: list[Note] = []
    for it in error:
        if it.tag in ("what", "xwhat", "auxwhat", "xauxwhat"):
            text = it.findtext("text", it.text or "").strip()
            said.append(Note(text, (), _number(it.findtext("hthreadid"))))
        elif it.tag == "stack":
            last = said.pop() if said and not said[-1].stack else Note("")
            said.append(last._replace(stack=_xml_stack(it)))
    first, *notes = said or [Note("")]
    kind, stack, remark = error.findtext("kind", "???"), first.stack, None
    if not stack and notes:
        remark, stack, _ = notes.pop(0)
    leak = None
    if kind in _LEAKS:
        indirect = figure(found[1].replace(",", "")) if (found := _INDIRECT.search(first.text)) else 0
        size, blocks = (
            sum(figure(it.text or 0) for it in error.iter(tag)) for tag in ("leakedbytes", "leakedblocks")
        )
        leak = Leak(_LEAKS[kind], size - indirect, blocks, indirect)
    return Finding(
        kind,
        first.text,
        int(error.findtext("tid", "1")),
        stack,
        tuple(notes),
        leak=leak,
        remark=remark,
        thread_name=error.findtext("threadname"),
        cites=first.cites,
        count=count,
    )


def _xml_stack(stack: ElementTree.Element | None) -> Stack:
    frames = [
        StackFrame(
            int(it.findtext("ip", "0"), 0),
            it.findtext("obj"),
            it.findtext("fn"),
            None,
            it.findtext("dir"),
            it.findtext("file"),
            int(it.findtext("line", "0")),
        )
        for it in ([] if stack is None else stack)
    ]
    # XML does not mark an inlined frame. It shares the next one's address, as a recursive call does.
    marked = [
        it._replace(inlined=True) if it.address == outer.address and it != outer else it
        for it, outer in pairwise(frames)
    ]
    return (*marked, *frames[-1:])
