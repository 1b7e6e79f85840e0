"""Names the local variable at an address."""

from underglass.analysis.errors.layouts import StackPlace
from underglass.dwarf import constants as dw
from underglass.dwarf.damage import skipping
from underglass.dwarf.expressions import frame_offset
from underglass.dwarf.info import DebugInfo


def describe_local(info: DebugInfo, frame: StackPlace, link_address: int, address: int) -> str | None:
    """`link_address` is the frame's pc, in the module that `info` describes."""
    if not (function := info.function_at(link_address)):
        return None
    bases = {dw.DW_OP_call_frame_cfa: frame.cfa, dw.DW_OP_reg6: frame.bp, dw.DW_OP_reg7: frame.sp}
    with skipping(f"the variables of {function!r}"):
        rule = function.entry.value(dw.DW_AT_frame_base)
        base = bases.get(rule[0]) if isinstance(rule, bytes) and len(rule) == 1 else None
        for variable in function.variables_at(link_address):
            offset = frame_offset(variable.entry)
            if base and offset is not None and 0 <= address - base - offset < (variable.type.size or 0):
                where = f", declared on line {variable.line}" if variable.line else ""
                return (
                    f'{address - base - offset:,} bytes inside local variable "{variable.entry.name}"{where}'
                )
    return None
