"""Says where an address is, outside the heap."""

import os
from typing import TYPE_CHECKING

from underglass import GuestProcess, GuestThread
from underglass.analysis.errors.layouts import StackPlace
from underglass.elf.structures import STT_OBJECT
from underglass.linux.proc import Mapping
from underglass.reports.findings import Note
from underglass.reports.frames import frames_at
from underglass.symbols.demangle import demangle
from underglass.symbols.module import span_at
from underglass.x86.registers import RED_ZONE_SIZE

if TYPE_CHECKING:
    from underglass.symbols.module import Module

_BELOW_THE_STACK = 1 << 20  # the kernel keeps this much free, for the main thread's to grow into


def describe(process: GuestProcess, thread: GuestThread, address: int, friendly: bool) -> tuple[Note, ...]:
    subject, mappings = f"Address {address:#x} is", process.mappings()
    module = process.module_at(address)
    if module and (notes := _in_module(process, module, address, subject)):
        return notes
    if notes := _on_stack(process, thread, mappings, address, subject, friendly):
        return notes
    mapping = span_at(mappings, address)
    if not mapping:
        return (Note(f"{subject} not stack'd, malloc'd or (recently) free'd"),)
    if mapping.path == "[heap]":
        return (Note(f"{subject} in the brk data segment {mapping.start:#x}-{mapping.end - 1:#x}"),)
    kind = f"mapped file {mapping.path}" if mapping.inode else "anonymous"
    return (Note(f"{subject} in a {mapping.permissions[:3]} {kind} segment"),)


def _in_module(process: GuestProcess, module: "Module", address: int, subject: str) -> tuple[Note, ...]:
    symbolizer, link_address = process.symbolizer(module), address - module.bias
    found = symbolizer.symbols.at(link_address)
    if found and found[0].type == STT_OBJECT:
        offset, name = link_address - found[0].link_address, demangle(found[0].name.partition("@")[0])
        return (Note(f'{subject} {offset} bytes inside data symbol "{name}"'),)
    if any(0 <= link_address - each.link_address < each.memory_size for each in module.file.code):
        stack = frames_at(address, symbolizer, module.bias)
        return (Note(f"{subject} in the Text segment of {module.path}", stack),)
    return ()


def _on_stack(
    process: GuestProcess,
    thread: GuestThread,
    mappings: list[Mapping],
    address: int,
    subject: str,
    friendly: bool,
) -> tuple[Note, ...]:
    if not (found := process.call("ug_place_on_stack", address)):
        return ()
    place = StackPlace.from_buffer_copy(process.read(found, StackPlace.SIZE))
    stack = next((each for each in mappings if each.start < place.top <= each.end), None)
    if not stack or not stack.start - _BELOW_THE_STACK * (stack.path == "[stack]") <= address < stack.end:
        return ()
    first = Note(f"{subject} on thread {place.thread}'s stack")
    if place.thread == thread.number and address < place.thread_sp - RED_ZONE_SIZE:
        return first, Note(f"{place.thread_sp - address} bytes below stack pointer")
    if not (place.pc and (module := process.module_at(place.pc))):
        return (first,)
    symbolizer = process.symbolizer(module)
    frame = frames_at(place.pc, symbolizer, module.bias)[-1]
    source = f"{frame.file}:{frame.line}" if frame.file else f"in {os.path.basename(module.path)}"
    notes = first, Note(f"in frame #{place.depth}, created by {frame.function or '???'} ({source})")
    if not (friendly and symbolizer.info):
        return notes
    from underglass.analysis.errors.variables import describe_local

    text = describe_local(symbolizer.info, place, place.pc - module.bias, address)
    return (*notes, Note(text)) if text else notes
