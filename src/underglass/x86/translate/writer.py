"""Writes the translations of some blocks, in the order of their addresses.

Most instructions are copied. A call pushes the program's own return address, and a return, like any jump to
a computed address, goes through the jump table to an entry. Nothing here changes the flags.
"""

import struct
from collections.abc import Callable

from iced_x86 import Decoder, Encoder, Register

from underglass.x86.accesses import accesses
from underglass.x86.codegen.registers import R11, RBP, RBX, RCX, RDI, RSI, RSP
from underglass.x86.translate import discovery as kinds
from underglass.x86.translate import layouts, sequences
from underglass.x86.translate.checksum import check
from underglass.x86.translate.discovery import Found, Special
from underglass.x86.translate.layouts import PLACE_LINEAR, PLACE_STOP, VARIANT_SHIFT
from underglass.x86.translate.sequences import LOOK_UP, LOOK_UP_REGISTERS, SCRATCH
from underglass.x86.translate.shapes import shape_of
from underglass.x86.translate.translations import Source, Translations

ALWAYS = 16  # beside the condition codes of Jcc
_NEAR_JUMPS = [bytes((0x0F, 0x80 | condition, 0, 0, 0, 0)) for condition in range(16)] + [b"\xe9\0\0\0\0"]
_SHORT_JUMPS = [*range(0x70, 0x80), 0xEB]
_ADDRESS_MASK = (1 << VARIANT_SHIFT) - 1
_WORD_MASK = (1 << 64) - 1
_CACHE_LINE = 64
_CHECK_REGISTERS = 1 << RCX | 1 << R11  # those that a checksum borrows
_KEPT_PREFIXES = b"\x64\x67"  # fs, and 32-bit addresses
_FS_BASE = bytes.fromhex("f3490faec3") + sequences.store_field("fs_base", R11)  # rdfsbase r11

pack_int32 = struct.Struct("<i").pack_into
_pack_word = struct.Struct("<Q").pack
_pack_site = struct.Struct("<QIHH").pack


def operand_load(original: bytes, register: int) -> bytes:
    """A `mov register, ...` from the operand of an indirect call or jump."""
    at = original.index(0xFF)
    rex = original[at - 1] & 3 if at and original[at - 1] >> 4 == 4 else 0
    prefixes = bytes(byte for byte in original[:at] if byte in _KEPT_PREFIXES)
    modrm = original[at + 1] & 0xC7 | (register & 7) << 3
    return prefixes + bytes((0x48 | rex | (register & 8) >> 1, 0x8B, modrm)) + original[at + 2 :]


