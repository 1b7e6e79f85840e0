"""--break-on-error: stops a process, with the thread that erred at its own instruction, for a debugger.

The thread is waiting for our answer. It gets the program's registers, SIGSTOP, and behind that a signal that
debuggers pass on in silence, whose handler puts the runtime's registers back.
"""

import signal
import struct
from typing import TYPE_CHECKING

from underglass.linux import _native, ptrace
from underglass.reports.log import ALWAYS
from underglass.x86.registers import SIZE, SYSTEM_CALL_SIZE, Registers

if TYPE_CHECKING:
    from underglass.engine.guests import GuestThread

_RETURN_SIGNAL = signal.SIGURG
_CONTEXT = "r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx sp pc eflags".split()  # noqa: SIM905
_STATUS = 0x8D5


def break_at(thread: "GuestThread") -> None:
    """The thread must run `ug_end_break` next, which it does once the process is continued."""
    process, tid = thread.process, thread.tid
    log = process.report.log
    saved = process.call("ug_prepare_break")
    try:
        ptrace.seize(tid, events=False)
    except OSError:
        log.say("Warning: the thread cannot be stopped at this error, as it is being traced.", level=ALWAYS)
    else:
        _stop(thread, saved)


def _stop(thread: "GuestThread", saved: int) -> None:
    process, tid = thread.process, thread.tid
    log = process.report.log
    own = Registers.from_buffer(ptrace.get(ptrace.GETREGS, _interrupted(tid), SIZE))
    shown = own.with_values(thread.registers)
    status = thread._guest.status
    shown.eflags = thread._guest.flags & ~_STATUS | status >> 8 & _STATUS | (status & 1) << 11
    shown.forget_system_call()
    if own.may_restart:
        own.pc, own.rax = own.pc - SYSTEM_CALL_SIZE, own.orig_rax
    process.write(
        saved,
        struct.pack(
            f"<{len(_CONTEXT) + 1}Q", *(getattr(own, it) for it in _CONTEXT), ptrace.signal_mask(tid)
        ),
    )
    ptrace.put(ptrace.SETREGS, tid, bytes(shown))
    ptrace.set_signal_mask(tid, ptrace.ALL_SIGNALS & ~(1 << _RETURN_SIGNAL - 1))
    for number in signal.SIGSTOP, _RETURN_SIGNAL:
        _native.tgkill(process.pid, tid, number)
    log.say(
        f"Stopped at this error. Look with `gdb -p {tid}`, and go on with `kill -CONT {process.pid}`.",
        level=ALWAYS,
    )
    ptrace.request(ptrace.DETACH, tid)


def _interrupted(tid: int) -> int:
    """Signals that come first are passed on."""
    ptrace.request(ptrace.INTERRUPT, tid)
    while True:
        stop = _native.wait()
        if stop and stop[1] >> 16 == ptrace.EVENT_STOP:
            return tid
        if stop:
            ptrace.request(ptrace.CONT, tid, stop[1] >> 8 & 0xFF)
