"""The probes at calls, returns and jumps between functions.

With instructions as the only event they do the usual case in line, in the two registers that probes have.
"""

from underglass import GuestBlock, GuestInstruction, ProbeCode, probe
from underglass.analysis.caches.functions import Functions, functions_of
from underglass.analysis.caches.layouts import COST_COUNT, Core
from underglass.analysis.caches.probes import Instrumenter
from underglass.tools.callgrind import layouts
from underglass.tools.callgrind.layouts import Activation, Arc, Callee, Calls, Key, Recent, Transfer

_WEIGHT, _TOTAL = Core.offset("weight"), Core.offset("sums")
_WAITING = _TOTAL + 8 * COST_COUNT * layouts.ROW_STUBS
_SITE, _TARGET, _TOP, _RECENT = (
    Core.SIZE + Calls.offset(name) for name in ("site", "target", "top", "recent")
)
_COST, _STUB_COST = Arc.SIZE, Arc.SIZE + 8
_SPREAD = Recent.SIZE // layouts.RECENT_GRAIN
_PLACES = (layouts.RECENT_COUNT - 1) * Recent.SIZE
_RETURN_ADDRESS_SIZE = 8


@probe
def _keep(code: ProbeCode, field: int) -> None:
    code.store(code.local + field, code.input)


@probe
def _call(code: ProbeCode, is_direct: bool, push: int, from_stub: bool) -> None:
    """The input is the site of a direct call, and otherwise the target."""
    local, site = code.local, code.local + _SITE
    recent = (
        local + ((code.input if is_direct else code.input ^ code.load(site)) * _SPREAD & _PLACES) + _RECENT
    )
    with code.when(code.input - code.load(recent + Key.offset("site" if is_direct else "target")) != 0):
        code.call("call")
    if not is_direct:
        with code.when(code.load(site) - code.load(recent + Key.offset("site")) != 0):
            code.call("call")
    arc = code.load(recent + Recent.offset("arc"))
    code.add(arc + Arc.offset("calls"), code.load(local + _WEIGHT))
    if from_stub:
        waiting = code.load(local + _WAITING)
        code.add(arc + _STUB_COST, waiting)
        code.add(local + _TOTAL, waiting)
        code.store(local + _WAITING, 0)
    is_on_stack = Callee.offset("is_on_stack")
    with code.when(code.load(code.load(arc + Arc.offset("callee")) + is_on_stack) == 0):
        code.store(code.load(arc + Arc.offset("callee")) + is_on_stack, 1)
        code.add(arc + _COST, 0 - code.load(local + _TOTAL))
        frame = code.load(local + _TOP) + Activation.SIZE
        code.store(frame + Activation.offset("arc"), arc)
        code.store(frame + Activation.offset("sp"), code.register("rsp") - push)
        code.store(local + _TOP, frame)


@probe
def _return(code: ProbeCode, in_line: bool) -> None:
    top, sp = code.local + _TOP, code.register("rsp")
    with code.when(code.load(code.load(top) + Activation.offset("sp")) <= sp):
        if not in_line:
            code.call("return")
            return
        with code.when(code.load(code.load(top) + (Activation.offset("sp") - Activation.SIZE)) <= sp):
            code.call("return")
        arc = code.load(code.load(top) + Activation.offset("arc"))
        with code.when(arc == 0):
            code.call("return")
        code.add(arc + _COST, code.load(code.local + _TOTAL))
        code.store(code.load(arc + Arc.offset("callee")) + Callee.offset("is_on_stack"), 0)
        code.add(top, -Activation.SIZE)


@probe
def _branch_out(code: ProbeCode) -> None:
    with code.when(code.input != 0):
        code.call("branch_out")


@probe
def _jump_out(code: ProbeCode, function_size: int) -> None:
    with code.when(code.input - code.load(code.local + _TARGET) >= function_size):
        code.call("jump_out")


class CallInstrumenter:
    def __init__(self, costs: Instrumenter, in_line: bool) -> None:
        self._costs, self._in_line = costs, in_line

    def instrument(self, block: GuestBlock) -> None:
        functions, last = functions_of(block.module), block.instructions[-1]
        bias = block.address - block.link_address
        is_stub = functions.is_stub(block.link_address)
        if not self._costs.instrument(block, layouts.ROW_STUBS if is_stub else layouts.ROW_TOTALS):
            return
        if last.kind == "return":
            last.before(_return(self._in_line))
        elif is_stub and last.kind == "indirect jump":
            self._call(last, 0, from_stub=True)
        elif last.kind == "indirect call":
            last.before(_keep(_SITE), last.address)
            self._call(last, _RETURN_ADDRESS_SIZE)
        elif last.kind == "indirect jump":
            start, end = functions.around(last.address - bias) if block.module else (0, 0)
            last.before(_keep(_TARGET), start + bias)
            last.before(_jump_out(min(end - start, 1 << 30)), "target")
        elif last.target is not None and not is_stub:
            self._direct(last, last.target, functions, bias, is_fixed=bool(block.module))

    def _direct(
        self, last: GuestInstruction, target: int, functions: Functions, bias: int, is_fixed: bool
    ) -> None:
        start, end = functions.around(last.address - bias)
        if last.kind != "call" and start <= target - bias < end:
            return
        push = _RETURN_ADDRESS_SIZE * (last.kind == "call")
        if functions.is_stub(target - bias):
            last.before(_keep(_SITE), last.address)
        elif not push and functions.around(target - bias)[0] != target - bias:
            return
        elif last.kind == "branch":
            last.before(_keep(_SITE), last.address)
            last.before(_keep(_TARGET), target)
            last.before(_branch_out(), "taken")
        elif is_fixed:
            data = bytes(Transfer(target - last.address, True, push))
            last.before(_call(True, push, False) if self._in_line else "call", last.address, data=data)
        else:
            last.before(_keep(_SITE), last.address)
            self._call(last, push)

    def _call(self, last: GuestInstruction, push: int, from_stub: bool = False) -> None:
        attached = _call(False, push, from_stub) if self._in_line else "call"
        last.before(attached, "target", data=bytes(Transfer(0, False, push)))
