"""The rule for an instruction of which only its inputs and outputs are known."""

from iced_x86 import OpAccess, RflagsBits

from underglass.x86.dataflow.description import PLACES, Description, Sources
from underglass.x86.dataflow.register_file import AF, CF, OF, PF, SF, X87_CODES, ZF
from underglass.x86.dataflow.terms import REGISTERS, Place, Rule
from underglass.x86.effects import WRITES, info

# C1 is left out: nearly every x87 instruction writes it, and would then wipe out the other three.
_FLAGS = {
    RflagsBits.AF: AF,
    RflagsBits.PF: PF,
    RflagsBits.OF: OF,
    RflagsBits.SF: SF,
    RflagsBits.ZF: ZF,
    RflagsBits.CF: CF,
    RflagsBits.C0 | RflagsBits.C2 | RflagsBits.C3: X87_CODES,
}
_READS = (OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)


def _flags(bits: int) -> list[Place]:
    return [place for bit, place in _FLAGS.items() if bit & bits]


def inputs_and_outputs(d: Description) -> tuple[Sources, Sources]:
    """What may be left as it was is an input too. Flags that get no value from the inputs are in neither."""
    used = [
        (PLACES[u.register], u.access) for u in info(d.instruction).used_registers() if u.register in PLACES
    ]
    read = [place for place, access in used if access in _READS or access == OpAccess.COND_WRITE]
    for register in (d.instruction.memory_base, d.instruction.memory_index):
        if PLACES.get(register) in read:
            read.remove(PLACES[register])
    read += [d.memory(n) for n, access in enumerate(d.accesses) if access.reads]
    written = [place for place, access in used if access in WRITES]
    written += [d.memory(n) for n, access in enumerate(d.accesses) if access.writes]
    return (
        tuple(dict.fromkeys(read + _flags(d.instruction.rflags_read))),
        tuple(dict.fromkeys(written + _flags(d.instruction.rflags_written))),
    )


def spread(d: Description, inputs: Sources, outputs: Sources) -> Sources:
    """Lets every input reach every output. Gives what stands for the inputs afterwards."""
    if inputs and len(outputs) != 1:
        inputs = (d.emit(Rule.ALL, d.temporary(1), inputs),)
    first = d.operands[0] if d.operands else None
    for place in outputs:
        if first and place.space == REGISTERS and place.overlaps(first) and place.size > first.size:
            d.emit(Rule.ALL, first, inputs)
            d.clear(place.part(first.size, place.size - first.size))
        else:
            d.emit(Rule.ALL, place, inputs)
    fixed = d.instruction.rflags_modified & ~d.instruction.rflags_written
    for flag in _flags(fixed):
        if flag != X87_CODES:
            d.clear(flag)
    return inputs


def mix(d: Description) -> None:
    spread(d, *inputs_and_outputs(d))


def produce(d: Description) -> None:
    """The outputs come from the processor. cpuid, for one, is often run with rubbish in ecx."""
    spread(d, (), inputs_and_outputs(d)[1])