class Writer:
    """`symbols` has the offsets of the runtime's helpers."""

    stolen = 0  # the registers whose values are always in their homes

    def __init__(self, translations: Translations, source: Source, symbols: dict[str, int]) -> None:
        self.translations = translations
        self.source = source
        self.code = translations.code
        self.symbols = symbols
        self.heads = {} if source.kind == "changing" else translations.heads
        self._first = len(self.code)
        self._found = Found({}, {}, set())
        self._coming: set[int] = set()  # the blocks that this writer will have written, for jumps to use
        self._forward: list[tuple[int, int]] = []  # the end of a jump, and its key
        self._exits: list[tuple[int, int]] = []  # the same, where the target has no translation yet
        self._stale: list[tuple[int, int]] = []  # the same, for the block that it leaves
        self._literals: list[tuple[int, int]] = []  # the end of a push, and its value
        self._entered: set[int] = set()  # return addresses, which need entries
        self._falling: int | None = None  # where the last block goes on, if no jump there is written yet
        self._joinable: int | None = None  # the block being written, if the last one runs on into it
        self._targets: set[int] | None = None  # of all jumps in what was found, once `join` has needed them
        self._borrow_for_look_up = sequences.save(LOOK_UP_REGISTERS & ~self.stolen)
        self._entry_end = sequences.ENTRY_CHECK + sequences.restore(LOOK_UP_REGISTERS & ~self.stolen)
        self._leave = sequences.save(SCRATCH & ~self.stolen) + sequences.ENTER_WITH_STATUS

    def translate(self, address: int, variant: int, budget: int) -> None:
        """Give a block an entry. If it is new, it and about `budget` instructions after it are written."""
        key = address | variant << VARIANT_SHIFT
        self.code += b"\xcc" * (-len(self.code) % 16)
        if key not in self.heads:
            self._found = found = kinds.discover(self.source, address, self.heads, 0 if variant else budget)
            if self.source.kind == "changing":
                self._end_blocks_at_stores()
            if variant:
                self._entered.add(key)
                self._block(address, variant)
            else:
                self._coming = found.heads
                self._entered.add(address)
                for head in sorted(found.heads):
                    self._block(head, 0)
            self._fall_to(None)
        else:
            self._entered.add(key)
        for key in sorted(self._entered):
            self._entry(key)
            self.jump(ALWAYS, key)
        self.finish()

    def _end_blocks_at_stores(self) -> None:
        """A store may change the very next instruction."""
        ends, _, heads = self._found
        for address, end in ends.items():
            if end in ends and any(it.writes and it.base != RSP for it in accesses(self.original(address))):
                heads.add(end)

    def original(self, address: int) -> bytes:
        return self.source.data[address - self.source.start : self._found.ends[address] - self.source.start]

    # Blocks

    def _block(self, head: int, variant: int) -> None:
        ends, specials, heads = self._found
        addresses, at = [], head
        while True:
            addresses.append(at)
            special, at = specials.get(at), ends[at]
            if (special and special[0] >= kinds.BRANCH) or at in heads or at not in ends:
                break
        key = head | variant << VARIANT_SHIFT
        is_fallen_into = self._fall_to(key)
        self._joinable = key if is_fallen_into else None
        if not is_fallen_into and key in self._entered:
            self._entered.remove(key)
            self._entry(key)
        code, translations = self.code, self.translations
        self.heads[key] = host = len(code)
        for end in translations.waiting.pop(key, ())[1:]:
            self._joinable = None
            pack_int32(code, end - 4, host - end)
            translations.links.extend((end, host))
        self.place(head, PLACE_STOP | PLACE_LINEAR)
        if self.source.kind == "changing":
            self._check(key, at)
        self._falling = at
        self.body(addresses, at, specials, variant)

    def body(self, addresses: list[int], end: int, specials: dict[int, Special], variant: int) -> None:
        data, start = self.source[:2]
        copied = addresses[0]
        for address in addresses:
            if address in specials:
                self.code += data[copied - start : address - start]
                copied = self._found.ends[address]
                self.special(address, data[address - start : copied - start], specials[address])
        self.code += data[copied - start : end - start]

    def join(self) -> bool:
        """Lets nothing but the last block lead into this one, unless something else is known to."""
        key, specials = self._joinable, self._found.specials
        if key is None or key in self._entered or self.source.kind == "changing":
            return False
        if self._targets is None:
            self._targets = {at if it[0] == kinds.REPEATED else it[1] for at, it in specials.items()}
        if key in self._targets or any(key == it for _, it in self._forward):  # Blocks may overlap.
            return False
        self.heads.pop(key, None)
        self._coming.discard(key)
        return True

    def _fall_to(self, key: int | None) -> bool:
        """Whether the last block runs on into the block `key`, which comes next."""
        falling, self._falling = self._falling, None
        if falling is not None and falling != key:
            self.jump(ALWAYS, falling)
        return falling is not None and falling == key

    def _check(self, key: int, end: int) -> None:
        data, start, head = *self.source[:2], key & _ADDRESS_MASK
        borrowed = _CHECK_REGISTERS & ~self.stolen
        self.code += sequences.save(borrowed)
        self.place(head, borrowed | layouts.PLACE_PROBE)
        self.code += check(head, data[head - start : end - start])
        self.code += b"\xe3\x05" + _NEAR_JUMPS[ALWAYS]  # jrcxz over the jump
        self._stale.append((len(self.code), key))
        self.code += sequences.restore(borrowed)
        self.place(head, PLACE_LINEAR)

    def _entry(self, key: int) -> None:
        self.translations.entries.extend((key, len(self.code)))
        self.code += b"\x49\xbb" + _pack_word(-(key & _ADDRESS_MASK) & _WORD_MASK)  # mov r11, -address
        self.relocate(layouts.RELOCATE_NEGATED, len(self.code))
        self.code += self._entry_end

    def finish(self) -> None:
        """Write what is out of line."""
        code, waiting = self.code, self.translations.waiting
        for end, key in self._forward:
            pack_int32(code, end - 4, self.heads[key] - end)
        for end, key in self._exits:
            if key not in waiting:
                waiting[key] = [len(code)]
                self._stub(key)
            waiting[key].append(end)
            pack_int32(code, end - 4, waiting[key][0] - end)
        for end, key in self._stale:
            pack_int32(code, end - 4, len(code) - end)
            code += sequences.restore(_CHECK_REGISTERS & ~self.stolen)
            reach = len(code) + len(self._leave) - self._first
            self.leave("ug_helper_stale", key & _ADDRESS_MASK, _pack_word(reach | key & ~_ADDRESS_MASK))
        code += bytes(-len(code) % 8 if self._literals else 0)
        for end, address in self._literals:
            pack_int32(code, end - 4, len(code) - end)
            code += _pack_word(address)
            self.relocate(layouts.RELOCATE_ADDRESS, len(code))
        if self.source.kind == "changing":
            waiting.clear()

    def _stub(self, key: int) -> None:
        address, variant = key & _ADDRESS_MASK, key >> VARIANT_SHIFT
        can_be_linked = self.source.start <= key < self.source.end and self.source.kind != "changing"
        if can_be_linked or 0 < variant < 0x80:
            self.leave("ug_helper_go", address, bytes((variant,)))
        else:
            self.code += self._borrow_for_look_up
            self.load_address(RCX, key)
            self.code += LOOK_UP

    # Pieces

    def place(self, address: int, state: int = 0) -> None:
        self.translations.places.extend((len(self.code) | (state | self.stolen) << 32, address))

    def relocate(self, kind: int, end: int) -> None:
        if self.source.kind == "near" or kind == layouts.RELOCATE_COUNTER:
            self.translations.relocations.append(end << 2 | kind)

    def load_address(self, register: int, address: int) -> None:
        self.code += bytes((0x48 | register >> 3, 0xB8 | register & 7)) + _pack_word(address & _WORD_MASK)
        self.relocate(layouts.RELOCATE_ADDRESS, len(self.code))

    def jump(self, condition: int, key: int) -> None:
        code = self.code
        host = self.heads.get(key)
        if host is not None and host - len(code) >= -126:
            code += bytes((_SHORT_JUMPS[condition], host - len(code) - 2 & 0xFF))
            return
        jump = _NEAR_JUMPS[condition]
        if host is not None or key in self._coming:
            code += jump
            self._forward.append((len(code), key))
            return
        # It will be changed while other threads run it, which takes one store within one line.
        over = (len(code) + len(jump)) % _CACHE_LINE
        code += sequences.NOPS[4 - over] + jump if 0 < over < 4 else jump
        self._exits.append((len(code), key))

    def site(self, helper: str, address: int, data: bytes = b"", counters: int | None = None) -> None:
        start = len(self.code)
        number = self.symbols[helper] // layouts.HELPER_ALIGNMENT
        self.code += _pack_site(address, counters or 0, number, len(data)) + data
        self.relocate(layouts.RELOCATE_ADDRESS, start + 8)
        if counters is not None:
            self.relocate(layouts.RELOCATE_COUNTER, start + 12)

    def leave(self, helper: str, address: int, data: bytes = b"") -> None:
        """Go to a helper that does not come back."""
        self.code += self._leave
        self.site(helper, address, data)
        self._falling = None

    def relative(self, address: int, original: bytes, target: int, at: int, state: int = 0) -> None:
        """An instruction whose displacement from rip starts `at` bytes in."""
        code, kind = self.code, self.source.kind
        if kind == "near":
            field_end = len(code) + at + 4
            code += original
            pack_int32(code, field_end - 4, (target - len(code) + (1 << 31) & 0xFFFF_FFFF) - (1 << 31))
            self.translations.relocations.append(field_end << 2 | layouts.RELOCATE_DISTANCE)
            return
        if kind == "low" and target < 1 << 31:
            absolute = bytes((original[at - 1] ^ 1, 0x25))  # ModRM, and a SIB with no base
            code += original[: at - 1] + absolute + target.to_bytes(4, "little") + original[at + 4 :]
        else:
            shape = shape_of(original)
            base = next(it for it in (RSI, RDI, RBX, RBP) if not (shape.needs | shape.writes) >> it & 1)
            code += sequences.save(1 << base)
            self.place(address, state | 1 << base)
            self.load_address(base, target)
            instruction, encoder = Decoder(64, original).decode(), Encoder(64)
            instruction.memory_base = Register.RAX + base  # type: ignore[assignment]
            instruction.memory_displacement = instruction.memory_displ_size = 0
            encoder.encode(instruction, 0)
            code += encoder.take_buffer() + sequences.restore(1 << base)
        if state:
            self.place(address, state)
        else:
            self.place(self._found.ends[address], PLACE_LINEAR)

    def _push_return_address(self, address: int) -> None:
        if self.source.kind == "low":
            self.code += b"\x68" + address.to_bytes(4, "little")
        else:
            self.code += b"\xff\x35\0\0\0\0"  # push [rip + ...]
            self._literals.append((len(self.code), address))
        if address in self._coming:
            self._entered.add(address)

    # Instructions

    def special(self, address: int, original: bytes, special: Special) -> None:
        _RULES[special[0]](self, address, original, special)
        if special[0] > kinds.JUMP:
            self._falling = None

    def _copy(self, address: int, original: bytes, special: Special) -> None:
        if special[2]:
            self.relative(address, original, special[1], special[2])
        else:
            self.code += original

    def _sets_fs(self, address: int, original: bytes, special: Special) -> None:
        borrowed = 1 << R11 & ~self.stolen
        self.code += original + sequences.save(borrowed) + _FS_BASE + sequences.restore(borrowed)
        self.place(address + len(original), PLACE_LINEAR)

    def _branch(self, address: int, original: bytes, special: Special) -> None:
        self.jump(kinds.branch_opcode(original) & 15, special[1])

    def _counted(self, address: int, original: bytes, special: Special) -> None:
        self.jump_if_short_form(original[:-1], special[1])

    def jump_if_short_form(self, opcode: bytes, target: int) -> None:
        self.code += opcode + b"\x02\xeb\0"  # to the jump below; else over it
        end = len(self.code)
        self.jump(ALWAYS, target)
        self.code[end - 1] = len(self.code) - end

    def _jump(self, address: int, original: bytes, special: Special) -> None:
        self._falling = special[1]

    def _abort(self, address: int, original: bytes, special: Special) -> None:
        """A transaction may always fail, and this one does at once, with no reason given in eax."""
        self.code += b"\xb8\0\0\0\0"
        self.jump(ALWAYS, special[1])

    def _call(self, address: int, original: bytes, special: Special) -> None:
        self._push_return_address(address + len(original))
        self.jump(ALWAYS, special[1])
        self._falling = None

    def _through(self, address: int, original: bytes, special: Special) -> None:
        kind, target, is_relative = special
        self.code += self._borrow_for_look_up
        self.place(address, LOOK_UP_REGISTERS)
        load = operand_load(original, RCX)
        if is_relative:
            self.relative(address, load, target, len(load) - 4, LOOK_UP_REGISTERS)
        else:
            self.code += load
        if kind == kinds.CALL_THROUGH:
            self._push_return_address(address + len(original))
        self.code += LOOK_UP
        self._falling = None

    def _return(self, address: int, original: bytes, special: Special) -> None:
        self.code += self._borrow_for_look_up
        self.place(address)
        self.code += b"\x59"  # pop rcx
        if len(original) >= 3 and original[-3] == 0xC2:
            self.code += b"\x48\x8d\xa4\x24" + original[-2:] + b"\0\0"  # lea rsp, [rsp + count]
        self.code += LOOK_UP

    def _to_runtime(self, address: int, original: bytes, special: Special) -> None:
        self.leave(_HELPERS[special[0]], address, bytes((len(original),)))
        if address + len(original) in self._coming:
            self._entered.add(address + len(original))

    def _trap(self, address: int, original: bytes, special: Special) -> None:
        """The kernel reports a trap at the next instruction."""
        self.code += original
        self.place(address + len(original))
        self.code += b"\x90"

    def _invalid(self, address: int, original: bytes, special: Special) -> None:
        self.code += b"\x0f\x0b"  # ud2


_HELPERS = {
    kinds.SYSTEM_CALL: "ug_helper_system_call",
    kinds.REQUEST: "ug_helper_request",
    kinds.UNSUPPORTED: "ug_helper_unsupported",
}
_RULES: dict[int, Callable[[Writer, int, bytes, Special], None]] = {
    **dict.fromkeys([kinds.RELATIVE, kinds.REPEATED, kinds.PUSHES_FLAGS, kinds.FAULT], Writer._copy),
    **dict.fromkeys(_HELPERS, Writer._to_runtime),
    kinds.SETS_FS: Writer._sets_fs,
    kinds.BRANCH: Writer._branch,
    kinds.COUNTED: Writer._counted,
    kinds.JUMP: Writer._jump,
    kinds.ABORT: Writer._abort,
    kinds.CALL: Writer._call,
    kinds.CALL_THROUGH: Writer._through,
    kinds.JUMP_THROUGH: Writer._through,
    kinds.RETURN: Writer._return,
    kinds.TRAP: Writer._trap,
    kinds.INVALID: Writer._invalid,
}
