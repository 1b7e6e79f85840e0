"""A stopped thread's general registers, as ptrace gives them (struct user_regs_struct)."""

import ctypes
import errno

_NAMES = (
    "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax pc cs eflags sp ss "
    "fs_base gs_base ds es fs gs"
)
_OWN_NAMES = {"pc": "rip", "sp": "rsp"}
_NOT_IN_SYSTEM_CALL = 2**64 - 1
SYSTEM_CALL_ARGUMENTS = ("rdi", "rsi", "rdx", "r10", "r8", "r9")
CALL_ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
SYSTEM_CALL_SIZE = 2
RESTART_CODES = range(-516, -511)  # ERESTART_RESTARTBLOCK to ERESTARTSYS
# Those that the controller makes or mends. The whole table takes too long to load at every start.
SYSTEM_CALLS = {
    "write": 1,
    "close": 3,
    "mmap": 9,
    "mprotect": 10,
    "rt_sigaction": 13,
    "rt_sigprocmask": 14,
    "mremap": 25,
    "madvise": 28,
    "sendto": 44,
    "recvfrom": 45,
    "clone": 56,
    "fork": 57,
    "vfork": 58,
    "prctl": 157,
    "restart_syscall": 219,
    "exit_group": 231,
    "memfd_create": 319,
    "clone3": 435,
}
RED_ZONE_SIZE = 128  # below rsp, where a function may keep live data (System V x86-64 ABI, 3.2.2)


class Registers(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in _NAMES.split()]
    pc: int
    sp: int
    rax: int
    orig_rax: int
    fs_base: int

    def copy(self) -> "Registers":
        return Registers.from_buffer_copy(self)

    def by_name(self) -> dict[str, int]:
        """With the processor's own names: rip and rsp."""
        return {_OWN_NAMES.get(name, name): getattr(self, name) for name in _NAMES.split()}

    def with_values(self, values: dict[str, int]) -> "Registers":
        """A copy that is in no system call. The values are named as `by_name` does."""
        changed = self.copy()
        for name in _NAMES.split():
            setattr(changed, name, values.get(_OWN_NAMES.get(name, name), getattr(self, name)))
        changed.forget_system_call()
        return changed

    @property
    def thread_pointer(self) -> int:
        return self.fs_base

    @property
    def system_call(self) -> int | None:
        """The number of the call that the thread is in or has just left."""
        return None if self.orig_rax >> 31 else self.orig_rax

    @property
    def may_restart(self) -> bool:
        """Whether its call was interrupted, so that the thread may yet be rewound to make it again."""
        return self.system_call is not None and (self.result in RESTART_CODES or self.result == -errno.EINTR)

    def forget_system_call(self) -> None:
        """Keep the kernel from rewinding the thread to restart its call."""
        self.orig_rax = _NOT_IN_SYSTEM_CALL

    @property
    def result(self) -> int:
        return self.rax - (self.rax >> 63 << 64)

    @result.setter
    def result(self, value: int) -> None:
        self.rax = value

    def system_call_argument(self, index: int) -> int:
        value: int = getattr(self, SYSTEM_CALL_ARGUMENTS[index])
        return value


SIZE = ctypes.sizeof(Registers)
