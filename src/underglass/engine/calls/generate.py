"""A step of the build: `generate.py OUT.h` writes the table of system calls as constant C data."""

import sys
from collections.abc import Iterator
from pathlib import Path


def _header() -> Iterator[str]:
    from underglass.engine.calls.compiler import compile_call
    from underglass.engine.calls.layouts import CallPrograms
    from underglass.engine.calls.nodes import Nodes, Operation
    from underglass.linux.syscall_queues import SUBMISSION
    from underglass.linux.syscalls import SYSCALLS

    nodes = Nodes()
    calls = {number: compile_call(nodes, call.name, call.arguments) for number, call in SYSCALLS.items()}
    submission = compile_call(nodes, "io_uring_enter", [SUBMISSION])
    unknown = CallPrograms(known=nodes.add(Operation.UNKNOWN))
    if len(nodes.nodes) > 1 << 16:
        sys.exit("the table of system calls has more nodes than an operand can number")

    yield "/* Generated from underglass.linux.syscalls. */"
    yield "enum operation {" + ", ".join(f"{each.name} = {each.value}" for each in Operation) + "};"
    yield f"enum {{ SUBMISSION_PROGRAM = {submission.before} }};"
    yield "static const struct ug_call_programs programs[] = {"
    rows = (calls.get(number, unknown) for number in range(max(calls) + 1))
    yield from (f"{{{row.known}, {row.before}, {row.after}}}," for row in rows)
    yield "};\nstatic const struct ug_call_node nodes[] = {"
    yield from (
        f"{{{each.operation.name}, {each.size}, {each.a}, {each.b}, {each.c}}}," for each in nodes.nodes
    )
    yield "};\nstatic const char names[] ="
    yield from (f'"{name}\\0"' for name in nodes.names.decode().split("\0"))
    yield ";\n"


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[3])
    Path(sys.argv[1]).write_text("\n".join(_header()))
