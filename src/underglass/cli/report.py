"""`underglass report`: merge, compare, show and convert what tools have written."""

import argparse
import gc
import os
import sys
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import NamedTuple

from underglass.errors import InputError, UnderglassError
from underglass.reports.digest.changes import Comparison, compare
from underglass.reports.digest.gather import Digest, gather
from underglass.reports.digest.sources import Sources
from underglass.reports.exports.folded import folded_stacks
from underglass.reports.exports.junit import junit_suites
from underglass.reports.exports.perfetto import trace_events
from underglass.reports.exports.sarif import sarif_log
from underglass.reports.exports.summary import change_lines, summary_lines
from underglass.reports.pages.page import page
from underglass.reports.saving import save
from underglass.reports.terminal import render


class _Job(NamedTuple):
    digest: Digest
    changes: list[Comparison]
    sources: Sources
    rows: int
    is_terminal: bool


def _text(job: _Job) -> list[str]:
    lines = change_lines(job.changes, job.rows) or summary_lines(job.digest, job.sources, job.rows)
    return [render(lines, job.is_terminal)]


def _checked(job: _Job) -> Digest:
    if not job.digest.findings.ranks:
        raise InputError("SARIF and JUnit hold findings; give a file from --xml-file or --json-file")
    return job.digest


# Each format, the endings of file names that choose it, and its writer.
_FORMATS: dict[str, tuple[tuple[str, ...], Callable[[_Job], Iterable[str]]]] = {
    "text": ((".txt",), _text),
    "html": ((".html", ".htm"), lambda job: page(job.digest, job.changes, job.sources)),
    "folded": ((".folded",), lambda job: folded_stacks(job.digest)),
    "sarif": ((".sarif", ".sarif.json"), lambda job: sarif_log(_checked(job), job.sources)),
    "junit": ((".xml",), lambda job: junit_suites(_checked(job), job.sources)),
    "perfetto": ((".json",), lambda job: trace_events(job.digest)),
}
_SHOW_CHANGES = ("text", "html")


def main(arguments: list[str]) -> int:
    options = _options(arguments)
    gc.set_threshold(100_000)  # readers make very many objects, and no cycles
    digest = gather(options.files[-1:] if options.diff else options.files, options.event)
    digests, changes = [digest], []
    if options.diff:
        digests.append(gather(options.files[:1], options.event))
        changes = compare(digests[1], digest)
    is_terminal = not options.output and sys.stdout.isatty()
    job = _Job(digest, changes, Sources(options.source_dir), options.top, is_terminal)
    text = _FORMATS[options.format][1](job)
    if options.output:
        _write(options.output, text, [path for it in digests for path in it.paths])
    else:
        with open(sys.stdout.fileno(), "w", encoding="utf-8", closefd=False) as output:
            output.writelines(text)
    if options.fail_above is not None:
        _judge(changes, options.fail_above, digests)
    return 0


def _options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="underglass report",
        description="Show, merge, compare or convert profiles, findings and traces: ours or Valgrind's.",
    )
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="what a tool wrote, or a directory of such files")
    add("-o", "--output", metavar="FILE", help="write here, in the format that the name's ending gives")
    add("--format", choices=_FORMATS, help="whatever the ending is")
    add("--event", metavar="NAME", help="the event to rank by and to compare (default: a profile's first)")
    add("--top", type=_count, default=10, metavar="N", help="rows in each table of text (default: 10)")
    add("-I", "--source-dir", action="append", default=[], metavar="DIR", help="also look for source here")
    add("--diff", action="store_true", help="show what changed from the first FILE to the second")
    add(
        "--fail-above",
        type=_share,
        metavar="PERCENT",
        help="with --diff, exit with 1 if a total grew by more, as in 2%%",
    )
    options = parser.parse_intermixed_args(arguments)
    name = (options.output or ".txt").lower()
    by_name = (format for format, (endings, _) in _FORMATS.items() if name.endswith(endings))
    options.format = options.format or next(by_name, None)
    if not options.format:
        endings = ", ".join(row[0][0] for row in _FORMATS.values())
        parser.error(
            f"the name {options.output} gives no format; end it with one of {endings}, or add --format"
        )
    if options.diff and len(options.files) != 2:
        parser.error("--diff compares two files or directories; give OLD and NEW")
    if options.diff and options.format not in _SHOW_CHANGES:
        parser.error(f"--diff cannot be written as {options.format}; choose {' or '.join(_SHOW_CHANGES)}")
    if options.fail_above is not None and not options.diff:
        parser.error("--fail-above judges a change; add --diff OLD NEW")
    return options


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a count; give a whole number from 1")
    return int(text)


def _share(text: str) -> Fraction:
    """The sign is needed: 0.02 could mean either."""
    digits = text.removesuffix("%").strip()
    if not digits.replace(".", "", 1).isdecimal() or not (text.endswith("%") or not float(digits)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a percentage; write one such as 2% or 0.5%")
    return Fraction(digits) / 100


def _write(path: str, text: Iterable[str], inputs: list[str]) -> None:
    if os.path.exists(path) and any(os.path.samefile(path, it) for it in inputs):
        raise InputError(f"{path} is one of the files to read; give -o another name")
    save(path, text, "-o")


def _judge(changes: list[Comparison], limit: Fraction, digests: list[Digest]) -> None:
    if any(it.left_out for it in digests):
        raise InputError("the totals lack the files that were left out; mend or remove those, then compare")
    if over := [it.total for it in changes if it.total.exceeds(limit)]:
        grown = " and ".join(f"{it.name} ({it.percent})" for it in over)
        raise UnderglassError(f"{grown} grew by more than {float(limit * 100):g}%")
