"""Short sequences from optimised code and from C libraries, and what must and must not be reported."""

import subprocess
import threading

import pytest
from definedness_rig import OPERANDS, Verdict, compile_with_headers, span
from iced_x86 import Decoder, FlowControl

from underglass.analysis.definedness.layouts import DIRTY_FLAGS, DIRTY_OPMASKS, DIRTY_VECTORS
from underglass.analysis.definedness.registers import touched
from underglass.elf.file import ElfFile
from underglass.elf.relocations import relocations
from underglass.x86.codegen.registers import RAX, RBX, RCX, RDI, RSI, RSP, register_set


@pytest.fixture
def assemble(need, tmp_path):
    def instructions(text):
        source, built = tmp_path / "case.s", tmp_path / "case.o"
        source.write_text(f".intel_syntax noprefix\n{text}\n")
        subprocess.run([need("as"), source, "-o", built], check=True)
        subprocess.run([need("objcopy"), "-O", "binary", "-j", ".text", built], check=True)
        code = built.read_bytes()
        return [(code[each.ip : each.next_ip], each) for each in Decoder(64, code)]

    return instructions


@pytest.fixture
def run(rig, assemble):
    """run("add eax, 1", eax=(value, undefined bits)), where `memory` is at rbx. Branches are not taken."""

    def run(text, **given):
        for name, (value, undefined) in given.items():
            name = "[rbx]" if name == "memory" else name
            rig.values[name], rig.shadow[name] = value, undefined
        reports = []
        for code, instruction in assemble(text):
            runs = instruction.flow_control == FlowControl.NEXT and not instruction.has_segment_prefix
            verdict = rig.step(code, runs and not instruction.is_ip_rel_memory_operand)
            if verdict == Verdict.NEVER_RAN and instruction.encoding:
                pytest.skip(f"needs a processor that runs {instruction}")
            assert verdict == Verdict.PASSED, instruction
            reports += ["condition"] * rig.log.conditions + ["address"] * rig.log.addresses
        return reports

    return run


def touched_bytes(marks):
    return [offset - OPERANDS for offset, mark in enumerate(marks) if mark]


STRING = (b"hello\0" + bytes(range(58)), bytes(6) + b"\xff" * 58)
SILENT = {
    "a bit field": ("test al, 2; jne .", {"al": (2, 0xFD)}),
    "unequal in a defined bit": ("cmp eax, 0x100; je .", {"eax": (0, 0xFF)}),
    "below whatever the low bits": ("cmp al, 0x40; jb .", {"al": (0, 0x3F)}),
    "not above its greatest value": ("cmp al, 0x3f; ja .", {"al": (0, 0x3F)}),
    "not greater than its greatest value": ("cmp eax, 7; jg .", {"eax": (0, 7)}),
    "less, overflow or not": ("cmp al, 0x10; jl .", {"al": (0x80, 0x3F)}),
    "xor with itself": ("xor eax, eax; test eax, eax; je .", {"rax": (5, -1)}),
    "sbb with itself": ("stc; sbb eax, eax; test eax, eax; je .", {"rax": (5, -1)}),
    "all ones by pcmpeq": ("pcmpeqd xmm0, xmm0; ptest xmm0, xmm0; je .", {"xmm0": (5, -1)}),
    "all ones by vpternlog": ("vpternlogd zmm0, zmm0, zmm0, 255; vptest ymm0, ymm0; je .", {"zmm0": (5, -1)}),
    "all ones by vcmptrueps": ("vcmptrueps ymm0, ymm0, ymm0; vptest ymm0, ymm0; je .", {"ymm0": (5, -1)}),
    "a scalar below rubbish": (
        "cvtsi2sd xmm0, eax; addsd xmm0, xmm0; ucomisd xmm0, xmm0; jp .",
        {"xmm0": (0, -1)},
    ),
    "a move on an undefined condition": ("cmp eax, 1; cmove ecx, edx", {"eax": (0, -1)}),
    "strlen by words": (
        "mov rax, [rbx]; mov rcx, 0xfefefefefefefeff; add rcx, rax; not rax; and rax, rcx;"
        "mov rcx, 0x8080808080808080; and rax, rcx; je .; bsf rax, rax; shr eax, 3; mov cl, [rbx+rax]",
        {"memory": STRING},
    ),
    "strlen by SSE2": (
        "pxor xmm0, xmm0; movdqa xmm1, [rbx]; pminub xmm1, [rbx+16]; pcmpeqb xmm1, xmm0; pmovmskb eax, xmm1;"
        "test eax, eax; je .; pcmpeqb xmm0, [rbx]; pmovmskb eax, xmm0; bsf eax, eax; mov cl, [rbx+rax]",
        {"memory": STRING},
    ),
    "strcmp by AVX-512": (
        "vmovdqu64 ymm16, [rbx]; vptestmb k2, ymm16, ymm16; vpcmpeqb k1{k2}, ymm16, [rbx]; kmovd ecx, k1;"
        "inc ecx; je .; tzcnt ecx, ecx; mov al, [rbx+rcx]",
        {"memory": STRING},
    ),
    "a terminator by kortest": (
        "vmovdqu64 zmm1, [rbx]; vptestnmb k0, zmm1, zmm1; kxorq k1, k1, k1; kortestq k0, k1; je .",
        {"memory": STRING},
    ),
    "strcspn by SSE4.2": (
        "pcmpistri xmm0, [rbx], 2; ja .; jb .; je .; mov al, [rbx+rcx]",
        {"memory": STRING, "xmm0": (b"lo\0", -1 << 24)},
    ),
    "a count of zero": ("rep movsb", {"rsi": (0, -1)}),
}


