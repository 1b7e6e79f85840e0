"""Fatal signals in words."""

from signal import SIGBUS, SIGFPE, SIGILL, SIGSEGV

from underglass.linux.signals import SI_KERNEL, name
from underglass.reports.findings import FatalSignal

_EVENTS: dict[tuple[int, int], str] = {  # by signal and si_code: see sigaction(2)
    (SIGSEGV, 1): "Access not within mapped region",
    (SIGSEGV, 2): "Bad permissions for mapped region",
    (SIGSEGV, SI_KERNEL): "General Protection Fault",
    (SIGBUS, 1): "Invalid address alignment",
    (SIGBUS, 2): "Non-existent physical address",
    (SIGBUS, 3): "Hardware error",
    (SIGILL, 1): "Illegal opcode",
    (SIGILL, 2): "Illegal opcode",  # Linux gives ILL_ILLOPN for every invalid instruction on x86
    (SIGFPE, 1): "Integer divide by zero",
    (SIGFPE, 2): "Integer overflow",
    (SIGFPE, 3): "FP divide by zero",
    (SIGFPE, 4): "FP overflow",
    (SIGFPE, 5): "FP underflow",
    (SIGFPE, 6): "FP inexact",
    (SIGFPE, 7): "FP invalid operation",
}


def event(signal: FatalSignal) -> str | None:
    """What the processor objected to, if the signal is a fault."""
    return _EVENTS.get((signal.number, signal.code))


def signal_lines(signal: FatalSignal) -> list[str]:
    lines = [f"Process terminating with default action of signal {signal.number} ({name(signal.number)})"]
    if cause := event(signal):
        lines.append(f" {cause}" if signal.address is None else f" {cause} at address 0x{signal.address:X}")
    return lines
