"""Findings in SARIF 2.1.0, which code scanning services and editors read."""

import hashlib
import json
import os
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import PurePath
from urllib.parse import quote

from underglass.errors import printable
from underglass.reports.digest.findings import FindingSum, Group, frame_text, identity, stacks_of
from underglass.reports.digest.gather import Digest
from underglass.reports.digest.sources import Sources
from underglass.reports.findings import StackFrame

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_ROOT = "%SRCROOT%"
_BRACKETS = str.maketrans({"[": r"\[", "]": r"\]", "{": "{{", "}": "}}"})  # 3.11.5, 3.11.6
_Json = dict[str, object]


def sarif_log(digest: Digest, sources: Sources) -> Iterator[str]:
    """Files below the working directory are named relative to it, as services need to place a finding."""
    groups = digest.findings.groups()
    kinds = list(dict.fromkeys(group.first.kind for group in groups))
    rules = [{"id": printable(kind), "shortDescription": _message(kind)} for kind in kinds]
    problems = [{"level": "warning", "message": _message(text)} for text in digest.left_out]
    run = {
        "tool": {"driver": {"name": "underglass", "version": version("underglass"), "rules": rules}},
        "originalUriBaseIds": {_ROOT: {"uri": PurePath(os.getcwd()).as_uri().rstrip("/") + "/"}},
        "invocations": [{"executionSuccessful": not problems, "toolExecutionNotifications": problems}],
        "results": [
            {"ruleIndex": kinds.index(it.first.kind), **_result(it, digest.findings, sources)}
            for it in groups
        ],
    }
    yield json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=1) + "\n"


def _result(group: Group, findings: FindingSum, sources: Sources) -> _Json:
    finding = group.first
    fingerprint = hashlib.sha256(ascii(identity(finding, with_lines=False)).encode()).hexdigest()
    stacks = [
        {
            "message": _message(text or group.headline),
            "frames": [{"location": _location(frame, sources)} for frame in stack],
        }
        for text, stack in stacks_of(finding)
        if stack
    ]
    said = [group.headline, *(text for text, _ in stacks_of(finding)), findings.occurrence(group)]
    return {
        "ruleId": printable(finding.kind),
        "level": "error" if group.is_error else "note",
        "message": _message(*filter(None, said)),
        "locations": [_location(group.culprit, sources)],
        "stacks": list({json.dumps(it): it for it in stacks}.values()),  # the schema allows no two alike
        "occurrenceCount": max(group.count, 1),
        "partialFingerprints": {"stack/v1": fingerprint},
        "properties": {
            "tool": printable(group.tool),
            "ranks": list(map(printable, findings.ranks_of(group))),
        },
    }


def _location(frame: StackFrame, sources: Sources) -> _Json:
    location: _Json = {"message": _message(frame_text(frame))}
    if frame.function:
        location["logicalLocations"] = [{"fullyQualifiedName": printable(frame.function), "kind": "function"}]
    if path := (sources.find(frame.path) or frame.path) if frame.path else frame.object:
        region = {"region": {"startLine": frame.line}} if frame.path and frame.line > 0 else {}
        location["physicalLocation"] = {"artifactLocation": _artifact(path), **region}
    return location


def _artifact(path: str) -> _Json:
    path = os.path.normpath(path).removeprefix(os.getcwd() + "/")
    uri = quote(path, errors="surrogateescape")
    return {"uri": f"file://{uri}"} if os.path.isabs(path) else {"uri": uri, "uriBaseId": _ROOT}


def _message(*lines: str) -> _Json:
    return {"text": "\n".join(map(printable, lines)).translate(_BRACKETS)}
