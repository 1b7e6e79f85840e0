"""Finds the loads from a GOT slot that are part of a call.

Without a PLT, as in Rust, a compiler keeps a function's address in a register to call it in a loop.
"""

from iced_x86 import Code, OpAccess, OpKind, Register, RegisterExt

from underglass.x86.codegen.registers import ARGUMENTS, CALLER_SAVED, RAX, RDX
from underglass.x86.effects import info
from underglass.x86.flow import CALLS, Flow, Sweep

_INDIRECT = (Flow.INDIRECT_CALL, Flow.INDIRECT_JUMP)
# The registers that other code may read, by the way there.
_PASSED_ON = {Flow.RETURN: (RAX, RDX), **dict.fromkeys((*CALLS, *_INDIRECT), ARGUMENTS)}


def calling_register(sweep: Sweep, index: int) -> int | None:
    """The register that an instruction loads, if the value is called and plainly serves nothing else."""
    load = sweep.decode(index)
    if load.code != Code.MOV_R64_RM64:
        return None
    register, is_called = load.op0_register - Register.RAX, False
    waiting: list[int | None] = [index + 1]
    seen = set()
    while waiting:
        if (at := waiting.pop()) is None:  # in another routine
            return None
        if at in seen or at == len(sweep):  # after a call that does not return
            continue
        seen.add(at)
        flow, instruction = sweep.flows[at], sweep.decode(at)
        uses = [
            each
            for each in info(instruction).used_registers()
            if RegisterExt.full_register(each.register) == load.op0_register
        ]
        if flow in _INDIRECT and instruction.op0_kind == OpKind.REGISTER and uses:
            is_called = True
        elif any(each.access != OpAccess.WRITE for each in uses) or flow in (Flow.INDIRECT_JUMP, Flow.KERNEL):
            return None
        elif any(RegisterExt.size(each.register) >= 4 for each in uses):  # a smaller write keeps the rest
            continue
        if register in _PASSED_ON.get(flow, ()):
            return None
        if flow in (Flow.BRANCH, Flow.JUMP):
            waiting.append(sweep.index(sweep.targets[at]))
        if flow.falls_through and not (flow in CALLS and register in CALLER_SAVED):
            waiting.append(at + 1)
    return register if is_called else None