@pytest.mark.parametrize("name", SILENT)
def test_silent(run, name):
    text, given = SILENT[name]
    assert run(text, **given) == []


REPORTED = {
    "a tested bit": ("test al, 2; jne .; jne .", {"al": (0, 2)}, "condition"),
    "just above": ("cmp al, 0x3e; ja .", {"al": (0, 0x3F)}, "condition"),
    "what settled an earlier comparison": (
        "cmp al, 0x3f; inc cl; ja .",
        {"al": (0, 63), "cl": (0, -1)},
        "condition",
    ),
    "a float": ("ucomisd xmm0, xmm1; ja .", {"xmm1": (0, 1)}, "condition"),
    "x87 by its status word": ("fcom st(1); fnstsw ax; test ah, 0x45; je .", {"st1": (0, 1)}, "condition"),
    "a flag that was pushed": ("pushfq; xor eax, eax; popfq; jb .; je .", {"cf": (0, 1)}, "condition"),
    "a count": ("rep stosb", {"rcx": (1, 2)}, "condition"),
    "a repeated comparison": ("repe cmpsb; je .", {"rcx": (1, 0), "[rsi]": (0, 1)}, "condition"),
    "the mask of a store": ("vmovdqu8 [rbx]{k1}, zmm0", {"k1": (1, 2)}, "condition"),
    "an index, once": ("mov al, [rbx+rcx]; mov al, [rbx+rcx]", {"rcx": (0, 1)}, "address"),
    "what a conditional move gave": ("cmove rcx, rdx; mov al, [rbx+rcx]", {"zf": (0, 1)}, "address"),
    "a target": ("jmp rax", {"rax": (0, 1 << 40)}, "address"),
    "a return address": ("ret", {"[rsp]": (0, 1)}, "address"),
    "an active index": ("vpgatherdd xmm0{k1}, [rbx+xmm1]", {"k1": (1, 0), "xmm1": (0, -1)}, "address"),
}


@pytest.mark.parametrize("name", REPORTED)
def test_reported_once(run, name):
    text, given, expected = REPORTED[name]
    assert run(text, **given) == [expected]


@pytest.mark.parametrize(
    ("text", "given", "expected"),
    [
        ("vmovdqu8 zmm0{k1}{z}, [rbx]", {"k1": (0b110001, 0)}, [0, 4, 5]),
        ("vpaddw xmm0{k1}, xmm0, [rbx]", {"k1": (0xF02, 0)}, [2, 3]),
        ("vpexpandw xmm0{k1}, [rbx]", {"k1": (0b10100, 0)}, [0, 1, 2, 3]),
        ("vpbroadcastw xmm0{k1}, [rbx]", {"k1": (0x80, 0)}, [0, 1]),
        ("vpbroadcastw xmm0{k1}, [rbx]", {"k1": (0x100, 0)}, []),
        ("vmaskmovps xmm0, xmm1, [rbx]", {"xmm1": (1 << 63, 0)}, [4, 5, 6, 7]),
        ("vpgatherdd xmm0{k1}, [rbx+xmm1*2]", {"k1": (2, 0), "xmm1": (-3 << 32, 0)}, [-6, -5, -4, -3]),
        ("bt word ptr [rbx], cx", {"cx": (-17, 0)}, [-4, -3]),
        ("mov al, [rbx+rcx*4-3]", {"rcx": (5, 0)}, [17]),
        ("xlatb", {"al": (200, 0)}, [200]),
        # The rig has both the instruction and the gs base at the start of its memory.
        ("mov al, [rip+300]", {}, [306 - OPERANDS]),
        ("mov al, gs:[300]", {}, [300 - OPERANDS]),
    ],
)
def test_only_active_lanes_are_loaded(rig, run, text, given, expected):
    run(text, **given)
    assert (touched_bytes(rig.log.loaded), rig.log.outside) == (expected, 0)


def test_the_fs_base_is_added(rig, run):
    # On x86-64 a thread's pthread_t is its thread pointer.
    run("mov al, fs:[rcx]", rcx=(rig.values["rbx"] + 7 - threading.get_ident(), 0))
    assert touched_bytes(rig.log.loaded) == [7]


