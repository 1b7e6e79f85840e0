"""What the interpreter of system calls shares with the compiler of its table, and with the engine."""

from ctypes import c_int64, c_uint64
from typing import Annotated

from underglass.layout import SharedStruct, i64, u8, u16, u64

CALL_REMEMBERED = 4

# A program's variables start with the six arguments.
CALL_RESULT_VARIABLE = 6
CALL_FIRST_REMEMBERED = 7
CALL_FIRST_LOCAL = CALL_FIRST_REMEMBERED + CALL_REMEMBERED
CALL_VARIABLES = 32


class SystemCall(SharedStruct):
    number: u64
    arguments: Annotated[list[int], c_uint64 * 6]
    result: i64  # as the kernel gives it: a failure is minus the error number
    remembered: Annotated[list[int], c_int64 * CALL_REMEMBERED]  # lengths that the call overwrites


class CallNode(SharedStruct):
    """One step of a program; `nodes.Operation` says what the operands mean."""

    operation: u8
    size: u8
    a: u16
    b: u16
    c: u16


class CallPrograms(SharedStruct):
    """The first node of each of a call's programs. Node 0 does nothing."""

    known: u16
    before: u16
    after: u16
