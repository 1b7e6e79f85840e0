"""Write a line for each read and write of memory: the instruction, R or W, the address and the size.

    TRACE=ls.trace underglass run --tool examples/memory_tracer.py -- ls

What the kernel reads and writes is not seen. A masked access shows whole, and a gather shows its base.
"""

import os

import underglass as ug

trace = open(os.environ.get("TRACE", "memory.trace"), "w")  # noqa: SIM115


def record(instruction, address, size):
    trace.write(f"{instruction:#x} {'RW'[size < 0]} {address:#x} {abs(size)}\n")


@ug.snippet
def on_access(call):
    ug.emit(record, call.address, call.input, call.tag)


class MemoryTracer(ug.Tool):
    def instrument(self, block):
        for instruction in block.instructions:
            for access in instruction.accesses:
                if access.reads:
                    instruction.before(on_access, access, tag=access.size)
                if access.writes:
                    instruction.before(on_access, access, tag=-access.size)

    def finish(self, process):
        trace.flush()
