import pytest

from underglass.ir.allocate import allocate
from underglass.ir.code import Builder, Instruction, show
from underglass.ir.liveness import liveness
from underglass.ir.operations import WORD
from underglass.ir.passes import fold, remove_unreachable, remove_unused
from underglass.ir.verify import InvalidCode, verify


def lines(code):
    verify(code)
    return [line.strip() for line in show(code).splitlines()]


def counting_loop():
    b = Builder()
    limit, index, again = b.value("get", detail=7), b.copy(0), b.label()
    b.place(again)
    b.assign(index, b.value("add", index, 1))
    b.branch(index, "lt", limit, again)
    b.do("put", b.value("xor", index, 5), detail=0)
    b.do("exit")
    return b.code


def test_printing():
    assert lines(counting_loop()) == [
        "i0 = get[7]",
        "i1 = copy 0",
        "L1:",
        "i2 = add i1, 1",
        "i1 = copy i2",
        "branch[lt] i1, i0 -> L1",
        "i3 = xor i1, 5",
        "put[0] i3",
        "exit",
    ]


def test_a_value_stays_live_around_a_loop():
    live = liveness(counting_loop())
    assert (live.at_start, live.at_label, live.after[5]) == (0, {1: 0b011}, 0b010)


def test_registers_are_reused_and_the_longest_wait_is_spilled():
    code = counting_loop()
    assert allocate(code, liveness(code), [8, 9, 10]) == ({0: 8, 1: 9, 2: 10, 3: 8}, 0)
    assert allocate(code, liveness(code), [8, 9]) == ({0: 8, 1: ~0, 2: 9, 3: 8}, 1)


@pytest.mark.parametrize(
    ("op", "constant", "expected"),
    [("add", 0, "copy i0"), ("and", -1, "copy i0"), ("mul", 8, "shl i0, 3"), ("mul", 6, "mul i0, 6")],
)
def test_folding_simplifies(op, constant, expected):
    b = Builder()
    number = b.value("get", detail=0)
    b.value(op, b.copy(constant), number)
    b.do("exit")
    assert lines(fold(b.code))[2] == f"i2 = {expected}"


def test_folding_forgets_a_copy_whose_source_changes():
    b = Builder()
    first = b.value("get", detail=0)
    second = b.copy(first)
    b.assign(first, 9)
    b.do("put", second, detail=0)
    b.do("put", first, detail=1)
    b.do("exit")
    assert lines(fold(b.code))[3:5] == ["put[0] i1", "put[1] 9"]


def test_a_decided_branch_takes_its_dead_arm_with_it():
    b = Builder()
    done = b.label()
    b.branch(b.copy(1), "eq", 1, done)
    b.do("put", 5, detail=0)
    b.place(done)
    b.do("exit")
    assert lines(remove_unused(remove_unreachable(fold(b.code)))) == ["exit"]


def test_an_unused_load_stays_only_if_its_fault_is_handled():
    b = Builder()
    failed = b.label()
    b.value("load", 4096, 0, detail=WORD)
    b.value("load", 8192, 0, detail=WORD, label=failed)
    b.place(failed)
    b.do("exit")
    assert lines(remove_unused(b.code)) == ["i1 = load[i64] 8192, 0 -> L1", "L1:", "exit"]


TEMP = Builder().temp()


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        (Instruction("frob"), "no such operation"),
        (Instruction("add", TEMP, (1, 2.0)), "types 'ii'"),
        (Instruction("fadd", TEMP, (1.0, 2.0)), "result must have the type 'f'"),
        (Instruction("copy", TEMP, (1 << 63,)), "not a signed 64-bit"),
        (Instruction("jump", label=3), "label is not placed"),
        (Instruction("compare", TEMP, (1, 2), "near"), "no such condition"),
        (Instruction("load", TEMP, (1, 0)), "needs a width"),
        (Instruction("load", TEMP, (1, 1 << 31), WORD), "32-bit constant"),
        (Instruction("count", None, (0, 1 << 31, 1)), "32-bit constant"),
        (Instruction("put", None, (TEMP,), 0), "read before it is assigned"),
    ],
)
def test_the_verifier_refuses(instruction, message):
    with pytest.raises(InvalidCode, match=message):
        verify([instruction, Instruction("exit")])
