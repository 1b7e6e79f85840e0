"""Finds atomic loads and stores in source text, since GCC's builtins leave no trace in debug information."""

import linecache
import os
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

from underglass.analysis.errors.lines import line_at

ATOMIC_FILES = re.compile(
    r"/(bits/atomic_\w+\.h|ext/atomicity\.h|c\+\+/[^/]+/atomic|__atomic/\w+\.h|stdatomic\.h|sync/atomic\.rs)$"
)
# By whether the access writes.
_ATOMIC = {
    False: re.compile(r"(?i)atomic_load|omp\s+atomic(?!.*write)"),
    True: re.compile(r"(?i)atomic_(store|clear|flag_clear)|__sync_lock_release|omp\s+atomic(?!.*read)"),
}
_COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")
_GOES_ON = re.compile(r"[(,]\s*$|^\s*#\s*pragma\s+omp\s+atomic")
_DEFINE = re.compile(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)(.*)")
_INCLUDE = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)')
_NAME = re.compile(r"\w+")
_SYSTEM_HEADERS = Path("/usr/local/include"), Path("/usr/include")


def shows_atomic(path: str, line: int, writes: bool) -> bool:
    """Whether the statement at that line, or a macro that it uses, has an atomic store, or else load."""
    texts, seen = [_statement(path, line)], set[str]()
    for text in texts:
        if _ATOMIC[writes].search(text):
            return True
        for name in set(_NAME.findall(text)) - seen:
            seen.add(name)
            texts += _macros(path).get(name, ())
    return False


def may_release(file: Any, link_address: int) -> bool:
    """Whether a store there looks atomic at a glance. `file` is a `GuestBlock.module` with a line table."""
    path, line = line_at(file, link_address)
    return bool(path and (ATOMIC_FILES.search(path) or _ATOMIC[True].search(_statement(path, line))))


def _statement(path: str, line: int) -> str:
    text = _COMMENT.sub("", linecache.getline(path, line))
    while _GOES_ON.search(earlier := _COMMENT.sub("", linecache.getline(path, line := line - 1))):
        text = earlier + text
    return text


@cache
def _macros(path: str) -> dict[str, list[str]]:
    """Every definition in a file and in the headers that can be found from it, whatever the conditions."""
    macros = defaultdict(list)
    files = [Path(path)]
    nearby = [folder for each in files[0].parents[:3] for folder in (each, each / "include")]
    for file in files:
        definitions, includes = _directives(file)
        for name, body in definitions:
            macros[name].append(body)
        for name in includes:
            places = (folder / name for folder in (file.parent, *nearby, *_SYSTEM_HEADERS))
            header = next((each.resolve() for each in places if os.path.isfile(each)), None)
            if header and header not in files:
                files.append(header)
    return macros


@cache
def _directives(file: Path) -> tuple[list[tuple[str, str]], list[str]]:
    text = _COMMENT.sub(" ", "".join(linecache.getlines(str(file))).replace("\\\n", " "))
    return _DEFINE.findall(text), _INCLUDE.findall(text)
