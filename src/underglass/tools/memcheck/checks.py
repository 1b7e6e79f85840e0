"""Decides which probes a block gets.

The fast variant supposes that the registers which the block reads are defined, and that so is all that it
loads. Then every result is defined, and nothing need be followed. Where that fails it switches to the careful
variant, in which a helper follows each bit through each instruction that meets an undefined one.
"""

from operator import attrgetter
from struct import Struct

from underglass import Access, GuestBlock, GuestInstruction, Probe, Tool
from underglass.analysis.definedness.facts import FRAME_POINTER, RED_ZONE_SIZE, STACK_POINTER, Facts, facts_of
from underglass.tools.memcheck import probes
from underglass.tools.memcheck.layouts import FAST, GUARDING
from underglass.tools.memcheck.mpi import RemoteWrites
from underglass.tools.memcheck.probes import Runs
from underglass.tools.memcheck.strings import StringFunctions

_OWN_FRAME = (STACK_POINTER, FRAME_POINTER)
_LARGEST_GROUP = 64  # bytes that one probe checks
_WIDEST_GROUP = 256  # bytes from the first of its accesses to any other

_registers_of = attrgetter("base", "index", "scale", "segment", "narrow")  # an address, less its constant
_pack_run = Struct("<iI").pack
_pack_masks = Struct("<QQ").pack


class _Group:
    """Accesses through the same registers, which one probe checks at the first of them."""

    __slots__ = ("access", "is_store", "runs", "size")

    def __init__(self, access: Access, is_store: bool) -> None:
        self.access, self.is_store = access, is_store
        self.runs = [(0, access.size)]
        self.size = access.size

    def take(self, access: Access) -> bool:
        offset = access.displacement - self.access.displacement
        if self.size + access.size > _LARGEST_GROUP or abs(offset) > _WIDEST_GROUP:
            return False
        self.runs.append((offset, access.size))
        self.size += access.size
        return True

    def attach(self, instruction: GuestInstruction) -> None:
        access, runs = self.access, _joined(self.runs)
        if not self.is_store:
            instruction.before(probes.load(runs), access)
        elif access.base == STACK_POINTER and access.index is None and access.displacement >= -RED_ZONE_SIZE:
            instruction.before(probes.store_to_stack(runs), access)
        else:
            instruction.before(probes.store(runs), access, data=b"".join([_pack_run(*run) for run in runs]))


def _joined(runs: list[tuple[int, int]]) -> Runs:
    if len(runs) == 1:
        return (runs[0],)
    joined: list[tuple[int, int]] = []
    for start, size in sorted(runs):
        if joined and start <= (end := sum(joined[-1])):
            joined[-1] = joined[-1][0], max(end, start + size) - joined[-1][0]
        else:
            joined.append((start, size))
    return tuple(joined)


class _Address:
    """What the block has done so far through one sum of registers."""

    __slots__ = ("loads", "read", "registers", "stores", "written")

    def __init__(self, access: Access) -> None:
        base, index = access.base, access.index
        self.registers = (0 if base is None else 1 << base) | (0 if index is None else 1 << index)
        self.loads: _Group | None = None
        self.stores: _Group | None = None
        self.read: list[Access] = []
        self.written: list[Access] = []

    def group_for(self, access: Access, is_store: bool) -> _Group | None:
        """A new one, unless the access is known to meet zeros, or an earlier probe can check it."""
        start, end = access.displacement, access.displacement + access.size
        can_move = True
        for earlier in self.read + self.written:
            if earlier.displacement <= start and end <= earlier.displacement + earlier.size:
                return None
            can_move &= end <= earlier.displacement or earlier.displacement + earlier.size <= start
        (self.written if is_store else self.read).append(access)
        group = self.stores if is_store else self.loads
        if group and can_move and group.take(access):
            return None
        group = _Group(access, is_store)
        self.stores, self.loads = (group, self.loads) if is_store else (self.stores, group)
        return group


