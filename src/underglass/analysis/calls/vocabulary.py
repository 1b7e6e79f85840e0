"""The types that prototype files and the system call table know by name."""

from errno import errorcode
from functools import cache

from underglass.analysis.calls.constants import ENUMS, FLAGS
from underglass.analysis.calls.types import (
    UNTIL_ZERO,
    Field,
    Float,
    Integer,
    IntegerStyle,
    Length,
    Name,
    Pointer,
    Struct,
    Text,
    Type,
    Void,
)

ADDRESS = Integer(8, "address")
STRING = Pointer(Text(UNTIL_ZERO))

_SIMPLE: dict[str, Type] = {
    "void": Void(),
    "char": Integer(1, "char"),
    "short": Integer(2, "signed"),
    "ushort": Integer(2, "unsigned"),
    "int": Integer(4, "signed"),
    "uint": Integer(4, "unsigned"),
    "long": Integer(8, "signed"),
    "ulong": Integer(8, "unsigned"),
    "float": Float(4),
    "double": Float(8),
    "ldouble": Float(16),
    "addr": ADDRESS,
    "file": ADDRESS,
    "string": STRING,
    "file_mode": Integer(4, "octal"),
    "uts_field": Text(Length("constant", 65, until_zero=True)),
}
_SHORT_CONSTANTS = {"poll_events"}

# The size of each struct, and the members that are worth showing as (name, type, offset).
STRUCTS = {
    "epoll_event": (12, [("events", "epoll_events", 0), ("data", "addr", 4)]),
    "iovec": (16, [("iov_base", "addr", 0), ("iov_len", "ulong", 8)]),
    "itimerspec": (32, [("it_interval", "timespec", 0), ("it_value", "timespec", 16)]),
    "itimerval": (32, [("it_interval", "timeval", 0), ("it_value", "timeval", 16)]),
    "pollfd": (8, [("fd", "int", 0), ("events", "poll_events", 4), ("revents", "poll_events", 6)]),
    "rlimit": (16, [("rlim_cur", "long", 0), ("rlim_max", "long", 8)]),
    "stat": (144, [("st_mode", "file_mode", 24), ("st_size", "long", 48)]),
    "timespec": (16, [("tv_sec", "long", 0), ("tv_nsec", "long", 8)]),
    "timeval": (16, [("tv_sec", "long", 0), ("tv_usec", "long", 8)]),
    "utsname": (390, [("sysname", "uts_field", 0), ("release", "uts_field", 130)]),
}


@cache
def named_type(name: str) -> Type | None:
    if name in FLAGS:
        return _constants(2 if name in _SHORT_CONSTANTS else 4, "flags", FLAGS[name])
    if name in ENUMS:
        return _constants(4, "enum", ENUMS[name])
    if name == "error_number":
        return Integer(4, "enum", tuple(Name(text, number) for number, text in errorcode.items()))
    if name in STRUCTS:
        size, members = STRUCTS[name]
        return Struct(tuple(_field(*member) for member in members), size)
    return _SIMPLE.get(name)


def _field(name: str, type_name: str, offset: int) -> Field:
    type = named_type(type_name)
    assert type is not None
    return Field(name, type, offset)


def _constants(size: int, style: IntegerStyle, text: str) -> Integer:
    rows = (item.replace("/", "=").split("=") for item in text.split())
    return Integer(size, style, tuple(Name(name, *(int(n, 0) for n in numbers)) for name, *numbers in rows))
