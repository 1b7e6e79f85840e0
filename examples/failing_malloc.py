"""Fail each of a program's calls to malloc in turn, and list those that crash it.

    python examples/failing_malloc.py PROGRAM [ARGUMENT...]

Calls from libraries count too. calloc and realloc never fail, and threads may change the order between runs.
"""

import itertools
import signal
import sys

import underglass as ug

remaining = ug.Variable()


@ug.snippet
def fail_in_turn(call):
    remaining.value -= 1
    if remaining.value == 0:
        call.args[0] = -1  # too large, so malloc itself gives NULL and sets errno
        ug.stop()


for turn in itertools.count(1):
    remaining.value = turn
    with ug.launch(sys.argv[1:]) as process:
        process.function("malloc").entry.insert(fail_in_turn)
        failure = process.wait()
        if isinstance(failure, ug.Exited):
            break
        while isinstance(outcome := process.wait(), ug.Stopped):
            pass
    if outcome.status < 0:
        caller = next(frame for frame in failure.stack if frame.address != failure.registers["rip"])
        print(f"call {turn}, from {caller}: {signal.Signals(-outcome.status).name}")
print(f"{turn - 1} calls were failed")
