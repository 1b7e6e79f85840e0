"""Runs hooks inside the test's own process, and plays the target that they are compiled for."""

import ctypes
import functools
import linecache
import mmap
import platform
import random
import struct
import subprocess
import tempfile
import textwrap
import threading
from pathlib import Path

import pytest

if platform.machine() != "x86_64":
    pytest.skip("needs x86-64", allow_module_level=True)

from underglass.ir.operations import wrap
from underglass.runtime import layouts as runtime
from underglass.snippets import events, intrinsics
from underglass.snippets._image import IMAGE
from underglass.snippets.hook import compile_hook
from underglass.snippets.layouts import EVENT_RECORD
from underglass.snippets.source import snippet
from underglass.snippets.storage import Storage
from underglass.snippets.target import Site, TargetFunction
from underglass.x86.codegen.registers import ARGUMENTS, GENERAL_NAMES

STATUS_FLAGS = 0x8D5
DIRECTION_FLAG = 0x400
RING_SIZE = 1 << 16


def address_of(buffer):
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


@functools.cache
def library():
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", source, "-o", f"{folder}/rig.so"], check=True)
        loaded = ctypes.CDLL(f"{folder}/rig.so", use_errno=True)
    loaded.run.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long, ctypes.c_long]
    return loaded


def library_address(name):
    return ctypes.cast(library()[name], ctypes.c_void_p).value


def define(source, **names):
    """The snippet `hook` of a source text that is known as the file "probe.py"."""
    source = textwrap.dedent(source).lstrip("\n")
    linecache.cache["probe.py"] = (len(source), None, source.splitlines(keepends=True), "probe.py")
    names |= {"snippet": snippet, "ug": intrinsics}
    exec(compile(source, "probe.py", "exec"), names)
    return names["hook"]


class Machine(ctypes.Structure):
    _fields_ = [
        ("general", ctypes.c_int64 * 16),
        ("flags", ctypes.c_uint64),
        ("mxcsr", ctypes.c_uint64),
        ("stack", ctypes.c_int64 * 4),
        ("vectors", ctypes.c_int64 * 32),
    ]

    @classmethod
    def make(cls, *arguments, floats=(), stack=(), seed=0, **registers):
        """Random, but for what is given."""
        generator = random.Random(seed)
        machine = cls.from_buffer_copy(generator.randbytes(ctypes.sizeof(cls)))
        machine.flags &= STATUS_FLAGS | DIRECTION_FLAG
        machine.mxcsr = generator.choice(
            [0x1F80, 0x1FA0, 0x7F80, 0]
        )  # default, inexact, towards zero, unmasked
        for register, value in zip(ARGUMENTS, arguments, strict=False):
            machine.general[register] = wrap(value)
        for name, value in registers.items():
            machine.general[GENERAL_NAMES.index(name)] = wrap(value)
        for index, value in enumerate(floats):
            machine.vectors[2 * index] = struct.unpack("q", struct.pack("d", value))[0]
        machine.stack[: len(stack)] = stack
        return machine

    def state(self):
        named = dict(zip(GENERAL_NAMES, self.general, strict=True))
        del named["rsp"]
        named |= {"flags": self.flags & (STATUS_FLAGS | DIRECTION_FLAG), "mxcsr": self.mxcsr}
        named |= {f"stack{index}": word for index, word in enumerate(self.stack)}
        return named | {f"xmm{at // 2}{'h' * (at % 2)}": word for at, word in enumerate(self.vectors)}

    def run(self, address, times=1, misalignment=0):
        """What the hook changed, by name."""
        before = self.state()
        library().run(ctypes.addressof(self), address, times, misalignment)
        return {name: value for name, value in self.state().items() if value != before[name]}


class Rig:
    def __init__(self, is_live=True, recovers_faults=False):
        self.is_live = is_live
        self.recovers_faults = recovers_faults
        self.symbols = {"__errno_location": TargetFunction(library_address("__errno_location"))}
        self.types = {}
        self.memory = mmap.mmap(
            -1, 16 << 20, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        )
        self.image = self.base = address_of(self.memory)
        self.memory[: len(IMAGE.code)] = IMAGE.code
        self.memory[IMAGE.data_offset : IMAGE.data_offset + len(IMAGE.data)] = IMAGE.data
        self.used = IMAGE.size
        self.storage = Storage(self.allocate)

    def symbol(self, name):
        return self.symbols.get(name)

    def names(self):
        return self.symbols

    def type(self, name):
        return self.types.get(name)

    def allocate(self, size, alignment=64):
        start = self.used + -self.used % alignment
        self.used = start + size
        return memoryview(self.memory)[start : start + size], self.base + start

    def put(self, data):
        view, address = self.allocate(len(data))
        view[:] = data
        return address

    def get(self, address, size):
        return self.memory[address - self.base : address - self.base + size]

    def protect(self, page, protection):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), 4096, protection) == 0

    def put_before_hole(self, data):
        """The data ends where an unreadable page begins."""
        view, address = self.allocate(8192, 4096)
        view[4096 - len(data) : 4096] = data
        self.protect(address + 4096, 0)
        return address + 4096 - len(data)

    def load(self, snippet, kind="entry", **site):
        self.hook = hook = compile_hook(snippet, Site(kind, **site), self)
        hook.bind(self.storage)
        view, address = self.allocate(hook.size)
        view[:] = hook.link(address, self.storage, self.image)
        return address

    def run(self, snippet, *arguments, kind="entry", signature=None, **machine):
        return Machine.make(*arguments, **machine).run(self.load(snippet, kind, signature=signature))

    def control(self):
        """Give this thread a block and a ring, as a controller does."""
        _, block = self.allocate(4096 + runtime.THREAD_SCRATCH_SIZE + RING_SIZE * 3 // 2, 4096)
        self.thread = runtime.Thread.from_address(block)
        self.thread.ring_size, self.thread.tid = RING_SIZE, threading.get_native_id()
        # The thread pointer is what pthread_self gives; a table of one entry holds it wherever it hashes.
        table = bytes(runtime.Map(mask=0)) + bytes(runtime.MapEntry(threading.get_ident(), 1, block))
        process = runtime.Process.from_address(self.image + IMAGE.symbols["ug_own_process"])
        process.threads = self.put(table)

    def deliver(self):
        ring = ctypes.addressof(self.thread) + 4096 + runtime.THREAD_SCRATCH_SIZE
        while self.thread.tail < self.thread.head:
            record = runtime.Record.from_address(ring + self.thread.tail)
            assert record.kind == EVENT_RECORD
            events.deliver(self.get(ring + self.thread.tail, record.size)[runtime.Record.SIZE :])
            self.thread.tail += record.size
