"""Findings as JUnit XML, which CI servers show as tests: a suite for each tool, a case for each finding."""

from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from underglass.errors import printable
from underglass.reports.digest.findings import frame_text
from underglass.reports.digest.gather import Digest
from underglass.reports.digest.sources import Sources
from underglass.reports.exports.summary import finding_lines


def junit_suites(digest: Digest, sources: Sources) -> Iterator[str]:
    """A tool that found nothing has one case that passes. A file that was left out is a case in error."""
    root, findings = Element("testsuites", name="underglass"), digest.findings
    for tool, command in findings.commands.items():
        suite = _child(root, "testsuite", name=tool)
        names: Counter[str] = Counter()
        for group in (it for it in findings.groups() if it.tool == tool):
            name = f"{group.first.kind} in {frame_text(group.culprit)}"
            names[name] += 1
            if names[name] > 1:  # servers merge cases of one name
                name += f" #{names[name]}"
            case = _child(suite, "testcase", classname=tool, name=name)
            lines = [group.headline, findings.occurrence(group), *finding_lines(group, sources)]
            if group.is_error:
                details = _child(case, "failure", type=group.first.kind, message=group.headline)
            else:
                details = _child(case, "system-out")
            details.text = "\n".join(map(printable, filter(None, lines)))
        if not names:
            _child(suite, "testcase", classname=tool, name=command or tool)
    if digest.left_out:
        suite = _child(root, "testsuite", name="left out")
        for text in digest.left_out:
            case = _child(suite, "testcase", classname="left out", name=text)
            _child(case, "error", type="InputError", message=text)
    for element in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _child(parent: Element, tag: str, /, **attributes: str) -> Element:
    """XML 1.0 cannot hold control characters even as references, so they are spelled out."""
    return SubElement(parent, tag, {name: printable(value) for name, value in attributes.items()})
