"""The findings for what the helpers report."""

from underglass import GuestProcess, GuestThread
from underglass.analysis.definedness.faults import faulting_access
from underglass.analysis.errors.layouts import Error
from underglass.analysis.heap.heap import Heap
from underglass.analysis.heap.wording import position
from underglass.reports.findings import Finding, Note
from underglass.reports.frames import frames_at
from underglass.tools.memcheck import layouts
from underglass.tools.memcheck.labels import Labels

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
_ORIGINS = {
    layouts.ORIGIN_HEAP: "a heap allocation",
    layouts.ORIGIN_STACK: "a stack allocation",
    layouts.ORIGIN_REQUEST: "a client request",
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


def _address_notes(thread: GuestThread, address: int, heap: Heap, labels: Labels) -> tuple[Note, ...]:
    if not (label := labels.near(address, heap.options.redzone_size)):
        return heap.describe(thread.process, thread, address)
    where = position(address, label.address, label.size)
    text = f"Address {address:#x} is {where} a {label.text} of size {label.size:,} client-defined"
    return (Note(text, heap.errors.stack(thread.process, label.stack)),)


def _origin_note(process: GuestProcess, origin: int, heap: Heap) -> Note:
    """A frame is shown by the first line of its function, as any of its variables may be the one."""
    id, kind = divmod(origin, 1 << layouts.ORIGIN_SHIFT)
    stack = heap.errors.stack(process, id)
    if kind == layouts.ORIGIN_STACK and stack and (module := process.module_at(stack[0].address)):
        symbolizer = process.symbolizer(module)
        if found := symbolizer.symbols.at(stack[0].address - module.bias):
            stack = frames_at(found[0].link_address + module.bias, symbolizer, module.bias)[-1:]
    return Note(f"Uninitialised value was created by {_ORIGINS[kind]}", stack)


def finding(thread: GuestThread, error: Error, heap: Heap, labels: Labels) -> Finding | None:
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
    notes = () if kind in _NO_ADDRESS else _address_notes(thread, address, heap, labels)
    if kind in layouts.ABOUT_UNDEFINED and (origin := error.values[0]):
        notes += (_origin_note(process, origin, heap),)
    xml_kind, suppression_kind, headline = _WORDS[kind]
    return Finding(
        xml_kind,
        headline.format(size=size, name=name),
        thread.number,
        stack,
        notes,
        suppression_kind.format(size=size),
        name if suppression_kind == "Param" else None,
    )
