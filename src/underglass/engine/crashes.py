"""Words for a fatal signal, and for what the runtime cannot do."""

import resource
import signal

from underglass.engine import layouts
from underglass.engine.guests import GuestProcess, GuestThread
from underglass.errors import ProcessError
from underglass.ir.operations import wrap
from underglass.linux.syscalls import SYSCALLS
from underglass.reports.findings import FatalSignal

_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP)
_NEAR_THE_STACK = 1 << 20


def describe(thread: GuestThread, number: int, code: int, address: int) -> FatalSignal:
    code = wrap(code)
    is_fault = number in _FAULTS and code > 0
    overflowed = 0
    if is_fault and number == signal.SIGSEGV and abs(address - thread.registers["rsp"]) < _NEAR_THE_STACK:
        limit = resource.prlimit(thread.process.pid, resource.RLIMIT_STACK)[0]
        stack = next((each for each in thread.process.mappings() if each.path == "[stack]"), None)
        if stack and 0 < limit < stack.end - address < limit + _NEAR_THE_STACK:
            overflowed = limit
    return FatalSignal(number, code, thread.number, thread.stack(), address if is_fault else None, overflowed)


def explain(process: GuestProcess, problem: int, first: int, second: int) -> list[str]:
    """Lines for the log. Raises ProcessError if the process cannot go on."""
    if problem == layouts.PROBLEM_MEMORY:
        raise ProcessError(
            f"too little address space: the engine could not reserve {first + (1 << 20) - 1 >> 20:,} MiB, "
            "of which it would use little; lift the limit with `ulimit -v unlimited`"
        )
    if problem == layouts.PROBLEM_CRASH:
        symbols = process._link.image.symbols
        offset, name = max(
            (each, name) for name, each in symbols.items() if each <= (first - process._link.base) % 2**64
        )
        raise ProcessError(
            f"the engine or a helper crashed at {name}+{first - process._link.base - offset:#x}, "
            f"with the program at {second:#x}; unless that wrote over their memory, the fault is theirs"
        )
    if problem == layouts.PROBLEM_INSTRUCTION:
        return [
            f"The instruction at {first:#x} ({process.read(first, second).hex(' ')}) uses gs",
            "or a far transfer, which the engine cannot run. The program gets SIGILL.",
        ]
    if problem == layouts.PROBLEM_BORROWER:
        return [f"Warning: process {first} is killed. It shares this one's memory, and cannot outlive it."]
    if problem == layouts.PROBLEM_OVERLAP:
        return [
            f"Warning: the engine has memory between {first:#x} and {second:#x}. The program gets ENOMEM."
        ]
    if problem == layouts.PROBLEM_PROCESSES:
        cause = ", under this `ulimit -f`" * (first < layouts.MOST_SLOTS)
        return [f"Warning: the engine serves {first:,} processes at once{cause}. A fork gets EAGAIN."]
    if problem == layouts.PROBLEM_GS:
        return ["Warning: the program may not set its gs base, which the engine uses. It gets EINVAL."]
    call = SYSCALLS[first].name if first in SYSCALLS else f"system call {first}"
    what = f"ioctl {second:#x}" if call == "ioctl" else f"this use of {call}" if first in SYSCALLS else call
    return [f"Warning: {what} is unknown. It has run, but tools do not see what it reads and writes."]
