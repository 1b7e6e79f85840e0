"""Every form of instruction that this processor runs, with a few undefined bits set in every possible way."""

import re
from collections import Counter
from random import Random

import pytest
from definedness_rig import POINTERS, Verdict, span
from iced_x86 import (
    CpuidFeature,
    Decoder,
    FlowControl,
    InstructionInfoFactory,
    MemorySizeExt,
    OpKind,
    Register,
    RflagsBits,
)
from x86_forms import samples

from underglass.analysis.definedness.compiler import program, valued_sources
from underglass.x86.accesses import mnemonic_names
from underglass.x86.dataflow import REGISTERS, Rule, flows
from underglass.x86.dataflow.description import PLACES
from underglass.x86.dataflow.register_file import FLAGS_OFFSET, TEMPORARY_OFFSET, X87_CODES_OFFSET

COMPUTING = re.compile(
    r"INTEL\d+|X64|FPU.*|CMOV|MMX|S?SSE.*|AVX.*|FMA|F16C|BMI.|ADX|POPCNT|LZCNT|MOVBE|CX8"
    r"|CMPXCHG16B|AES|VAES|SHA|GFNI|V?PCLMULQDQ"
)
FEATURES = {number for name, number in vars(CpuidFeature).items() if COMPUTING.fullmatch(name)}
# These move control state, which has no shadow, or ask about the system.
UNTRACKED = re.compile(
    r"popfq?|v?ldmxcsr|fldcw|fldenv|frstor|fnsave|fnstenv|l[fgs]s|lar|lsl|ver[rw]|s[gil]dt|str|smsw|fdecstp|fincstp"
)
FLAGS = ("af", "pf", "of", "sf", "zf", "cf")

# No bit is marked undefined unless it can change. A count, an index or a mask is taken to be defined.
EXACT = re.compile(
    r"""mov(zx|sx|sxd|be|nti)? | xchg | bswap | c(bw|wde|dqe|wd|dq|qo) | push | pop | lahf | sahf
    | not | andn? | or | xor | test | set.* | bt[src]? | (sh[lr]|sa[lr])x? | rorx | ro[lr] | sh[lr]d
    | bzhi | bextr | pdep | pext | bls(r|i|msk) | add | adc | sub | sbb | cmp | inc | dec | neg | xadd
    | v?(mov.* | lddqu | p?(and|andn|or|xor)(d|q|ps|pd)? | p(add|sub)[bwdq] | pcmp(eq|gt)?u?[bwdq]
        | ptest | test(ps|pd) | pmov(mskb|[sz]x..|[wdq][bwd]|.2m|m2.) | p?unpck.* | p?align[rdq]
        | p?shuf([bdw]|[hl]w|p[sd]|[fi].*) | p?blend.* | p?broadcast.* | perm.* | pins.* | pextr.
        | insert(ps|[fi].*) | extract.* | p?compress.* | p?expand.* | ps(ll|rl|ra)v?(w|d|q|dq)
        | pro[lr]v?. | psh[lr]dv?. | pternlog. | ptestn?m. | p?maskmov.* | p?gather.* | p?scatter.*)
    | k.*""",
    re.VERBOSE,
)
# A flag that several bits of a result decide is exact only as far as those bits are independent.
LOOSE_FLAGS = dict.fromkeys(("add", "adc", "sbb", "xadd"), ("pf", "af", "zf"))
CONTROLS = {
    **dict.fromkeys((Rule.PERMUTE, Rule.SELECT, Rule.BLEND, Rule.COMPRESS, Rule.EXPAND), slice(1)),
    **dict.fromkeys((Rule.SHIFT_LEFT, Rule.SHIFT_RIGHT, Rule.SHIFT_SIGNED, Rule.WRITE_BIT), slice(1, 2)),
    **dict.fromkeys((Rule.FIELD, Rule.DEPOSIT, Rule.EXTRACT), slice(1, 3)),
}


def runnable(instruction, name):
    segments = range(Register.ES, Register.GS + 1)
    return (
        instruction.flow_control == FlowControl.NEXT
        and FEATURES.issuperset(instruction.cpuid_features())
        and not (instruction.is_privileged or instruction.has_rep_prefix or UNTRACKED.fullmatch(name))
        and not (instruction.op0_kind == OpKind.REGISTER and instruction.op0_register in segments)
    )


