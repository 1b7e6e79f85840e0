import pytest

from underglass.x86.codegen.registers import FLAGS, GENERAL_NAMES
from underglass.x86.liveness import live_at

CASES = {
    "overwritten": ("b8 01 00 00 00  c3", "rax"),  # mov eax, 1; ret
    "read first": ("48 89 c1  31 c0  c3", "rcx flags"),  # mov rcx, rax; xor eax, eax; ret
    "used as an address": ("48 8b 00  c3", ""),  # mov rax, [rax]; ret
    "written in part": ("b0 01  66 b9 01 00  c3", ""),  # mov al, 1; mov cx, 1; ret
    "written on a condition": ("48 0f 44 c1  c3", ""),  # cmovz rax, rcx; ret
    "bit scan of zero": ("48 0f bc c1  c3", ""),  # bsf rax, rcx; ret
    "callee-saved": ("bb 01 00 00 00  c3", ""),  # mov ebx, 1; ret
    "after a call": ("e8 00 01 00 00  45 31 db  c3", ""),  # call; xor r11d, r11d; ret
    "after a system call": ("0f 05  31 ff  c3", ""),  # syscall; xor edi, edi; ret
    "on both arms": ("74 05  b8 01 00 00 00  31 c0  c3", "rax"),  # jz 1f; mov eax, 1; 1: xor eax, eax; ret
    "on one arm": ("85 ff  74 02  31 c0  c3", "flags"),  # test edi, edi; jz 1f; xor eax, eax; 1: ret
    "around a loop": ("48 ff cf  75 fb  31 c0  c3", "rax flags"),  # 1: dec rdi; jnz 1b; xor eax, eax; ret
    "carry passes inc": ("48 ff c7  48 11 f0  c3", ""),  # inc rdi; adc rax, rsi; ret
    "shift by zero": ("48 d3 e7  c3", ""),  # shl rdi, cl; ret
    "compare of no bytes": ("f3 a6  c3", ""),  # repe cmpsb; ret
    "indirect jump": ("ff e7  31 c0", ""),  # jmp rdi; xor eax, eax
    "jump out": ("e9 00 10 00 00  31 c0", ""),  # jmp elsewhere; xor eax, eax
    "cut short": ("48 85 ff  b8 01", "flags"),  # test rdi, rdi; half a mov
    "too far to look": ("90" * 100 + "31 c0  c3", ""),
}


@pytest.mark.parametrize(("code", "dead"), CASES.values(), ids=CASES)
def test_dead(code, dead):
    live = live_at(b"\xcc" + bytes.fromhex(code), 0x1000, 0x1001)
    names = dict(enumerate(GENERAL_NAMES)) | {FLAGS: "flags"}
    assert [names.get(bit, bit) for bit in range(FLAGS + 1) if not live >> bit & 1] == dead.split()
