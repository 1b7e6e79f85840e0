"""Signals as a tracer sees them."""

import signal
import struct

INFORMATION_SIZE = 128
SI_KERNEL, SI_TIMER, SI_TKILL = 0x80, -2, -6
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP, signal.SIGSYS)
# A fault that finds its signal blocked takes away the program's handler.
ALL_BUT_FAULTS = 2**64 - 1 - sum(1 << number - 1 for number in _FAULTS)
_FIRST_REAL_TIME = 32  # the kernel's; libc keeps the first few for itself


class Signal:
    """One signal on its way to a thread, with its siginfo_t."""

    def __init__(self, information: bytes | bytearray) -> None:
        self.information = information
        self.number: int
        self.code: int
        self.errno: int
        self.number, self.errno, self.code = struct.unpack_from("<iii", information)

    @property
    def is_fault(self) -> bool:
        """Raised by the instruction that the thread was running, and so impossible to put off."""
        return self.number in _FAULTS and self.code > 0


def name(number: int) -> str:
    return signal.Signals(number).name if number < _FIRST_REAL_TIME else f"SIGRT_{number - _FIRST_REAL_TIME}"


def description(number: int) -> str:
    return signal.strsignal(number) or "Real-time signal"