@pytest.mark.parametrize(
    ("address", "exact"),
    [
        ("rcx+rdx*8-5", False),
        ("rcx+rdx*4", True),
        ("rcx+rcx", True),
        ("rcx*2+7", True),
        ("rcx+rcx*4", False),
        ("ecx+edx", True),
    ],
)
@pytest.mark.parametrize("to", ["rax", "ecx", "ax"])
def test_lea_against_the_processor(rig, assemble, to, address, exact):
    [(code, _)] = assemble(f"lea {to}, [{address}]")
    assert (
        rig.trials(code, [span(name) for name in ("rax", "rcx", "rdx")], 0, exact, 100, 1) == Verdict.PASSED
    )


@pytest.mark.parametrize("save", ["fxsave", "xsave", "xsavec"])
@pytest.mark.parametrize("components", [0xEE, 0xC6, 0x27])
def test_shadows_go_through_saved_state_beside_their_data(rig, run, processor_flags, save, components):
    if not {"avx512bw", "xsavec"} <= processor_flags:
        pytest.skip("needs AVX-512 and xsavec")
    restore = "fxrstor" if save == "fxsave" else "xrstor"
    registers = [f"zmm{n}" for n in range(32)] + [f"k{n}" for n in range(8)]
    for number, name in enumerate(registers):
        rig.values[name] = rig.shadow[name] = bytes([128 + number]) * 64
    before = [rig.shadow[name] for name in registers]
    run(f"{save} [rbx]", eax=(components, 0))
    for part in ((OPERANDS + 160, 256), (OPERANDS + 576, 3000)):
        assert rig.shadow[part] == rig.values[part]
    run("vpxord zmm3, zmm3, zmm3; vpxord zmm20, zmm20, zmm20; kxorq k2, k2, k2")
    run(f"{restore} [rbx]")
    assert [rig.shadow[name] for name in registers] == [rig.values[name] for name in registers]
    assert rig.shadow["xmm3"] == before[3] % (1 << 128)


def test_the_x87_stack_comes_back_from_fnsave(rig, run):
    run("fnsave [rbx]", st2=(0, 0x8001 << 64))
    assert (rig.shadow["st2"], rig.shadow[OPERANDS + 48, 10]) == (0, 0x8001 << 64)
    run("frstor [rbx]")
    assert [rig.shadow[f"st{n}"] for n in range(4)] == [0, 0, 0x8001 << 64, 0]


def test_enter_copies_the_outer_frame_pointers(rig, run):
    rig.shadow[OPERANDS + 256 - 8, 8] = 0xF0  # the word below rbp
    run("enter 0, 2")
    assert rig.shadow[OPERANDS + 192 - 24, 24] == 0xF0 << 64


def test_registers_by_how_they_are_touched(assemble):
    flags, zmm0, k1 = 1 << DIRTY_FLAGS, 1 << DIRTY_VECTORS, 2 << DIRTY_OPMASKS
    rax, rbx, strings = 1 << RAX, 1 << RBX, register_set(RCX, RSI, RDI)
    expected = {
        "mov eax, [rbx]": (rbx, rax, 0),
        "mov al, bl": (rbx, 0, rax),
        "xor eax, eax": (0, rax | flags, 0),
        "inc rax": (rax, rax, flags),
        "push rbx": (rbx | 1 << RSP, 1 << RSP, 0),
        "rep movsb": (strings, 0, strings),
        "movups xmm0, [rbx]": (rbx, 0, zmm0),
        "vmovups xmm0{k1}{z}, [rbx]": (rbx | k1, zmm0, 0),
    }
    assert [touched(code) for code, _ in assemble("\n".join(expected))] == list(expected.values())


def test_the_interpreter_needs_no_library_and_no_relocation(need, processor_flags, tmp_path):
    source = tmp_path / "image.c"
    source.write_text("""#include "propagate.h"
        static bool ug_load_shadow(const struct ug_stepper *g, uint64_t at, size_t n, void *to)
        { while (n--) ((char *)to)[n] = ((volatile char *)~at)[n]; return true; }
        static void ug_store_shadow(const struct ug_stepper *g, uint64_t at, size_t n, const void *from)
        { while (n--) ((volatile char *)~at)[n] = ((const char *)from)[n]; }
        static void ug_report_condition(const struct ug_stepper *g) { __asm__ volatile("int3"); }
        static void ug_report_address(const struct ug_stepper *g, size_t n) { __asm__ volatile("int3"); }
        void _start(const struct ug_stepper *guest, const void *program) { ug_propagate(guest, program); }""")
    options = ("-fPIE", "-nostdlib", "-static-pie", "-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror")
    image = compile_with_headers(need("cc"), source, tmp_path / "image", *options)
    assert list(relocations(ElfFile.open(str(image)))) == []
