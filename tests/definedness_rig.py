"""The Python side of definedness_rig.c."""

import ctypes
import enum
import subprocess
import sys
from pathlib import Path

from iced_x86 import Register

import underglass.runtime
from underglass.analysis import definedness
from underglass.analysis.definedness.compiler import program
from underglass.x86.dataflow import register_file as file
from underglass.x86.dataflow.description import PLACES

REGISTERS, MEMORY, OPERANDS = file.TEMPORARY_OFFSET, 4096, 256
STATE = ctypes.c_char * (REGISTERS + MEMORY)
POINTERS = ("rbx", "rsi", "rdi", "rsp", "rbp")  # they start 64 bytes apart, from OPERANDS
Verdict = enum.Enum("Verdict", "PASSED WRONG_DIRTY_MASK UNSOUND UNSEEN_STORE PESSIMISTIC NEVER_RAN", start=0)


def compile_with_headers(compiler, source, output, *options):
    header = output.with_name("definedness_layouts.h")
    build = Path(underglass.runtime.__file__).with_name("build.py")
    layouts = Path(definedness.__file__).with_name("layouts.py")
    subprocess.run([sys.executable, build, "header", layouts, header], check=True)
    includes = [f"-I{header.parent}", f"-I{Path(definedness.__file__).parent}"]
    flags = ["-O2", "-ffreestanding", "-mgeneral-regs-only", "-fvisibility=hidden", "-fno-stack-protector"]
    subprocess.run([compiler, *flags, *includes, source, "-o", output, *options], check=True)
    return output


def span(name):
    """Where "eax", "zf", "[rbx]" (64 bytes) or an offset and a size in memory lie in a state."""
    if isinstance(name, tuple):
        return REGISTERS + name[0], name[1]
    if name.startswith("["):
        return REGISTERS + OPERANDS + 64 * POINTERS.index(name[1:-1]), 64
    place = getattr(file, name.upper(), None) or PLACES[getattr(Register, name.upper())]
    return place.offset, place.size


class State:
    def __init__(self, library, name):
        self.bytes = STATE.in_dll(library, name)

    def __getitem__(self, name):
        offset, size = span(name)
        return int.from_bytes(self.bytes[offset : offset + size], "little")

    def __setitem__(self, name, value):
        offset, size = span(name)
        if isinstance(value, bytes):
            value = int.from_bytes(value, "little")
        self.bytes[offset : offset + size] = (value % (1 << 8 * size)).to_bytes(size, "little")

    def marked(self):
        return {offset: hex(byte) for offset, byte in enumerate(self.bytes.raw) if byte}


class Log(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_uint64) for name in ("dirty", "conditions", "addresses", "outside")),
        *((name, ctypes.c_uint8 * MEMORY) for name in ("loaded", "stored")),
    ]


class Rig:
    def __init__(self, compiler, directory):
        source = Path(__file__).with_suffix(".c")
        self.library = ctypes.CDLL(
            compile_with_headers(
                compiler, source, directory / "rig.so", "-shared", "-fPIC", "-U_FORTIFY_SOURCE"
            )
        )
        names = ("rig_values", "rig_shadow", "rig_missed", "rig_excess")
        self.values, self.shadow, self.missed, self.excess = (State(self.library, name) for name in names)
        self.log = Log.in_dll(self.library, "rig_log")

    def reset(self):
        self.values.bytes.raw = self.shadow.bytes.raw = bytes(STATE())
        self.library.rig_aim_pointers()

    def step(self, code, runs=True):
        return Verdict(self.library.rig_step(code, len(code), program(code), runs))

    def trials(self, code, inputs, ignored_flags, exact, count, seed):
        spans = (ctypes.c_uint32 * (2 * len(inputs)))(*(number for each in inputs for number in each))
        ignored, seed = ctypes.c_uint64(ignored_flags), ctypes.c_uint64(seed)
        return Verdict(
            self.library.rig_trials(
                code, len(code), program(code), spans, len(inputs), ignored, exact, count, seed
            )
        )
