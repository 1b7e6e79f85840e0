"""Registers by number. A set of them, such as a live set, is an integer with those bits set."""

RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15 = range(16)
XMM0 = 16  # to 31; `get` and `put` reach the low 64 bits
FLAGS = 32  # the six status flags, as one
TAG = 33  # not a register: the word that the trampoline pushed, which `get` reads

GENERAL_NAMES = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16)))


def register_set(*registers: int) -> int:
    return sum(1 << register for register in set(registers))


EVERYTHING = (1 << FLAGS + 1) - 1

# System V x86-64 ABI, 3.2.1 and 3.2.3.
ARGUMENTS = (RDI, RSI, RDX, RCX, R8, R9)
CALLER_SAVED = (RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11)
CALLEE_SAVED = (RBX, RSP, RBP, R12, R13, R14, R15)
