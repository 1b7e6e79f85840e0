import ctypes
import math
import random
import struct

import pytest
from hook_rig import Machine, Rig, library, library_address

from underglass.errors import PatchError
from underglass.ir import evaluate
from underglass.ir.code import Buffer, Builder
from underglass.ir.operations import CONDITIONS, LOWEST, OPERATIONS, WORD, Width
from underglass.ir.passes import PASSES
from underglass.ir.verify import verify
from underglass.x86.codegen import assembler
from underglass.x86.codegen.hook import SNAPSHOT_SIZE, generate_hook, read_snapshot
from underglass.x86.codegen.registers import (
    EVERYTHING,
    FLAGS,
    GENERAL_NAMES,
    R8,
    R9,
    R11,
    R12,
    R13,
    RAX,
    RBP,
    RCX,
    RDI,
    RDX,
    RSI,
    RSP,
    register_set,
)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda asm: asm.move(RAX, R9), "49 8b c1"),  # mov rax, r9
        (lambda asm: asm.move(RAX, (RSP, 0)), "48 8b 04 24"),  # mov rax, [rsp]
        (lambda asm: asm.move(RAX, (R12, 8)), "49 8b 44 24 08"),  # mov rax, [r12+8]
        (lambda asm: asm.move(RAX, (RBP, 0)), "48 8b 45 00"),  # mov rax, [rbp]
        (lambda asm: asm.move((R13, 0), R8), "4d 89 45 00"),  # mov [r13], r8
        (lambda asm: asm.move(RCX, (RDX, 128)), "48 8b 8a 80 00 00 00"),  # mov rcx, [rdx+128]
        (lambda asm: asm.move_constant(R8, 0xFFFFFFFF), "41 b8 ff ff ff ff"),  # mov r8d, 0xffffffff
        (lambda asm: asm.move_constant(RAX, -1), "48 c7 c0 ff ff ff ff"),  # mov rax, -1
        (lambda asm: asm.move_constant(RAX, 1 << 32), "48 b8 00 00 00 00 01 00 00 00"),  # movabs
        (
            lambda asm: asm.arithmetic_constant(assembler.CMP, RDI, 128),
            "48 81 ff 80 00 00 00",
        ),  # cmp rdi, 128
        (lambda asm: asm.set_if("lt", RSI), "40 0f 9c c6 40 0f b6 f6"),  # setl sil; movzx esi, sil
    ],
)
def test_encoding(write, expected):
    asm = assembler.Assembler()
    write(asm)
    assert asm.code.hex(" ") == expected


def counter():
    b = Builder()
    b.do("atomic_add", b.value("address", detail="count"), 0, 1)
    b.do("exit")
    return b.code


def test_nothing_is_saved_where_a_register_and_the_flags_are_dead():
    hook = generate_hook(counter(), 128, EVERYTHING & ~register_set(R11, FLAGS), relative=True)
    assert hook.link(0x1000, {"count": 0x2000}.get) == bytes.fromhex(
        "4c 8d 1d f9 0f 00 00"  # lea r11, [0x2000]
        "f0 49 83 03 01"  # lock add qword [r11], 1
        "c3"  # ret
    )


def test_only_what_is_clobbered_is_saved_where_all_is_live():
    assert generate_hook(counter(), 128).link(0x1000, {"count": 0x2000}.get) == bytes.fromhex(
        "48 8d 64 24 f0"  # lea rsp, [rsp-16]
        "48 89 04 24"  # mov [rsp], rax
        "9f 0f 90 c0"  # lahf; seto al
        "48 89 44 24 08"  # mov [rsp+8], rax
        "48 b8 00 20 00 00 00 00 00 00"  # mov rax, 0x2000
        "f0 48 83 00 01"  # lock add qword [rax], 1
        "48 8b 44 24 08"  # mov rax, [rsp+8]
        "04 7f 9e"  # add al, 127; sahf
        "48 8b 04 24"  # mov rax, [rsp]
        "48 8d 64 24 10"  # lea rsp, [rsp+16]
        "c3"  # ret
    )


def test_a_symbol_out_of_reach_is_refused():
    with pytest.raises(PatchError, match="within 2 GiB"):
        generate_hook(counter(), 128, relative=True).link(0x1000, lambda symbol: 1 << 32)


def test_an_exit_through_a_function_shows_it_the_programs_registers():
    b, rig = Builder(), Rig()
    b.do("put", b.value("add", b.value("get", detail=RDI), 1), detail=RSI)
    b.do("exit", detail="take_snapshot")
    machine = Machine.make(41, seed=5)
    assert machine.run(rig.put(generate_hook(b.code, 144, live=0).link(0, library_address))) == {"rsi": 42}
    *words, address = (ctypes.c_uint64 * 19).in_dll(library(), "snapshot")
    seen = read_snapshot(struct.pack("18Q", *words)[:SNAPSHOT_SIZE], address, 144)
    assert [seen[name] for name in GENERAL_NAMES] == [word % 2**64 for word in machine.general]
    assert (seen["eflags"], seen["tag"]) == (machine.flags, -77)


