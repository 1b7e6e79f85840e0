"""VALGRIND_PRINTF: a format and a va_list (System V x86-64 ABI, 3.5.7), read from the process."""

import re
import struct

from underglass.engine.guests import GuestProcess, GuestThread
from underglass.ir.operations import Width, extend

_CONVERSION = re.compile(r"%([-+ #0']*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|[lzjt]?)([diuxXopcsfFeEgG%])")
_SIZES = {"hh": 1, "h": 2, "": 4}
_INTEGERS_END, _FLOATS_END = 48, 176  # in the area where registers were saved
_WIDEST = 4096


class _Arguments:
    def __init__(self, process: GuestProcess, address: int) -> None:
        self._process = process
        va_list = self._bytes(address, 24)
        self._integers, self._floats, self._stack, self._saved = struct.unpack("<IIQQ", va_list)

    def _bytes(self, address: int, size: int) -> bytes:
        return self._process.read(address, size).ljust(size, b"\0")

    def next(self, is_float: bool = False) -> bytes:
        if is_float and self._floats < _FLOATS_END:
            address, self._floats = self._saved + self._floats, self._floats + 16
        elif not is_float and self._integers < _INTEGERS_END:
            address, self._integers = self._saved + self._integers, self._integers + 8
        else:
            address, self._stack = self._stack, self._stack + 8
        return self._bytes(address, 8)

    def integer(self, width: Width) -> int:
        number = extend(int.from_bytes(self.next(), "little"), width)
        return number if width.signed else number % 2**64

    def convert(self, match: re.Match[str]) -> str:
        flags, width, precision, length, kind = match.groups()
        if kind == "%":
            return kind
        width, precision = (
            str(self.integer(Width(4, True))) if it == "*" else it for it in (width, precision)
        )
        value: object
        if kind in "fFeEgG":
            [value] = struct.unpack("<d", self.next(is_float=True))
        elif kind == "s":
            value = self._process.read_string(self.integer(Width(8)))
        elif kind == "p":
            value, kind = f"{self.integer(Width(8)):#x}", "s"
        else:
            value = self.integer(Width(1 if kind == "c" else _SIZES.get(length, 8), kind in "di"))
        padding = max(-_WIDEST, min(int(width or 0), _WIDEST)) or ""
        has_precision = precision is not None and not precision.startswith("-")
        digits = f".{min(int(precision or 0), _WIDEST)}" if has_precision else ""
        flags = flags.replace("'", "")  # Python does not group thousands this way.
        return f"%{flags}{padding}{digits}{kind}" % value


def print_for(thread: GuestThread, words: int, with_stack: bool) -> None:
    process = thread.process
    format, arguments = struct.unpack("<2Q", process.read(words, 16).ljust(16, b"\0"))
    text = _CONVERSION.sub(_Arguments(process, arguments).convert, process.read_string(format))
    process.report.message(text, thread.number, thread.stack() if with_stack else ())
    thread.answer(len(text))
