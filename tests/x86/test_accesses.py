"""What memory each kind of instruction touches."""

import subprocess

import pytest

from underglass.x86.accesses import Access, Lanes, accesses
from underglass.x86.codegen.registers import RAX, RBP, RBX, RCX, RDI, RSI, RSP


def read(size, base, displacement=0, index=None, scale=1, **rest):
    return Access(True, False, size, base, index, scale, displacement, **rest)


def write(*arguments, **rest):
    return read(*arguments, **rest)._replace(reads=False, writes=True)


def update(*arguments, **rest):
    return read(*arguments, **rest)._replace(writes=True)


REPEATED = Lanes("repeated", 2, index=RCX, index_size=8)
CASES = {
    "lea rax, [rbx]": ("48 8d 03",),
    "nop [rax]": ("0f 1f 00",),
    "prefetcht0 [rax]": ("0f 18 08",),
    "clflush [rax]": ("0f ae 38",),
    "mov eax, [rbx+rcx*4-8]": ("8b 44 8b f8", read(4, RBX, -8, RCX, 4)),
    "mov dword [rip-16], 1": ("c7 05 f0ffffff 01000000", write(4, None, -16, relative=True)),
    "mov eax, [eax-4]": ("67 8b 40 fc", read(4, RAX, -4, narrow=True)),
    "mov rax, fs:[-8]": ("64 48 8b 04 25 f8ffffff", read(8, None, -8, segment="fs")),
    "push rax": ("50", write(8, RSP, -8)),
    "pop [rsp+8]": ("8f 44 24 08", write(8, RSP, 16), read(8, RSP)),
    "call [rip+2]": ("ff 15 02000000", read(8, None, 2, relative=True), write(8, RSP, -8)),
    "leave": ("c9", read(8, RBP)),
    "xchg [rax], ecx": ("87 08", update(4, RAX, atomic=True)),
    "lock cmpxchg [rax], ecx": ("f0 0f b1 08", update(4, RAX, atomic=True)),
    "movsd xmm0, [rax]": ("f2 0f 10 00", read(8, RAX)),
    "rep movsw": ("66 f3 a5", write(2, RDI, lanes=REPEATED), read(2, RSI, lanes=REPEATED)),
    "xlat": ("d7", read(1, RBX, lanes=Lanes("table", 1, index=RAX, index_size=1))),
    "bt [rax], rcx": ("48 0f a3 08", read(8, RAX, lanes=Lanes("bit string", 8, index=RCX, index_size=8))),
    "vmovdqu8 [rax]{k1}, zmm1": ("62f17f497f08", write(64, RAX, lanes=Lanes("masked", 1, 64, "k", 1, 64))),
    "vaddps zmm0{k1}, zmm1, [rax]{1to16}": (
        "62f174595800",
        read(4, RAX, lanes=Lanes("masked", 4, 1, "k", 1, 16)),
    ),
    "vpermd zmm0{k1}, zmm1, [rax]": ("62f275493600", read(64, RAX)),
    "vpcompressd [rax]{k1}, zmm0": ("62f27d498b00", write(64, RAX, lanes=Lanes("packed", 4, 16, "k", 1, 16))),
    "vmaskmovps [rax], ymm1, ymm2": (
        "c4e2752e10",
        write(32, RAX, lanes=Lanes("masked", 4, 8, "vector", 1, 8)),
    ),
    "vpgatherdd ymm0, [rax+ymm1*4], ymm2": (
        "c4e26d900488",
        read(4, RAX, scale=4, lanes=Lanes("gathered", 4, 8, "vector", 2, 8, 1, 4)),
    ),
}


@pytest.mark.parametrize("text", CASES)
def test_accesses(text):
    code, *expected = CASES[text]
    assert list(accesses(bytes.fromhex(code))) == expected


def test_xsave_has_the_size_that_the_processor_gives(compile_c):
    program = compile_c("""#include <cpuid.h>
        #include <stdio.h>
        int main(void) { unsigned a, b, c, d; __cpuid_count(13, 0, a, b, c, d); printf("%u", b); }""")
    [access] = accesses(bytes.fromhex("0f ae 20"))  # xsave [rax]
    assert access.size == int(subprocess.check_output([program]))