def flag_bytes(names):
    return sum(1 << 8 * (span(name)[0] - FLAGS_OFFSET) for name in set(names))


def inputs_of(instruction):
    """By the decoder's word, not that of the flows. What is written counts too, to see that it is cleared."""
    used = InstructionInfoFactory().info(instruction)
    fixed = {span(name)[0] for name in (*POINTERS, "xmm5")}
    places = [PLACES[each.register] for each in used.used_registers() if each.register in PLACES]
    found = [(place.offset, place.size) for place in places if place.offset not in fixed]
    found += memory_of(instruction)
    flags = instruction.rflags_read or instruction.rflags_modified & RflagsBits.CF
    found += [span(name) for name in FLAGS if flags & getattr(RflagsBits, name.upper())]
    if instruction.rflags_read & RflagsBits.C0:
        found.append((X87_CODES_OFFSET, 1))
    return found or [span("rax")]


def memory_of(instruction):
    for used in InstructionInfoFactory().info(instruction).used_memory():
        name = next((each for each in POINTERS if getattr(Register, each.upper()) == used.base), "rbx")
        yield span(f"[{name}]")[0], 64 if instruction.is_vsib else MemorySizeExt.size(used.memory_size)


def without_controls(code, inputs):
    controls = [place for flow in flows(code) for place in flow.sources[CONTROLS.get(flow.rule, slice(0))]]
    taken = {
        n
        for place in controls
        if place.space == REGISTERS
        for n in range(place.offset, place.offset + place.size)
    }
    if any(place.space >= 0 for place in controls):
        inputs = [each for each in inputs if each[0] < TEMPORARY_OFFSET]
    return [(offset, size) for offset, size in inputs if taken.isdisjoint(range(offset, offset + size))]


@pytest.mark.parametrize(("repeats", "trials"), [(1, 8), pytest.param(4, 60, marks=pytest.mark.slow)])
def test_every_bit_that_can_change_is_undefined_and_in_exact_classes_no_other(rig, repeats, trials):
    random, failures, counts = Random(trials), {}, Counter()
    for code in samples(random, repeats):
        instruction = Decoder(64, code).decode()
        name = mnemonic_names()[instruction.mnemonic].lower()
        if not runnable(instruction, name):
            continue
        inputs = inputs_of(instruction)
        if name in ("shld", "shrd", "bswap") and PLACES[instruction.op_register(name != "bswap")].size == 2:
            continue  # the manual leaves the result undefined
        if name in ("fptan", "fsincos"):
            inputs = [span("mm0")]  # the flows always push, which the processor does only below 2 ** 63
        undefined = [
            name for name in FLAGS if instruction.rflags_undefined & getattr(RflagsBits, name.upper())
        ]
        ignored = flag_bytes(undefined + ["of"] * (name in ("rcl", "rcr")))
        runs = [(inputs, ignored, False)]
        doubles = name == "adc" and instruction.op0_register == instruction.op1_register
        if EXACT.fullmatch(name) and not doubles and (data := without_controls(code, inputs)):
            loose = LOOSE_FLAGS.get(name, ("pf", "af"))
            runs.append((data, ignored | flag_bytes(loose), True))
        for places, flags, exact in runs:
            verdict = rig.trials(code, places, flags, exact, trials, random.getrandbits(64))
            counts[verdict] += 1
            if verdict not in (Verdict.PASSED, Verdict.NEVER_RAN):
                bits = rig.excess if verdict == Verdict.PESSIMISTIC else rig.missed
                failures[name, verdict] = (
                    f"{instruction} ({code.hex()}): {verdict.name} {[*bits.marked().items()][:4]}"
                )
    assert not failures, "\n".join(failures.values())
    assert counts[Verdict.PASSED] > 2000, counts


def test_every_form_compiles_and_looks_only_at_values_from_before_the_instruction():
    for code in samples(Random(2)):
        assert len(program(code)) % 8 == 0
        written = []
        for flow in flows(code):
            for source in valued_sources(flow):
                stale = any(source.overlaps(place) for place in written)
                assert not stale, Decoder(64, code).decode()
            written.append(flow.destination)
