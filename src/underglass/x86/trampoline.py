"""Writes trampolines: calls to hooks, and instructions that were moved and must act as if they were not.

The code is position-independent and its size is fixed before its address is known. For each instruction
written, a Place says what state of the original program it stands for.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from iced_x86 import Decoder, Encoder, Mnemonic, Register

from underglass.errors import PatchError
from underglass.x86.flow import Flow, Sweep

JUMP_SIZE, SHORT_JUMP_SIZE = 5, 2
TRAP = b"\xcc"
CLEAR_RETURN_ADDRESS = bytes.fromhex("48c74424f8 00000000")  # mov qword [rsp-8],0
REACH = 2**31 - 2**24  # of a 32-bit displacement, with a margin
_INT32 = struct.Struct("<i")
_MOVE_STACK = b"\x48\x8d\xa4\x24"  # lea rsp,[rsp+...], since add would change the program's flags


class Hook(NamedTuple):
    """Code that is called at a point, with `word` pushed. It keeps every register that matters there."""

    code: int
    word: int = 0
    repeatable: bool = False  # running it twice for one visit does no harm
    diverts: bool = False  # it is jumped to, after the point's other hooks, and the code there never runs


class Place(NamedTuple):
    original: int  # the instruction that comes next; 0 if that is found through `slot`
    stack: int = 0  # how far rsp is below the program's
    exact: bool = True  # going on at `original` repeats no hook and skips none
    rax_pushed: bool = False  # the program's rax is on top of the stack
    slot: int = 0
    upcoming: tuple[Hook, int] | None = None  # a hook about to be called, and how far off it returns
    after_hook: bool = False  # this is such a return address
    is_jump: bool = False  # a plain jump, which can simply be followed


_JUMP = Place(0, is_jump=True)


def jump(source: int, destination: int) -> bytes:
    return b"\xe9" + _INT32.pack(destination - source - JUMP_SIZE)


def short_jump(source: int, destination: int) -> bytes:
    return struct.pack("<Bb", 0xEB, destination - source - SHORT_JUMP_SIZE)


def far_jump(destination: int) -> bytes:
    return b"\xff\x25\0\0\0\0" + destination.to_bytes(8, "little")


def jump_with_original(destination: int, original: int, is_slot: bool) -> bytes:
    """Passes the address of a function, or what a slot holds, in r11, which no call uses."""
    load = b"\x49\xbb" + original.to_bytes(8, "little")  # mov r11,original
    return load + b"\x4d\x8b\x1b" * is_slot + far_jump(destination)  # mov r11,[r11]


def displacement(end: int, destination: int) -> bytes:
    """The last four bytes of a long branch that ends at `end`."""
    return _INT32.pack(destination - end)


def is_jump(code: bytes) -> bool:
    return len(code) >= JUMP_SIZE and code[0] == 0xE9


def jump_destination(source: int, code: bytes) -> int:
    return source + JUMP_SIZE + int(_INT32.unpack_from(code, 1)[0])


def can_move(sweep: Sweep, index: int) -> bool:
    if sweep.flows[index] == Flow.KERNEL:
        return sweep.decode(index).mnemonic != Mnemonic.XBEGIN
    if sweep.flows[index] != Flow.INDIRECT_CALL:
        return True
    call = sweep.decode(index)
    below_stack = call.memory_base == Register.RSP and call.memory_displacement >> 63
    return call.is_call_near_indirect and call.op0_register != Register.RSP and not below_stack


class Trampoline:
    def __init__(self, depth: int) -> None:
        """Hooks run with the stack `depth` bytes below the program's."""
        self._depth = depth
        self.code = bytearray()
        self.places: dict[int, Place] = {}  # by offset
        self.exits: list[tuple[int, int]] = []  # where a branch ends, and where the program meant it to go
        self._fixups: list[tuple[int, int, int]] = []  # a displacement, its instruction's end, its target

    def link(self, address: int, routes: Mapping[int, int]) -> bytearray:
        """The code for an address. `routes` says where original addresses that have moved are now."""
        exits = [(end - 4, end, routes.get(target, target)) for end, target in self.exits]
        for offset, end, target in self._fixups + exits:
            if abs(target - address - end) >= 2**31:
                raise PatchError(
                    f"code that would move refers to {target:#x}, over 2 GiB away; pick another point"
                )
            _INT32.pack_into(self.code, offset, target - address - end)
        return self.code

    def _put(self, code: bytes, place: Place) -> None:
        self.places[len(self.code)] = place
        self.code += code

    def _put_relative(self, opcode: bytes, target: int, place: Place) -> None:
        self._put(opcode + bytes(4), place)
        self._fixups.append((len(self.code) - 4, len(self.code), target))

    def hooks(self, hooks: Sequence[Hook], place: Place) -> Place:
        """`place` is the state before the hooks. Gives the state after them."""
        if not hooks:
            return place
        if diversion := next((hook for hook in hooks if hook.diverts), None):
            place = self.hooks([hook for hook in hooks if not hook.diverts], place)
            self._put_relative(b"\xe9", diversion.code, _JUMP)
            self.leave(place.original)  # for a wrapper that calls the original
            return place._replace(exact=False)
        original, exact, slot, depth = place.original, place.exact, place.slot, self._depth
        steps = [(_MOVE_STACK + _INT32.pack(-depth), 0), (b"\x68", depth)]  # push word
        for hook in hooks:
            opcode, stack = steps[-1]
            steps[-1] = opcode + _INT32.pack(hook.word), stack
            back = len(self.code) + sum(len(code) for code, _ in steps) + 5
            for code, stack in steps:
                self._put(code, Place(original, stack, exact, False, slot, (hook, back - len(self.code))))
            self._put_relative(b"\xe8", hook.code, Place(original, depth + 8, exact, False, slot, (hook, 5)))
            exact = exact and hook.repeatable
            # With no stale copies of the return address, a search of the stack finds the live one.
            self._put(CLEAR_RETURN_ADDRESS, Place(original, depth + 8, exact, False, slot, None, True))
            steps = [(b"\x48\xc7\x04\x24", depth + 8)]  # mov qword [rsp],word
        self._put(_MOVE_STACK + _INT32.pack(depth + 8), Place(original, depth + 8, exact, False, slot))
        return place._replace(exact=exact)

    def jump_through(self, slot: int, hooks: Sequence[Hook]) -> None:
        """Stands in for a jump through a GOT slot. The last hook may divert."""
        place = self.hooks([hook for hook in hooks if not hook.diverts], Place(0, exact=False, slot=slot))
        if hooks and hooks[-1].diverts:
            self._put_relative(b"\xe9", hooks[-1].code, _JUMP)
        else:
            self._put_relative(b"\xff\x25", slot, place)

    def leave(self, target: int, place: Place = _JUMP) -> None:
        self._put(b"\xe9\0\0\0\0", place)
        self.exits.append((len(self.code), target))

    def move(
        self, sweep: Sweep, index: int, bias: int, place: Place, taken: Sequence[Hook], stub: int | None
    ) -> None:
        """`taken` run if a conditional branch is taken. `stub` replaces the slot of a call, jump or load."""
        flow, code = sweep.flows[index], sweep.bytes_of(index)
        end = sweep.starts[index + 1] + bias
        if flow == Flow.BRANCH:
            self._branch(code, sweep.targets[index] + bias, place, taken)
        elif flow == Flow.JUMP:
            self.leave(sweep.targets[index] + bias, place._replace(is_jump=True))
        elif flow in (Flow.CALL, Flow.INDIRECT_CALL):
            self._push_return_address(end, place)
            if target := stub or (flow == Flow.CALL and sweep.targets[index] + bias):
                self._put_relative(b"\xe9", target, _JUMP)
            else:
                self._copy(_as_jump(sweep, index), end, place._replace(stack=8))
        elif stub and flow == Flow.NEXT:
            self._put_relative(bytes([code[0], 0x8D, code[2]]), stub, place)  # lea
        elif stub:
            self._put_relative(b"\xe9", stub, _JUMP)
        else:
            self._copy(code, end, place)

    def _copy(self, code: bytes, end: int, place: Place) -> None:
        """Of an instruction that ended at `end`."""
        decoder = Decoder(64, code, ip=end - len(code))
        instruction = decoder.decode()
        if instruction.is_ip_rel_memory_operand:
            offset = len(self.code) + decoder.get_constant_offsets(instruction).displacement_offset
            self._fixups.append((offset, len(self.code) + len(code), instruction.ip_rel_memory_address))
        self._put(code, place)

    def _branch(self, code: bytes, target: int, place: Place, taken: Sequence[Hook]) -> None:
        short = code[:-1] if len(code) < 6 else bytes([code[-5] - 0x10])
        if short[-1] >> 4 == 7 and not taken:
            self._put(bytes([0x0F, short[-1] + 0x10, 0, 0, 0, 0]), place)
            self.exits.append((len(self.code), target))
            return
        # loop and jrcxz have no long form.
        self._put(short + bytes([JUMP_SIZE]), place)
        self._put(b"\xe9\0\0\0\0", _JUMP)
        skip = len(self.code)
        self.hooks(taken, Place(target, exact=False))
        self.leave(target)
        _INT32.pack_into(self.code, skip - 4, len(self.code) - skip)

    def _push_return_address(self, address: int, place: Place) -> None:
        """A real call makes the room, so that the processor's prediction of later returns stays in step."""
        pushed = place._replace(stack=16, rax_pushed=True)
        self._put(b"\xe8\x01\0\0\0\xcc", place)  # call over one byte
        self._put(b"\x50", place._replace(stack=8))  # push rax
        self._put_relative(b"\x48\x8d\x05", address, pushed)  # lea rax,[address]
        self._put(b"\x48\x89\x44\x24\x08", pushed)  # mov [rsp+8],rax
        self._put(b"\x58", pushed)  # pop rax


def _as_jump(sweep: Sweep, index: int) -> bytes:
    """An indirect call as the jump that follows the push of its return address."""
    call = sweep.decode(index)
    code = bytearray(sweep.bytes_of(index))
    if call.memory_base == Register.RSP:
        call.memory_displacement += 8
        call.memory_displ_size = 8
        encoder = Encoder(64)
        encoder.encode(call, 0)
        code = bytearray(encoder.take_buffer())
    code[code.index(0xFF) + 1] ^= 0x30  # FF /2 becomes FF /4
    return bytes(code)