INTEGERS = [0, 1, -1, 7, 63, 64, 128, -129, 2**31, -(2**31), 2**32 - 1, LOWEST, ~LOWEST, 0x123456789ABCDEF]
FLOATS = [0.0, -0.0, 1.5, -3.25, 1e300, 1e-310, 2.0**63, math.inf]
WIDTHS = [Width(size, signed) for size in (1, 2, 4, 8) for signed in (False, True)]
REGISTERS = [register for register in range(32) if register != RSP]


def random_code(choose):
    """Every operation that computes, with memory, calls and a loop, and often more values than registers."""
    b = Builder()
    integers = [b.value("get", detail=choose.choice(REGISTERS)) for _ in range(choose.randint(1, 20))]
    floats = [b.value("to_float", choose.choice(integers)) for _ in range(choose.randint(1, 4))]
    scratch = b.value("buffer", detail=Buffer(32))
    for offset in range(0, 32, 8):
        b.do("store", scratch, offset, choose.choice(integers), detail=WORD)

    def operand(type="i"):
        temps, constants = (integers, INTEGERS) if type == "i" else (floats, FLOATS)
        return choose.choice(temps if choose.random() < 0.75 else constants)

    def step():
        op = choose.choice(
            [name for name, each in OPERATIONS.items() if each.meaning] + ["memory", "call"] * 3
        )
        if op == "memory":
            b.do("store", scratch, choose.randrange(24), operand(), detail=choose.choice(WIDTHS))
            b.do(choose.choice(["atomic_add", "solo_add"]), scratch, 8, operand())
            b.assign(choose.choice(integers), b.value("compare_swap", scratch, 0, operand(), operand()))
            value = b.value("load", scratch, choose.randrange(24), detail=choose.choice(WIDTHS))
        elif op == "call":
            value = b.value("call", b.value("address", detail="mix"), *(operand() for _ in range(6)))
        else:
            arguments = [operand(type) for type in OPERATIONS[op].arguments]
            if op in ("div", "rem", "udiv", "urem"):
                arguments[1] = b.value("or", b.value("and", arguments[1], -4), 2)
            details = {"extend": WIDTHS, "compare": list(CONDITIONS), "fcompare": list(CONDITIONS)[:6]}
            value = b.value(op, *arguments, detail=choose.choice(details.get(op, [None])))
            if OPERATIONS[op].result == "f":  # the bits of a NaN are the machine's own affair
                is_nan, skip = b.value("fcompare", value, value, detail="ne"), b.label()
                b.branch(is_nan, "ne", 0, skip)
                b.assign(choose.choice(floats), value)
                b.place(skip)
                return
        b.assign(choose.choice(integers), value)

    laps, again = b.copy(3), b.label()
    b.place(again)
    for _ in range(choose.randint(1, 25)):
        skip = b.label()
        if choose.random() < 0.3:
            b.branch(operand(), choose.choice(list(CONDITIONS)), operand(), skip)
        step()
        b.place(skip)
    b.assign(laps, b.value("sub", laps, 1))
    b.branch(laps, "gt", 0, again)
    for value in integers + [b.value("to_bits", each) for each in floats]:
        b.do("put", value, detail=choose.choice(REGISTERS))
    b.do("exit")
    return b.code


# rax = rdi - rsi ^ rdx - rcx ^ r8 - r9, from the left; then every other caller-saved register is ruined.
MIX = bytes.fromhex(
    "48 89 f8  48 29 f0  48 31 d0  48 29 c8  4c 31 c0  4c 29 c8"  # mov, sub, xor, sub, xor, sub
    "31 c9  31 d2  31 f6  31 ff  45 31 c0  45 31 c9  45 31 d2  45 31 db  c3"  # xor each with itself; ret
)


def test_random_code_runs_as_the_evaluator_says_after_every_pass():
    rig = Rig()
    mix = rig.put(MIX)
    names = dict(enumerate([*GENERAL_NAMES, *(f"xmm{number}" for number in range(16))]))
    for seed in range(300):
        choose = random.Random(seed)
        versions = [random_code(choose)]
        for step in PASSES:
            versions.append(step(versions[-1]))
        live = choose.choice([EVERYTHING, choose.getrandbits(FLAGS + 1)])
        dead = [name for bit, name in (names | {FLAGS: "flags"}).items() if not live >> bit & 1]

        reference, before = evaluate.Machine(), Machine.make(seed=seed).state()
        reference.registers = {register: before[names[register]] for register in REGISTERS}
        reference.symbols["mix"] = mix
        reference.functions[mix] = lambda a, b, c, d, e, f: ctypes.c_int64((((a - b) ^ c) - d ^ e) - f).value
        evaluate.evaluate(versions[0], reference)
        assigned = {names[each.detail] for each in versions[0] if each.op == "put"}
        expected = before | {names[register]: value for register, value in reference.registers.items()}
        compared = [name for name in expected if name in assigned or name.removesuffix("h") not in dead]

        for made_by, code in zip([random_code, *PASSES], versions, strict=True):
            verify(code)
            hook = generate_hook(code, 144, live, relative=bool(seed % 2))
            view, address = rig.allocate(len(hook.code))
            view[:] = hook.link(address, reference.symbols.get)
            after = before | Machine.make(seed=seed).run(address, misalignment=seed % 16)
            wrong = [name for name in compared if after[name] != expected[name]]
            assert not wrong, f"seed {seed}, after {made_by.__name__}"
