"""Show who asks malloc for more than a mebibyte. Every other call costs a few nanoseconds.

    python examples/conditional_breakpoint.py PROGRAM [ARGUMENT...]

Memory from calloc, realloc and mmap is not seen.
"""

import sys

import underglass as ug


@ug.snippet
def if_large(call):
    if call.args[0] > 1 << 20:
        ug.stop()


with ug.launch(sys.argv[1:]) as process:
    process.function("malloc").entry.insert(if_large)
    while isinstance(outcome := process.wait(), ug.Stopped):
        print(f"{outcome.registers['rdi']:,} bytes: {outcome}", flush=True)