class Checker:
    def __init__(self, tool: Tool, tracks_origins: bool) -> None:
        self._tracks_origins = tracks_origins
        self._strings = StringFunctions(tool)
        self._remote_writes = RemoteWrites(tool)

    def check(self, block: GuestBlock) -> None:
        self._strings.instrument(block)
        self._remote_writes.instrument(block)
        if block.variant == FAST:
            _check_quickly(block)
        else:
            _check_carefully(block, self._strings.may_read_ahead(block))
        if self._tracks_origins:
            _blame_frames(block)


def _blame_frames(block: GuestBlock) -> None:
    for instruction in block.instructions:
        move = facts_of(instruction.form).stack_move or 0
        if instruction.kind.endswith("call"):
            instruction.before("blame_callee")
        elif move < 0 and not instruction.accesses:
            instruction.before("blame_frame", data=_pack_run(move, -move))


def _check_quickly(block: GuestBlock) -> None:
    instructions = block.instructions
    facts = [facts_of(each.form) for each in instructions]
    read = written = 0
    for each in facts:
        read |= each.read & ~written
        written |= each.written
    # The stack pointer is defined, or has been reported.
    if registers := (read | written) & ~(1 << STACK_POINTER):
        block.before(probes.enter_block(registers), data=_pack_masks(read, written & ~read))

    planned: list[tuple[GuestInstruction, _Group | tuple[Probe | str, bytes]]] = []
    addresses: dict[tuple[object, ...], _Address] = {}
    done = 0  # the instructions before this one have had their moves of the stack seen to
    for index, (instruction, fact) in enumerate(zip(instructions, facts, strict=True)):
        accesses = instruction.accesses
        pops_to_memory = len(accesses) > 1 and (fact.stack_move or 0) > 0
        if pops_to_memory or not fact.is_regular:
            planned.append((instruction, (probes.be_careful(), b"")))
            break
        if instruction.kind == "repeated" and _repeat(instruction):
            break
        if fact.uses_red_zone or (fact.sets_frame_pointer and not _is_prologue(instructions, facts, index)):
            planned.append((instruction, (probes.use_red_zone(), b"")))
        for access in sorted(accesses, key=_is_store) if len(accesses) > 1 else accesses:
            if fact.stack_move and (access.writes if fact.stack_move < 0 else access.reads):
                continue
            is_store = _is_store(access)
            if access.relative or access.lanes:
                group: _Group | None = _Group(access, is_store)
            else:
                key = _registers_of(access)
                address = addresses[key] = addresses.get(key) or _Address(access)
                group = address.group_for(access, is_store)
            if group:
                planned.append((instruction, group))
                if not is_store:
                    _end_stores(addresses, access)
        if fact.stack_move is None:
            planned.append((instruction, (probes.keep_stack_pointer(), b"")))
            _after_computed_move(instructions, index)
        elif fact.stack_move and index >= done:
            done, probe, data = _stack_run(instructions, facts, index)
            planned.append((instruction, (probe, data)))
        if fact.stack_move != 0:
            addresses.clear()
        elif addresses and fact.written & 0xFFFF:
            addresses = {key: each for key, each in addresses.items() if not each.registers & fact.written}
    for instruction, plan in planned:
        if isinstance(plan, _Group):
            plan.attach(instruction)
        else:
            instruction.before(plan[0], data=plan[1])


def _end_stores(addresses: dict[tuple[object, ...], _Address], load: Access) -> None:
    """A later store through other registers may reach what is loaded, so it must not be marked before."""
    own = None if load.relative or load.lanes else _registers_of(load)
    for key, each in addresses.items():
        if key != own:
            each.stores = None


def _is_store(access: Access) -> bool:
    """A masked store may leave some bytes undefined, so like a load it goes on only if all are defined."""
    return not access.reads and (not access.lanes or access.lanes.kind == "repeated")


def _is_prologue(instructions: list[GuestInstruction], facts: list[Facts], index: int) -> bool:
    """Whether room is made, or a call, before anything can be stored through the new frame pointer."""
    for instruction, fact in zip(instructions[index + 1 :], facts[index + 1 :], strict=True):
        if instruction.kind.endswith("call") or (fact.stack_move and not instruction.accesses):
            return True
        if instruction.accesses and not fact.stack_move:
            break
    return False


