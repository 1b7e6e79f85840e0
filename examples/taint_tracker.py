"""Follow the bytes that a program reads from one file, and report where they are written or jumped to.

    TAINT=secret.txt underglass run --tool examples/taint_tracker.py -- PROGRAM

TAINT is a path, or the number of a descriptor; the default is 0. A shadow byte that is not zero is tainted.
Taint follows data, and not the choice of an address or of a branch. It does not come through mmap.
"""

import os
import re
import struct

import underglass as ug

READS = {0, 17, 19, 45, 47, 295, 327}  # read, pread64, readv, recvfrom, recvmsg, preadv and preadv2
WRITES = ("write(", "pwrite64(", "writev(", "sendto(", "sendmsg(")


def words(place):
    return [place.part(start, min(8, place.size - start)) for start in range(0, place.size, 8)]


def any_taint(code, places):
    """0 or 1."""
    bits = code.input & 0
    for place in places:
        for word in words(place):
            bits |= code.load_shadow(word)
    return (bits | 0 - bits) >> 63


@ug.probe
def follow(code, flow):
    if flow.rule == ug.Rule.COPY:
        marks = [code.load_shadow(word) for word in words(flow.sources[0])]
        for word, mark in zip(words(flow.destination), marks, strict=True):
            code.store_shadow(word, mark)
    elif flow.sources:
        code.store_shadow(flow.destination, any_taint(code, flow.sources) * 0x0101_0101_0101_0101)
    else:
        code.store_shadow(flow.destination, 0)


@ug.probe
def check(code, flow, on_taint):
    with code.when(any_taint(code, flow.sources) != 0):
        code.call(on_taint)


class TaintTracker(ug.Tool):
    shadow = True
    cache_key = ()
    events = ("call", "call_reads", "call_wrote", "call_return", "map", "signal")

    def __init__(self):
        self.source = os.environ.get("TAINT", "0")
        self.calls = {}  # the system call that each thread is in: its number and its first argument

    def instrument(self, block):
        for instruction in block.instructions:
            probes = []
            for flow in instruction.simple_flows:
                if flow.rule == ug.Rule.TARGET:
                    probes.append(check(flow, self.on_tainted_jump))
                elif flow.destination.size:
                    probes.append(follow(flow))
            if probes:
                instruction.with_shadows(*probes)

    def on_tainted_jump(self, thread, _):
        self.report(thread, "tainted bytes decide where this jump goes")

    def on_event(self, thread, event):
        process = thread.process
        if event.kind == "call":
            self.calls[thread.tid] = event.detail, struct.unpack("i", process.read(event.address, 4))[0]
        elif event.kind == "call_reads":
            if event.name.startswith(WRITES):
                for run in re.finditer(rb"[^\0]+", process.read_shadow(event.address, event.size)):
                    self.report(thread, f"bytes {run.start()} to {run.end() - 1} of {event.name} are tainted")
        elif event.kind == "call_return":
            process.write(thread.shadow_registers, bytes(8))  # the result
        else:
            process.fill_shadow(
                event.address, event.size, event.kind == "call_wrote" and self.reads_source(thread)
            )

    def reads_source(self, thread):
        number, descriptor = self.calls[thread.tid]
        if number not in READS or self.source.isdigit():
            return number in READS and descriptor == int(self.source)
        return os.path.realpath(f"/proc/{thread.tid}/fd/{descriptor}") == os.path.realpath(self.source)

    def report(self, thread, message):
        callers = " < ".join(frame.function or "?" for frame in thread.stack())
        thread.process.report.log.say(f"{message}, in {callers}", level=0)
