"""A stretch of code, decoded in one sweep: where its instructions are and where each leads."""

from bisect import bisect_left
from enum import IntEnum

from iced_x86 import Code, Decoder, FlowControl, Instruction, Mnemonic, Register


class Flow(IntEnum):
    NEXT = 0
    BRANCH = 1  # conditional
    CALL = 2
    INDIRECT_CALL = 3
    KERNEL = 4  # a system call, an interrupt or a transaction, which all show their own address
    JUMP = 5
    INDIRECT_JUMP = 6
    RETURN = 7
    HALT = 8

    @property
    def falls_through(self) -> bool:
        return self < Flow.JUMP


CALLS = (Flow.CALL, Flow.INDIRECT_CALL)
_FLOWS = {
    FlowControl.NEXT: Flow.NEXT,
    FlowControl.CONDITIONAL_BRANCH: Flow.BRANCH,
    FlowControl.CALL: Flow.CALL,
    FlowControl.INDIRECT_CALL: Flow.INDIRECT_CALL,
    FlowControl.INTERRUPT: Flow.KERNEL,
    FlowControl.XBEGIN_XABORT_XEND: Flow.KERNEL,
    FlowControl.UNCONDITIONAL_BRANCH: Flow.JUMP,
    FlowControl.INDIRECT_BRANCH: Flow.INDIRECT_JUMP,
    FlowControl.RETURN: Flow.RETURN,
    FlowControl.EXCEPTION: Flow.HALT,
}
_PADDING = (Mnemonic.NOP, Mnemonic.INT3)
_PADDING_STARTS = b"\x90\xcc\x0f\x66\x2e"
_HLT = 0xF4
_LONGEST_SHORT_BRANCH = 4  # with prefixes


class Sweep:
    """Instructions are known by index. Decoding ends before the first bytes that are no instruction."""

    def __init__(self, code: bytes, start: int) -> None:
        self.code = code
        self.start = start
        instructions = list(Decoder(64, code, ip=start))
        self.starts = [instruction.ip for instruction in instructions] + [start + len(code)]
        self.flows = [_FLOWS[instruction.flow_control] for instruction in instructions]
        self.targets: dict[int, int] = {}  # of direct branches, jumps and calls
        for index in [index for index, flow in enumerate(self.flows) if flow]:
            instruction = instructions[index]
            if instruction.is_invalid:
                del self.starts[index + 1 :], self.flows[index:]
                break
            if self.flows[index] in (Flow.BRANCH, Flow.JUMP) or instruction.is_call_near:
                self.targets[index] = instruction.near_branch_target
            elif self.flows[index] == Flow.CALL:
                self.flows[index] = Flow.KERNEL
        self.end = self.starts[-1]
        offset = -1
        while (offset := code.find(_HLT, offset + 1)) >= 0:  # it faults in user mode
            if (halt := self.index(start + offset)) is not None:
                self.flows[halt] = Flow.HALT

    def __len__(self) -> int:
        return len(self.flows)

    def index(self, address: int) -> int | None:
        """Of the instruction that starts at an address."""
        found = bisect_left(self.starts, address)
        return found if found < len(self.flows) and self.starts[found] == address else None

    def bytes_of(self, index: int) -> bytes:
        return self.code[self.starts[index] - self.start : self.starts[index + 1] - self.start]

    def decode(self, index: int) -> Instruction:
        return Decoder(64, self.bytes_of(index), ip=self.starts[index]).decode()

    def is_short(self, index: int) -> bool:
        """Whether a direct branch has only 8 bits for its displacement."""
        return self.starts[index + 1] - self.starts[index] <= _LONGEST_SHORT_BRANCH

    def is_padding(self, index: int) -> bool:
        first = self.code[self.starts[index] - self.start]
        return first in _PADDING_STARTS and self.decode(index).mnemonic in _PADDING

    def memory_target(self, index: int) -> int | None:
        """The address that an instruction gives relative to rip."""
        instruction = self.decode(index)
        return instruction.ip_rel_memory_address if instruction.is_ip_rel_memory_operand else None

    def addresses_formed(self) -> list[int]:
        """What each lea relative to rip computes."""
        return [
            instruction.ip_rel_memory_address
            for instruction in Decoder(64, self.code, ip=self.start)
            if instruction.code == Code.LEA_R64_M and instruction.memory_base == Register.RIP
        ]


def padding_size(code: bytes) -> int:
    """How many of the first bytes are the nop and int3 that align a function."""
    size = 0
    for instruction in Decoder(64, code):
        if instruction.mnemonic not in _PADDING:
            break
        size += instruction.len
    return size
