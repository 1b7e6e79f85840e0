# The public API. Type checkers read this file, and so does __init__.py, to find where each name lives.
# isort: skip_file

from underglass.analysis.heap_tool.tool import HeapTool as HeapTool
from underglass.analysis.interposition.public import (
    Interposition as Interposition,
    Message as Message,
    interpose as interpose,
)
from underglass.api.binary import Binary as Binary
from underglass.api.functions import (
    Block as Block,
    CallSite as CallSite,
    Function as Function,
    Instruction as Instruction,
    Loop as Loop,
)
from underglass.api.outcomes import Exited as Exited, Frame as Frame, Stopped as Stopped
from underglass.api.points import Patch as Patch, Point as Point
from underglass.api.process import Process as Process, attach as attach, launch as launch
from underglass.api.program import Module as Module, Program as Program
from underglass.api.running import Run as Run, run as run
from underglass.engine.blocks import GuestBlock as GuestBlock, GuestInstruction as GuestInstruction
from underglass.engine.events import Event as Event
from underglass.engine.guests import (
    Count as Count,
    GuestModule as GuestModule,
    GuestProcess as GuestProcess,
    GuestThread as GuestThread,
)
from underglass.engine.helpers import compile_helpers as compile_helpers
from underglass.engine.probes import Probe as Probe, ProbeCode as ProbeCode, Value as Value, probe as probe
from underglass.engine.tool import Tool as Tool
from underglass.engine.wrapping import Wrappers as Wrappers
from underglass.engine.wrapping_layouts import WrappedCall as WrappedCall
from underglass.errors import (
    DwarfError as DwarfError,
    ElfError as ElfError,
    InputError as InputError,
    PatchError as PatchError,
    ProcessError as ProcessError,
    SnippetError as SnippetError,
    ToolError as ToolError,
    UnderglassError as UnderglassError,
    UnderglassWarning as UnderglassWarning,
)
from underglass.patch.saved_state import read_state as read_state
from underglass.reports.findings import (
    Finding as Finding,
    Leak as Leak,
    Note as Note,
    StackFrame as StackFrame,
)
from underglass.snippets.intrinsics import (
    address_of as address_of,
    buffer as buffer,
    cast as cast,
    clock as clock,
    emit as emit,
    memory as memory,
    stop as stop,
    string as string,
    target as target,
    thread_id as thread_id,
)
from underglass.snippets.source import snippet as snippet
from underglass.snippets.state import (
    Array as Array,
    Counter as Counter,
    HashMap as HashMap,
    Histogram as Histogram,
    Variable as Variable,
)
from underglass.tools.helgrind.tool import Helgrind as Helgrind
from underglass.tools.memcheck.tool import Memcheck as Memcheck
from underglass.tools.trace.iterator import Call as Call, Trace as Trace, trace as trace
from underglass.x86.accesses import Access as Access
from underglass.x86.dataflow import Flow as Flow, Place as Place, Rule as Rule
