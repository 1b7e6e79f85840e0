"""Watch and change native Linux programs, without their source.

The names in `__all__` are the public API. Each is imported when it is first used.
"""

from importlib import import_module

TYPE_CHECKING = False  # importing typing would slow the start of every command
if TYPE_CHECKING:
    from underglass.analysis.heap_tool.tool import HeapTool
    from underglass.analysis.interposition.public import Interposition, Message, interpose
    from underglass.api.binary import Binary
    from underglass.api.functions import Block, CallSite, Function, Instruction, Loop
    from underglass.api.outcomes import Exited, Frame, Stopped
    from underglass.api.points import Patch, Point
    from underglass.api.process import Process, attach, launch
    from underglass.api.program import Module, Program
    from underglass.api.running import Run, run
    from underglass.engine.blocks import GuestBlock, GuestInstruction
    from underglass.engine.events import Event
    from underglass.engine.guests import Count, GuestModule, GuestProcess, GuestThread
    from underglass.engine.helpers import compile_helpers
    from underglass.engine.probes import Probe, ProbeCode, Value, probe
    from underglass.engine.tool import Tool
    from underglass.engine.wrapping import Wrappers
    from underglass.engine.wrapping_layouts import WrappedCall
    from underglass.errors import (
        DwarfError,
        ElfError,
        InputError,
        PatchError,
        ProcessError,
        SnippetError,
        ToolError,
        UnderglassError,
        UnderglassWarning,
    )
    from underglass.patch.saved_state import read_state
    from underglass.reports.findings import Finding, Leak, Note, StackFrame
    from underglass.snippets.intrinsics import (
        address_of,
        buffer,
        cast,
        clock,
        emit,
        memory,
        stop,
        string,
        target,
        thread_id,
    )
    from underglass.snippets.source import snippet
    from underglass.snippets.state import Array, Counter, HashMap, Histogram, Variable
    from underglass.tools.helgrind.tool import Helgrind
    from underglass.tools.memcheck.tool import Memcheck
    from underglass.tools.trace.iterator import Call, Trace, trace
    from underglass.x86.accesses import Access
    from underglass.x86.dataflow import Flow, Place, Rule

__all__ = ["Call", "Trace", "UnderglassError", "UnderglassWarning", "trace"]
__all__ += ["Binary", "Block", "CallSite", "Function", "Instruction", "Loop", "Module", "Patch", "Point"]
__all__ += ["Program", "read_state"]
__all__ += ["Exited", "Frame", "Process", "Stopped", "attach", "launch"]
__all__ += ["DwarfError", "ElfError", "InputError", "PatchError", "ProcessError", "SnippetError"]
__all__ += ["Array", "Counter", "HashMap", "Histogram", "Variable", "snippet"]
__all__ += ["address_of", "buffer", "cast", "clock", "emit", "memory", "stop", "string"]
__all__ += ["target", "thread_id"]
__all__ += ["Count", "Event", "GuestBlock", "GuestInstruction", "GuestProcess", "GuestThread"]
__all__ += ["Probe", "ProbeCode", "Run", "Tool", "ToolError", "probe", "run"]
__all__ += ["GuestModule", "HeapTool", "Value"]
__all__ += ["WrappedCall", "Wrappers", "compile_helpers"]
__all__ += ["Access", "Flow", "Place", "Rule"]
__all__ += ["Interposition", "Message", "interpose"]
__all__ += ["Finding", "Helgrind", "Leak", "Memcheck", "Note", "StackFrame"]

_HOMES = {
    "reports.findings": ("Finding", "Leak", "Note", "StackFrame"),
    "tools.helgrind.tool": ("Helgrind",),
    "tools.memcheck.tool": ("Memcheck",),
    "analysis.interposition.public": ("Interposition", "Message", "interpose"),
    "analysis.heap_tool.tool": ("HeapTool",),
    "api.binary": ("Binary",),
    "api.functions": ("Block", "CallSite", "Function", "Instruction", "Loop"),
    "api.points": ("Patch", "Point"),
    "api.program": ("Module", "Program"),
    "patch.saved_state": ("read_state",),
    "api.outcomes": ("Exited", "Frame", "Stopped"),
    "api.process": ("Process", "attach", "launch"),
    "api.running": ("Run", "run"),
    "engine.blocks": ("GuestBlock", "GuestInstruction"),
    "engine.events": ("Event",),
    "engine.guests": ("Count", "GuestModule", "GuestProcess", "GuestThread"),
    "engine.helpers": ("compile_helpers",),
    "engine.probes": ("Probe", "ProbeCode", "Value", "probe"),
    "engine.tool": ("Tool",),
    "engine.wrapping": ("Wrappers",),
    "engine.wrapping_layouts": ("WrappedCall",),
    "errors": (
        "DwarfError",
        "ElfError",
        "InputError",
        "PatchError",
        "ProcessError",
        "SnippetError",
        "ToolError",
        "UnderglassError",
        "UnderglassWarning",
    ),
    "snippets.intrinsics": (
        "address_of",
        "buffer",
        "cast",
        "clock",
        "emit",
        "memory",
        "stop",
        "string",
        "target",
        "thread_id",
    ),
    "snippets.source": ("snippet",),
    "snippets.state": ("Array", "Counter", "HashMap", "Histogram", "Variable"),
    "x86.accesses": ("Access",),
    "x86.dataflow": ("Flow", "Place", "Rule"),
    "tools.trace.iterator": ("Call", "Trace", "trace"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"underglass.{module}"), name)
    raise AttributeError(f"module 'underglass' has no attribute '{name}'")


def __dir__() -> list[str]:
    return list(__all__)