def _stack_run(
    instructions: list[GuestInstruction], facts: list[Facts], first: int
) -> tuple[int, Probe, bytes]:
    """For moves of the stack one way, with no other access between: where they end, one probe, its data."""
    grows = (facts[first].stack_move or 0) < 0
    size, reserved, popped, end = 0, 0, [], first
    for instruction, fact in zip(instructions[first:], facts[first:], strict=True):
        move, accesses = fact.stack_move, instruction.accesses
        if end > first and (
            move is None or len(accesses) > bool(move) or fact.uses_red_zone or not fact.is_regular
        ):
            break
        if move and (move < 0) != grows:
            break
        end += 1
        if move and grows and not accesses:
            reserved = -move
            break
        if move and not grows and accesses:
            popped.append((size, accesses[0].size))
        size += abs(move or 0)
    if grows:
        return end, probes.grow(size, reserved), _pack_run(-size - reserved, reserved)
    probe = probes.leave_function if instructions[end - 1].kind == "return" else probes.shrink
    return end, probe(_joined(popped), size), _pack_run(0, size)


def _after_computed_move(instructions: list[GuestInstruction], index: int) -> None:
    """What switches stacks loads the new pointer from outside its frame, or has just copied the old one."""
    instruction, earlier = instructions[index], (facts_of(each.form) for each in instructions[:index])
    if instruction.kind != "plain":
        return
    if facts_of(instruction.form).keeps_stack:
        instruction.after("move_in_stack")
    elif any(it.base not in _OWN_FRAME for it in instruction.accesses) or any(
        each.copies_stack_pointer for each in earlier
    ):
        instruction.after("switch_stacks")
    else:
        instruction.after("restore_stack_pointer", data=bytes((instructions[-1].kind == "indirect jump",)))


def _repeat(instruction: GuestInstruction) -> bool:
    """A copy or a fill is checked at once, whatever the variant."""
    accesses = instruction.accesses
    if not any(access.writes for access in accesses) or accesses[0].narrow:
        return False
    instruction.run_whole()
    instruction.before("repeat_copy" if len(accesses) > 1 else "repeat_fill", data=bytes((accesses[0].size,)))
    return True


def _check_carefully(block: GuestBlock, is_lenient: bool) -> None:
    """`is_lenient` is for libc's own vector code, which reads past the ends of strings and ignores that."""
    from underglass.analysis.definedness.compiler import program
    from underglass.analysis.definedness.guards import guards

    instructions = block.instructions
    for index, instruction in enumerate(instructions):
        fact, accesses = facts_of(instruction.form), instruction.accesses
        if instruction.kind == "repeated" and _repeat(instruction):
            break
        if block.variant == GUARDING and instruction.kind == "branch":
            instruction.before("join_ways")
        if fact.uses_red_zone or fact.sets_frame_pointer:
            instruction.before(probes.use_red_zone())
        helper = "lenient_step" if is_lenient and fact.has_vectors else "step"
        registers = fact.read | fact.written
        data = program(instruction.code if any(it.relative for it in accesses) else instruction.form)
        link_address = instruction.address - block.address + block.link_address
        if instruction.kind == "branch" and block.module and (ways := guards(block.module, link_address)):
            instruction.before(probes.step(registers, 0, "guarded_branch"), "taken", data=ways + data)
        elif len(accesses) > 1 or not fact.is_regular:
            instruction.before(helper, data=data)
        elif accesses:
            instruction.before(probes.step(registers, accesses[0].size, helper), accesses[0], data=data)
        elif registers:
            instruction.before(probes.step(registers, 0, helper), data=data)
        move = fact.stack_move
        if move is None:
            instruction.before(probes.keep_stack_pointer())
            _after_computed_move(instructions, index)
        elif move > 0:
            helper = "leave_function" if instruction.kind == "return" else "shrink"
            instruction.before(helper, data=_pack_run(0, move))
        elif move < 0 and not accesses:
            instruction.before(probes.grow(0, -move), data=_pack_run(move, -move))
