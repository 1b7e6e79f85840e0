"""Which registers and flags a program may still read at an instruction.

A register is dead only if every path from there overwrites it before reading it. No calling convention is
trusted: GCC's -fipa-ra keeps values in caller-saved registers across calls, hand-written code keeps flags,
and Go has rules of its own. So whatever has not been overwritten is live at a call, a return, a system
call, an indirect jump and the edge of the code. Callee-saved and vector registers are always live: an
unwinder may want the former after a fault, and most writes to the latter are partial.
"""

from functools import lru_cache

from iced_x86 import Decoder, FlowControl, Mnemonic, OpAccess, Register, RegisterExt, RflagsBits

from underglass.x86.codegen.registers import CALLER_SAVED, EVERYTHING, FLAGS, XMM0, register_set
from underglass.x86.effects import STATUS, info

# While searching, each flag has a bit of its own, from FLAGS up.
_CANDIDATES = register_set(*CALLER_SAVED) | STATUS << FLAGS
_SEARCH_LIMIT = 64  # instructions; the answer nearly always lies in the first few

# A count of zero leaves the flags as they were.
_SHIFTS = {
    getattr(Mnemonic, name)
    for name in ("SHL", "SAL", "SHR", "SAR", "ROL", "ROR", "RCL", "RCR", "SHLD", "SHRD")
}
# These may leave their destination as it was. Older processors run tzcnt and lzcnt as bsf and bsr.
_MAY_NOT_WRITE = {getattr(Mnemonic, name) for name in ("BSF", "BSR", "TZCNT", "LZCNT", "RDSSPD", "RDSSPQ")}
_FOLLOWED = {FlowControl.NEXT, FlowControl.CONDITIONAL_BRANCH, FlowControl.UNCONDITIONAL_BRANCH}


def live_at(code: bytes, start: int, address: int, live: int = 0) -> int:
    """The live set before the instruction at `address`, in a function whose bytes begin at `start`.

    `live` has general registers that count as live anyway, which shortens the search.
    """
    decoder = Decoder(64, code)
    live &= (1 << XMM0) - 1
    asked: dict[int, int] = {}
    paths = [(address, _CANDIDATES)]  # where a path has got to, and what it has not yet overwritten
    for _ in range(_SEARCH_LIMIT):
        if not paths:
            break
        at, open_ = paths.pop()
        open_ &= ~live & ~asked.get(at, 0)
        if not open_:
            continue
        asked[at] = asked.get(at, 0) | open_
        if not 0 <= at - start < len(code):
            live |= open_
            continue
        decoder.position, decoder.ip = at - start, at
        instruction = decoder.decode()
        flow = instruction.flow_control
        if flow not in _FOLLOWED:
            live |= open_
            continue
        read, overwritten = _effects(code[at - start : at - start + instruction.len])
        live |= open_ & read
        open_ &= ~overwritten
        if flow != FlowControl.NEXT:
            paths.append((instruction.near_branch_target, open_))
        if flow != FlowControl.UNCONDITIONAL_BRANCH:
            paths.append((instruction.next_ip, open_))
    for _, open_ in paths:
        live |= open_
    dead = register_set(*CALLER_SAVED) & ~live | (0 if live >> FLAGS else 1 << FLAGS)
    return EVERYTHING & ~dead


@lru_cache(maxsize=1 << 14)
def _effects(code: bytes) -> tuple[int, int]:
    """What an instruction may read, and what it is sure to overwrite whole."""
    instruction = Decoder(64, code).decode()
    read = instruction.rflags_read << FLAGS
    overwritten = 0
    mnemonic = instruction.mnemonic
    if mnemonic not in _SHIFTS and not instruction.is_string_instruction:
        # A flag left "undefined" may keep its value, but no program can rely on AF after a logical operation.
        overwritten = (
            instruction.rflags_modified & ~(instruction.rflags_undefined & ~RflagsBits.AF)
        ) << FLAGS
    for used in info(instruction).used_registers():
        if RegisterExt.is_gpr(used.register):
            bit = 1 << RegisterExt.full_register(used.register) - Register.RAX
            if (
                used.access == OpAccess.WRITE
                and RegisterExt.size(used.register) >= 4
                and mnemonic not in _MAY_NOT_WRITE
            ):
                overwritten |= bit
            else:
                read |= bit
    return read, overwritten
