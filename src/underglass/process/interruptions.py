"""Hides the effects of a stop on a blocked system call.

Our own stops wake a thread as a signal would. So does a signal that the program ignores, which the kernel
drops for any process but a traced one. Most calls then restart by themselves, and these mend the rest.
"""

import errno
import os
import stat

from underglass.linux import proc
from underglass.linux.proc import Memory
from underglass.process.space import LoadedImage
from underglass.process.task import Task
from underglass.x86 import injection
from underglass.x86.registers import SYSTEM_CALLS

_ERESTARTNOHAND = 514  # restart, unless a handler runs first; then the result is EINTR
_MSG_PEEK, _MSG_DONTWAIT, _MSG_WAITALL = 0x2, 0x40, 0x100
_STREAM_PROTOCOLS = (b"TCP\0", b"TCPv6\0", b"UNIX-STREAM\0")


def mend(task: Task, memory: Memory, runtime: LoadedImage) -> None:
    """For a thread in a PTRACE_EVENT_STOP, or about to be given a signal."""
    registers = task.registers
    in_transfer = registers.pc in (
        runtime.address("ug_finish_transfer"),
        runtime.address("ug_transfer_finished"),
    )
    if in_transfer or _is_short_transfer(task):
        if task.signal and int(proc.fields(task.tid)["SigCgt"], 16) >> task.signal.number - 1 & 1:
            _end_transfers(task, memory, runtime)
        elif _is_short_transfer(task):
            moved, stack = injection.rest_of_transfer(registers, runtime.address("ug_finish_transfer"))
            memory.write(moved.sp, stack)
            task.registers = moved
    elif registers.result == -errno.EINTR and registers.system_call not in (None, SYSTEM_CALLS["close"]):
        changed = registers.copy()
        changed.result = -_ERESTARTNOHAND
        task.registers = changed


def _end_transfers(task: Task, memory: Memory, runtime: LoadedImage) -> None:
    """A handler is about to run, which rightly cuts the transfer short."""
    if task.registers.pc == runtime.address("ug_finish_transfer"):
        task.registers = injection.end_transfer(task.registers, memory.read, 0)
    while task.registers.pc == runtime.address("ug_transfer_finished"):
        task.registers = injection.end_transfer(task.registers, memory.read, max(task.registers.result, 0))


def _is_short_transfer(task: Task) -> bool:
    """Whether the thread has just left, with part of the work done, a call that blocks until all is."""
    registers = task.registers
    number = registers.system_call
    if number is None or not 0 < registers.result < registers.system_call_argument(2):
        return False
    descriptor, flags = registers.system_call_argument(0) % 2**32, registers.system_call_argument(3)
    path = f"/proc/{task.tid}/fd/{descriptor}"
    try:
        if number == SYSTEM_CALLS["write"]:
            waits = not stat.S_ISREG(os.stat(path).st_mode)
        elif number == SYSTEM_CALLS["sendto"]:
            waits = not flags & _MSG_DONTWAIT
        elif number == SYSTEM_CALLS["recvfrom"]:
            waits = flags & (_MSG_PEEK | _MSG_DONTWAIT | _MSG_WAITALL) == _MSG_WAITALL
            waits = waits and os.getxattr(path, "system.sockprotoname") in _STREAM_PROTOCOLS
        else:
            return False
        return waits and not int(proc.fields(task.tid, f"fdinfo/{descriptor}")["flags"], 8) & os.O_NONBLOCK
    except OSError:  # another thread has closed the descriptor
        return False
