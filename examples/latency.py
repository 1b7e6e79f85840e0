"""A histogram of the time that each call of one function takes.

    FUNCTION=sqlite3_step underglass probe examples/latency.py -- sqlite3 my.db 'select ...'

A call that an exception or a longjmp ends is not counted.
"""

import os

import underglass as ug

program: ug.Process

started = ug.HashMap()
nanoseconds = ug.Histogram()


@ug.snippet
def on_entry(call):
    started[call.stack_pointer] = ug.clock()


@ug.snippet
def on_exit(call):
    if call.stack_pointer in started:  # not so for a call that began before we attached
        nanoseconds.add(ug.clock() - started.pop(call.stack_pointer))


function = program.function(os.environ.get("FUNCTION", "write"))  # noqa: F821
with program.batch():  # noqa: F821
    function.entry.insert(on_entry)
    function.exit.insert(on_exit)


def report():
    print(f"{nanoseconds.count:,} calls of {function.name}, in nanoseconds:\n{nanoseconds}")
