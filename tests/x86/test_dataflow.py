"""The flows of instructions, as a tool sees them. tests/definedness holds them against the processor."""

from random import Random

import pytest
from iced_x86 import Decoder, InstructionInfoFactory, OpAccess
from x86_forms import samples

from underglass.x86.accesses import accesses
from underglass.x86.codegen.registers import RAX, RBX, RCX, RSP
from underglass.x86.dataflow import CONSTANT, NOWHERE, REGISTERS, Flow, Place, Rule, flows, simple_flows
from underglass.x86.dataflow.description import PLACES
from underglass.x86.dataflow.register_file import SPARE_OFFSET, ZF, general, vector, x87


@pytest.fixture(scope="module")
def every_form():
    found = [(code, Decoder(64, code).decode()) for code in samples(Random(1))]
    assert len(found) > 6000
    return found


def test_every_flow_lies_within_its_places_and_divides_into_its_lanes(every_form):
    for code, instruction in every_form:
        sizes = [a.size * (a.lanes.count if instruction.is_vsib else 1) for a in accesses(code)]
        for flow in flows(code):
            for place in (flow.destination, *flow.sources):
                if place.space != CONSTANT:
                    limit = SPARE_OFFSET if place.space == REGISTERS else sizes[place.space]
                    assert place.offset + place.size <= limit, instruction
                whole = place.shared or (place is flow.destination and flow.rule == Rule.TOP_BITS)
                assert whole or place.size % flow.lanes == 0, instruction
            assert flow.destination.space != CONSTANT, instruction


def test_every_write_that_the_decoder_knows_has_a_flow(every_form):
    writes = (OpAccess.WRITE, OpAccess.READ_WRITE, OpAccess.COND_WRITE, OpAccess.READ_COND_WRITE)
    for code, instruction in every_form:
        used = InstructionInfoFactory().info(instruction).used_registers()
        expected = [PLACES[u.register] for u in used if u.register in PLACES and u.access in writes]
        expected += [Place(n, 0, access.size) for n, access in enumerate(accesses(code)) if access.writes]
        if not str(instruction).startswith("rdssp"):
            for place in expected:
                assert any(flow.destination.overlaps(place) for flow in flows(code)), instruction


def test_simple_flows_write_the_same_bytes_by_the_simple_rules(every_form):
    def written(found):
        places = [
            flow.destination
            for flow in found
            if flow.destination.offset < SPARE_OFFSET or flow.destination.space >= 0
        ]
        return {byte for place in places for byte in bytes_of(place)}

    for code, instruction in every_form[::3]:
        assert written(simple_flows(code)) == written(flows(code)), instruction
        for rule, destination, sources, lanes, _, _ in simple_flows(code):
            assert rule <= Rule.COPY and lanes == 1, instruction
            assert all(source.space != CONSTANT for source in sources), instruction
            assert rule != Rule.COPY or [source.size for source in sources] == [destination.size], instruction


def bytes_of(place):
    return [(place.space, place.offset + n) for n in range(place.size)]


def follow(marked, *codes):
    """A whole taint tracker: where the marks on some bytes end up."""
    marks = {byte: {name} for name, place in marked.items() for byte in bytes_of(place)}
    for code in codes:
        for flow in simple_flows(bytes.fromhex(code)):
            found = [marks.get(byte, set()) for source in flow.sources for byte in bytes_of(source)]
            if flow.rule != Rule.COPY:
                found = [set().union(*found)] * flow.destination.size
            marks.update(zip(bytes_of(flow.destination), found, strict=True))
    return lambda place: ["".join(sorted(marks.get(byte, ()))) or "." for byte in bytes_of(place)]


def test_single_bytes_are_followed_through_copies_and_shuffles():
    after = follow(
        {"a": Place(0, 0, 1), "b": Place(0, 13, 1)},
        "c5 fe 6f 00",  # vmovdqu ymm0, [rax]
        "66 0f 70 c0 1b",  # pshufd xmm0, xmm0, 0x1b
        "66 48 0f 7e c1",  # movq rcx, xmm0
        "48 0f c9",  # bswap rcx
    )
    assert "".join(after(vector(0, 16))) == ".b..........a..."
    assert "".join(after(general(RCX))) == "......b."


def test_a_write_of_32_bits_clears_the_rest_and_one_of_8_does_not():
    marked = {"a": general(RAX), "b": general(RBX)}
    assert "".join(follow(marked, "89 d8")(general(RAX))) == "bbbb...."  # mov eax, ebx
    assert "".join(follow(marked, "88 dc")(general(RAX))) == "abaaaaaa"  # mov ah, bl
    assert "".join(follow(marked, "31 c0")(general(RAX))) == "........"  # xor eax, eax


def test_the_x87_stack_turns():
    after = follow({"a": x87(0), "b": x87(1)}, "d9 e8", "de c1")  # fld1; faddp
    assert [set(after(x87(n))) for n in range(3)] == [{"a"}, {"b"}, {"."}]


def test_vectors_come_back_from_xsavec_as_they_went():
    save, clear, restore = "0f c7 64 24 40", "c5 fc 77", "0f ae 6c 24 40"
    assert "".join(follow({"a": vector(3).part(5, 1)}, save, clear, restore)(vector(3, 8))) == ".....a.."


def test_an_instruction_without_a_row_mixes_all_its_inputs():
    after = follow({"a": vector(2).part(15, 1)}, "0f 38 c9 ca")  # sha1msg1 xmm1, xmm2
    assert "".join(after(vector(1, 20))) == "a" * 16 + "...."


def test_decisions():
    assert flows(bytes.fromhex("74 00")) == (Flow(Rule.BRANCH, NOWHERE, (ZF,), detail=0b10),)  # je
    assert flows(bytes.fromhex("c3"))[:2] == (  # ret
        Flow(Rule.ADDRESS, NOWHERE, (general(RSP),)),
        Flow(Rule.TARGET, NOWHERE, (Place(0, 0, 8),)),
    )


def test_an_invalid_instruction_has_no_flows():
    assert flows(b"\x06") == flows(b"") == ()
