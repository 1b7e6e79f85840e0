"""Making a stopped thread run a system call or a function, and leaving it as it was."""

import os
from collections.abc import Callable

from underglass.errors import ProcessError
from underglass.linux import _native, proc, ptrace, signals
from underglass.linux.proc import Memory
from underglass.process.task import Task, Tasks
from underglass.runtime.layouts import ASK_SIGNAL
from underglass.x86 import injection
from underglass.x86.registers import SYSTEM_CALL_SIZE, Registers

LABEL = b"underglass\0"  # follows the stub, to name the shared memory
_PLANTED = injection.STUB + LABEL
LASTING_WORD = len(_PLANTED)  # the offset of a word that one controller leaves for the next

Prepare = Callable[[Registers, int, int], injection.State]  # from the registers, the signal mask and the stub


def plant_stub(memory: Memory, tid: int) -> int:
    """Write the stub into the zeros that end some executable mapping, the vDSO's if possible."""
    code = (each for each in proc.mappings(tid) if each.permissions == "r-xp")
    for mapping in sorted(code, key=lambda each: each.path != "[vdso]"):
        address = mapping.end - len(_PLANTED) - 8
        found = memory.read_some(address, len(_PLANTED) + 8)
        if found.startswith(_PLANTED) or found == bytes(len(_PLANTED) + 8):
            memory.write(address, _PLANTED)
            return address
    raise ProcessError(f"process {tid} has no vDSO and no spare code space; boot the kernel without vdso=0")


def run(
    tasks: Tasks,
    task: Task,
    memory: Memory,
    stub: int,
    prepare: Prepare,
    serve: Callable[[Task], bool],
) -> tuple[int, int]:
    """Give the first argument and the result of the system call that the thread makes at the stub.

    `serve` gets the thread when a signal stops it on the way, and says whether the runtime raised that.
    """
    registers, mask, pending = task.registers, task.mask, task.signal
    task.signal = None
    moved, stack = prepare(registers, mask, stub)
    memory.write(moved.sp, stack)
    task.registers = moved
    task.mask = mask | signals.ALL_BUT_FAULTS
    postponed: list[int] = []  # sent by someone, and not blocked

    def advance(how: int) -> None:
        tasks.run_to_stop(task, how)
        is_signal = not task.event and task.stop_signal not in (ptrace.SYSCALL_STOP, ASK_SIGNAL)
        if is_signal and not task.arriving_signal().is_fault:
            postponed.append(task.stop_signal)

    first = result = fault = None
    while result is None and fault is None:
        advance(ptrace.SYSCALL)
        if task.stop_signal == ptrace.SYSCALL_STOP:
            call = ptrace.system_call(task.tid)
            if call.pc == stub + SYSTEM_CALL_SIZE:
                first, result = (call.arguments[0], None) if call.entering else (first, call.result)
        elif not task.event and not serve(task) and task.arriving_signal().is_fault:
            fault = task.stop_signal

    # The kernel restarts an interrupted call, or delivers a signal, only from a stop in its signal code.
    if pending:
        _native.tgkill(task.pid, task.tid, ASK_SIGNAL)
        task.mask = ptrace.ALL_SIGNALS & ~(1 << ASK_SIGNAL - 1)
        advance(ptrace.CONT)
        while task.event or task.stop_signal != ASK_SIGNAL:
            advance(ptrace.CONT)
    else:
        task.interrupt()
        advance(ptrace.CONT)
    task.mask = mask
    task.registers = registers
    task.signal = pending
    # The stack may hold a hook's return address, of which no copy may stay.
    memory.write(moved.sp, bytes(len(stack)))
    for number in postponed:
        os.kill(task.pid, number)
    if first is None or result is None:
        raise ProcessError(
            f"process {task.pid}: the code that was run in it raised {signals.name(fault or 0)}"
        )
    return first, result
