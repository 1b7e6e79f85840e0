"""The findings for what the helpers report."""

from collections.abc import Callable

from underglass import GuestProcess, GuestThread
from underglass.analysis.definedness.faults import faulting_access
from underglass.analysis.errors.layouts import Error
from underglass.reports.findings import Finding, Note
from underglass.tools.memcheck import layouts

Describe = Callable[[GuestProcess, GuestThread, int], tuple[Note, ...]]

# The kind in XML, the kind in suppressions, and the headline.
_WORDS = {
    layouts.INVALID_READ: ("InvalidRead", "Addr{size}", "Invalid read of size {size}"),
    layouts.INVALID_WRITE: ("InvalidWrite", "Addr{size}", "Invalid write of size {size}"),
    layouts.INVALID_JUMP: ("InvalidJump", "Jump", "Jump to the invalid address stated on the next line"),
    layouts.UNDEFINED_CONDITION: (
        "UninitCondition",
        "Cond",
        "Conditional jump or move depends on uninitialised value(s)",
    ),
    layouts.UNDEFINED_ADDRESS: ("UninitValue", "Value{size}", "Use of uninitialised value of size {size}"),
    layouts.UNDEFINED_ARGUMENT: (
        "SyscallParam",
        "Param",
        "Syscall param {name} contains uninitialised byte(s)",
    ),
    layouts.CALL_UNDEFINED: ("SyscallParam", "Param", "Syscall param {name} points to uninitialised byte(s)"),
    layouts.CALL_UNADDRESSABLE: (
        "SyscallParam",
        "Param",
        "Syscall param {name} points to unaddressable byte(s)",
    ),
    layouts.CHECK_UNDEFINED: (
        "ClientCheck",
        "User",
        "Uninitialised byte(s) found during client check request",
    ),
    layouts.CHECK_UNADDRESSABLE: (
        "ClientCheck",
        "User",
        "Unaddressable byte(s) found during client check request",
    ),
    layouts.OVERLAP: ("Overlap", "Overlap", "Source and destination overlap in {name}"),
}
_NO_ADDRESS = (
    layouts.UNDEFINED_CONDITION,
    layouts.UNDEFINED_ADDRESS,
    layouts.UNDEFINED_ARGUMENT,
    layouts.OVERLAP,
)


def _is_old_memcpy(process: GuestProcess, address: int) -> bool:
    """memcpy@GLIBC_2.2.5 is memmove, for programs that were built when that made no difference."""
    module = process.module_at(address)
    if not module or address - module.bias in module.file.indirect_functions:
        return False
    return any(it.name == "memcpy" for symbols in module.file.indirect_functions.values() for it in symbols)


def finding(thread: GuestThread, error: Error, describe: Describe) -> Finding | None:
    process, stack = thread.process, thread.stack()
    kind, size, address = error.kind, error.size, error.address
    name = process.read_string(error.name) if error.name else ""
    if kind == layouts.FAULT:
        if address == thread.pc:
            kind = layouts.INVALID_JUMP
        elif found := faulting_access(process.read(thread.pc, 15), thread.registers, address, size):
            writes, size, address = found
            kind = layouts.INVALID_WRITE if writes else layouts.INVALID_READ
        else:
            return None
    elif kind == layouts.OVERLAP:
        if _is_old_memcpy(process, thread.pc):
            return None
        source, count = error.values[:2]
        name = f"{stack[0].function}({address:#x}, {source:#x}{f', {count}' if count else ''})"
    xml_kind, suppression_kind, headline = _WORDS[kind]
    return Finding(
        xml_kind,
        headline.format(size=size, name=name),
        thread.number,
        stack,
        () if kind in _NO_ADDRESS else describe(process, thread, address),
        suppression_kind.format(size=size),
        name if suppression_kind == "Param" else None,
    )
