"""Moved instructions, with the bytes in view. Each is moved from 0x1000 to 0x2000."""

import pytest

from underglass.x86 import _scan
from underglass.x86.flow import Flow, Sweep
from underglass.x86.trampoline import Place, Trampoline, can_move

PUSH_RETURN = (
    "e801000000 cc 50 488d05{} 4889442408 58"  # call over a byte; push rax; lea; mov [rsp+8],rax; pop
)


def moved(code):
    trampoline = Trampoline(144)
    trampoline.move(Sweep(bytes.fromhex(code), 0x1000), 0, 0, Place(0x1000), (), None)
    return bytes(trampoline.link(0x2000, {}))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param("4889e5", "4889e5", id="mov rbp,rsp is copied"),
        pytest.param("7410", "0f840cf0ffff", id="je 0x1012 widens"),
        pytest.param("3e7410", "0f840df0ffff", id="a hinted je loses only its hint"),
        pytest.param("0f8500010000", "0f8500f1ffff", id="jne 0x1106 is aimed again"),
        pytest.param("ebfe", "e9fbefffff", id="jmp 0x1000 widens"),
        pytest.param("e310", "e305 e905000000 e906f0ffff", id="jrcxz 0x1012 has no long form"),
        pytest.param("67e310", "67e305 e905000000 e906f0ffff", id="jecxz keeps its prefix"),
        pytest.param("488b0510000000", "488b0510f0ffff", id="mov rax,[0x1017]"),
        pytest.param("833d1000000007", "833d10f0ffff07", id="cmp [0x1017],7 has an immediate after"),
        pytest.param("62f17c48100510000000", "62f17c48100510f0ffff", id="vmovups zmm0,[0x101a]"),
        pytest.param("e810000000", PUSH_RETURN.format("f7efffff") + "e9fcefffff", id="call 0x1015"),
        pytest.param("41ffd3", PUSH_RETURN.format("f5efffff") + "41ffe3", id="call r11"),
        pytest.param("ff542478", PUSH_RETURN.format("f6efffff") + "ffa42480000000", id="call [rsp+0x78]"),
        pytest.param("ff1510000000", PUSH_RETURN.format("f8efffff") + "ff25fcefffff", id="call [0x1016]"),
    ],
)
def test_instruction(before, after):
    assert moved(before) == bytes.fromhex(after)


@pytest.mark.parametrize(
    "code", ["ff5424f8", "ffd4", "c7f800000000"], ids=["call [rsp-8]", "call rsp", "xbegin"]
)
def test_what_cannot_move(code):
    assert not can_move(Sweep(bytes.fromhex(code), 0x1000), 0)


def test_sweep_ends_before_what_is_no_instruction():
    sweep = Sweep(bytes.fromhex("0f05 f4 06 90"), 0x1000)  # syscall; hlt; (push es); nop
    assert (sweep.flows, sweep.end) == ([Flow.KERNEL, Flow.HALT], 0x1003)


@pytest.mark.parametrize("before", range(40))
@pytest.mark.parametrize("after", [0, 20])
def test_searches_find_a_reference_at_any_offset(before, after):
    call = b"\x90" * before + bytes.fromhex("ff15 00100000") + b"\x90" * after  # call [rip+0x1000]
    assert _scan.slot_uses(memoryview(call), 0, 0, 0x2000) == [(before + 6, 0x15, before + 0x1006)]
    jump = b"\x90" * before + bytes.fromhex("e9 fbffffff") + b"\x90" * after  # jmp to itself
    assert _scan.references(jump, ((0, 0, len(jump), True),), 0, len(jump), False, True).index(1) == before
