"""Puts the runtime into a process that has just executed a program, and lets go of it."""

import mmap
import os
import resource
import signal
from typing import NamedTuple

from underglass.engine import layouts
from underglass.engine.layouts import Settings, Slot
from underglass.errors import ProcessError
from underglass.linux import _native, proc, ptrace
from underglass.runtime.image import Image
from underglass.x86.registers import SIZE, SYSTEM_CALL_ARGUMENTS, SYSTEM_CALLS, Registers

_SYSCALL = b"\x0f\x05"
_USER_CODE_SEGMENT = 0x33
_FSGSBASE = 2  # in AT_HWCAP2
_EVERYTHING = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC


class Injected(NamedTuple):
    pid: int
    base: int  # of the image
    channel: memoryview


def await_exec() -> int | None:
    """For the thread that has seized one task. Gives the pid at the exec, or None if none has succeeded."""
    while True:
        tid, status = _next_stop()
        if not os.WIFSTOPPED(status):
            return None
        event, number = status >> 16, os.WSTOPSIG(status)
        if event == ptrace.EVENT_EXEC:
            return tid
        has_failed = number == signal.SIGTRAP and not event  # as the runtime signals it
        if has_failed or event == ptrace.EVENT_EXIT:
            ptrace.request(ptrace.DETACH, tid)
            return None
        is_group_stop = event == ptrace.EVENT_STOP and number != signal.SIGTRAP
        ptrace.request(ptrace.LISTEN if is_group_stop else ptrace.CONT, tid, 0 if event else number)


def _next_stop() -> tuple[int, int]:
    while not (stop := _native.wait()):
        pass
    return stop


class _SystemCalls:
    """Made at the program's first instruction, which is put back afterwards."""

    def __init__(self, pid: int, registers: Registers) -> None:
        self._pid, self._registers = pid, registers
        self.was_stopped = False

    def step(self) -> None:
        while True:
            ptrace.request(ptrace.SYSCALL, self._pid)
            _, status = _next_stop()
            if not os.WIFSTOPPED(status):
                raise ProcessLookupError(self._pid)
            if os.WSTOPSIG(status) == ptrace.SYSCALL_STOP:
                return
            self.was_stopped = True

    def call(self, name: str, *arguments: int) -> int:
        registers = self._registers.copy()
        registers.rax = SYSTEM_CALLS[name]
        for register, argument in zip(SYSTEM_CALL_ARGUMENTS, arguments, strict=False):
            setattr(registers, register, argument)
        ptrace.put(ptrace.SETREGS, self._pid, bytes(registers))
        self.step()
        self.step()
        result = ptrace.system_call(self._pid).result
        if result < 0:
            limit = "address space (ulimit -v)" if name == "mmap" else "descriptors (ulimit -n)"
            raise ProcessError(f"the engine cannot start: {name}: {os.strerror(-result)}; allow more {limit}")
        return result


def inject(pid: int, image: Image, settings: Settings) -> Injected | None:
    """None, with the process let go, for a program that is not a 64-bit one."""
    registers = Registers.from_buffer(ptrace.get(ptrace.GETREGS, pid, SIZE))
    if registers.cs != _USER_CODE_SEGMENT:
        ptrace.request(ptrace.DETACH, pid)
        return None
    if not proc.auxiliary_vector(pid).get(proc.AT_HWCAP2, 0) & _FSGSBASE:
        raise ProcessError(
            "the engine needs the FSGSBASE instructions; use Linux 5.9 or later, without nofsgsbase"
        )
    settings.pc, settings.mask, settings.controller = registers.pc, ptrace.signal_mask(pid), os.getpid()
    settings.image_size = image.size
    largest_file = resource.getrlimit(resource.RLIMIT_FSIZE)[0] % 2**64  # holds for shared memory too
    settings.slot_count = min(layouts.MOST_SLOTS, largest_file // Slot.SIZE)
    if not settings.slot_count:
        raise ProcessError("the engine needs a little shared memory, which `ulimit -f 0` forbids; raise that")
    ptrace.set_signal_mask(pid, ptrace.ALL_SIGNALS)
    memory, calls = proc.Memory(pid), _SystemCalls(pid, registers)
    try:
        calls.step()  # out of execve
        first = memory.read(registers.pc, len(_SYSCALL))
        memory.write(registers.pc, _SYSCALL)
        base = calls.call(
            "mmap", layouts.HOME_START, image.size, _EVERYTHING, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0
        )
        memory.write(base, image.code)
        memory.write(base + image.data_offset, image.data)
        settings.channel = calls.call("memfd_create", base + image.symbols["ug_channel_name"], 0)
        memory.write(registers.pc, first)
        memory.write(base + image.symbols["ug_settings"], bytes(settings))
    finally:
        memory.close()
    with proc.open_file(pid, f"fd/{settings.channel}", "r+") as file:
        file.truncate(size := settings.slot_count * Slot.SIZE)
        channel = _native.map_shared(file.fileno(), 0, size)
    _native.hold_futex(channel, Slot.offset("server"))  # or the runtime would miss our death before it greets
    registers.pc = base + image.symbols["ug_start"]
    registers.forget_system_call()
    ptrace.put(ptrace.SETREGS, pid, bytes(registers))
    ptrace.request(ptrace.DETACH, pid, signal.SIGSTOP * calls.was_stopped)
    return Injected(pid, base, channel)
