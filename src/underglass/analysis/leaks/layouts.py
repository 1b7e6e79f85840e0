"""What the leak check's C and Python share."""

from ctypes import c_uint64
from typing import Annotated

from underglass.analysis.errors import layouts as _errors
from underglass.layout import SharedStruct, u32, u64

LEAK_DEFINITE, LEAK_INDIRECT, LEAK_POSSIBLE, LEAK_REACHABLE = range(4)
KINDS = ("definite", "indirect", "possible", "reachable")

BY_NOTHING, BY_STRING, BY_LENGTH, BY_ARRAY, BY_BASE, BY_PYTHON = range(6)
HEURISTICS = ("stdstring", "length64", "newarray", "multipleinheritance", "pyobject")  # from BY_STRING on

REGION_ROOT = 1
REGION_STACK = 2  # all of it below a thread's frames is that thread's stack
REGION_FILE = 4
REGION_CODE = 8

MESSAGE_LEAK_CHECK, MESSAGE_LAST_CALLS = range(_errors.FIRST_SHARED + 16, _errors.FIRST_SHARED + 18)


class LeakRegion(SharedStruct):
    start: u64
    end: u64
    flags: u64


class LossRecord(SharedStruct):
    stack: u32
    kind: u32
    bytes: u64
    blocks: u64
    indirect_bytes: u64


class LeakResult(SharedStruct):
    records: u64  # their address
    count: u64  # type: ignore[assignment,unused-ignore]
    heuristic_bytes: Annotated[list[int], c_uint64 * 6]
    heuristic_blocks: Annotated[list[int], c_uint64 * 6]


class LeakState(SharedStruct):
    """Python writes this. The figures are those of the last check, in the order that requests give them."""

    is_enabled: u64
    bytes: Annotated[list[int], c_uint64 * 4]
    blocks: Annotated[list[int], c_uint64 * 4]
    last_calls: Annotated[list[int], c_uint64 * 2]  # functions to run before the exit, or 0
    library_start: u64  # of the C library
    library_end: u64
