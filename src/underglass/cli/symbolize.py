"""`underglass symbolize`: addr2line's options, input and output."""

import gc
import os
import sys
from collections.abc import Iterator
from functools import cache
from getopt import GetoptError, gnu_getopt  # argparse would add a tenth to a run

from underglass.cli.commands import version
from underglass.dwarf.info import Frame
from underglass.elf.file import ElfFile
from underglass.errors import InputError, printable, warn
from underglass.symbols.debug_files import DEBUG_DIRECTORIES
from underglass.symbols.demangle import demangle
from underglass.symbols.symbolizer import Symbolizer

USAGE = """\
usage: underglass symbolize [OPTION...] [ADDRESS...]

Turn addresses into source lines. An ADDRESS is a link address in hexadecimal, or SYMBOL[+OFFSET].
With none, each line of standard input is one, and is answered as it arrives.

  -e, --exe FILE          the program, library or debug file (default: a.out)
  -a, --addresses         show each address first
  -f, --functions         show function names
  -i, --inlines           show the callers of inlined code too
  -C, --demangle          show C++ and Rust names as they were written
  -p, --pretty-print      put each frame on one line
  -s, --basenames         show files without their directories
  -v, --verbose           say where the debug information was found
  -V, --version           show the version
      --debug-root DIR    look for separate debug files here, before /usr/lib/debug
      --jobs N            use N threads (default: one for each core)
"""
_FLAGS = {
    "a": "addresses",
    "f": "functions",
    "i": "inlines",
    "C": "demangle",
    "p": "pretty-print",
    "s": "basenames",
    "v": "verbose",
    "h": "help",
    "V": "version",
}
# Programs that drive addr2line send one of these, and read up to its answer, to find where a stack ends.
_MARKERS = ("", ",")
_ANSWERS_PER_WRITE = 32


def main(arguments: list[str]) -> int:
    try:
        pairs, words = gnu_getopt(
            arguments, "".join(_FLAGS) + "e:", [*_FLAGS.values(), "exe=", "debug-root=", "jobs="]
        )
    except GetoptError as error:
        raise InputError(f"{error}; see `underglass symbolize --help`") from None
    options = {(_FLAGS | {"e": "exe"}).get(name[1:], name[2:]): value for name, value in pairs}
    if "help" in options:
        print(USAGE, end="")
        return 0
    if "version" in options:
        print("underglass", version())
        return 0
    jobs = options.get("jobs")
    if jobs is not None and not (jobs.isdecimal() and len(jobs) < 5 and int(jobs)):
        raise InputError(f"--jobs is '{jobs}'; give a number from 1 to 9999")
    gc.disable()  # Answers make many tuples and no cycles.
    roots = [*(value for name, value in pairs if name == "--debug-root"), *DEBUG_DIRECTORIES]
    symbolizer = Symbolizer(ElfFile.open(options.get("exe", "a.out")), roots, int(jobs or 0) or None)
    if not symbolizer.debug_files:
        warn(
            f"{symbolizer.file.path} has no debug information; build it with -g, or install its debug package"
        )
    elif "verbose" in options:
        print("underglass: debug information is in", printable(str(symbolizer.debug_files)), file=sys.stderr)
    printer = _Printer(set(options))
    for batch in [words] if words else _arriving_lines():
        addresses = [_address(word, symbolizer, strict=bool(words)) for word in batch]
        stacks = symbolizer.frames_of(addresses)
        # A little at a time: C++ names can make one string of it all tens of megabytes long.
        for start in range(0, len(addresses), _ANSWERS_PER_WRITE):
            sys.stdout.write(printer.answers(addresses[start : start + _ANSWERS_PER_WRITE], stacks))
        sys.stdout.flush()
    return 0


def _arriving_lines() -> Iterator[list[str]]:
    """All the whole lines that have arrived, as soon as there is one."""
    pending = b""
    while True:
        try:
            chunk = os.read(0, 1 << 20)
        except OSError as error:
            raise InputError(
                f"standard input: {error.strerror}; give addresses there or as arguments"
            ) from None
        *lines, pending = (pending + (chunk or (b"\n" if pending else b""))).split(b"\n")
        if len(pending) > 1 << 20:
            raise InputError("a line of standard input is over a megabyte; give one address on each line")
        if lines:
            yield os.fsdecode(b"\n".join(lines)).removeprefix("\ufeff").split("\n")
        if not chunk:
            return


def _address(word: str, symbolizer: Symbolizer, strict: bool) -> int:
    """A bad line of input gets the answer for address 0, so that answers stay in step with lines."""
    try:
        address = int(word, 16)
    except ValueError:
        if word.strip() in _MARKERS:
            return 0
        address = _symbol_address(word, symbolizer)
    if 0 <= address < 1 << 64:
        return address
    path = symbolizer.file.path
    message = f"'{word.strip():.200}' is not an address or a symbol of {path}; give one like 0x1a2b or main+4"
    if strict:
        raise InputError(message)
    warn(message)
    return 0


def _symbol_address(word: str, symbolizer: Symbolizer) -> int:
    """Negative if there is none."""
    name, _, offset = (part.strip() for part in word.partition("+"))
    symbol = symbolizer.symbols.table.find(name) if name else None
    try:
        return symbol.link_address + int(offset or "0", 0) if symbol else -1
    except ValueError:
        return -1


class _Printer:
    def __init__(self, flags: set[str]) -> None:
        self._flags = flags
        self._name = cache(lambda name: printable(demangle(name) if "demangle" in flags else name))
        self._path = cache(lambda path: printable(os.path.basename(path) if "basenames" in flags else path))

    def answers(self, addresses: list[int], stacks: dict[int, list[Frame]]) -> str:
        is_pretty = "pretty-print" in self._flags
        has_address, has_function = "addresses" in self._flags, "functions" in self._flags
        depth = None if "inlines" in self._flags else 1
        after_address, after_name, before_caller = (
            (": ", " at ", " (inlined by) ") if is_pretty else ("\n", "\n", "")
        )
        unknown = "??:0\n" if not has_function else "?? ??:0\n" if is_pretty else "??\n??:0\n"
        pieces: list[str] = []
        for address in addresses:
            if has_address:
                pieces.append(f"{address:#018x}{after_address}")
            for function, path, line, _, discriminator in stacks[address][:depth]:
                if has_function:
                    pieces += self._name(function or "??"), after_name
                note = f" (discriminator {discriminator})" if discriminator and line else ""
                pieces += f"{self._path(path or '??')}:{line or '?'}{note}\n", before_caller
            if stacks[address]:
                pieces.pop()
            else:
                pieces.append(unknown)
        return "".join(pieces)
