"""Give a running server a corrected function, and leave.

    cc -shared -fPIC fix.c -o libfix.so
    python examples/hot_fix.py PID libfix.so FUNCTION

Calls in progress finish in the old code. Copies that the compiler inlined are not replaced.
"""

import sys

import underglass as ug

pid, path, name = sys.argv[1:]

with ug.attach(int(pid)) as process:
    broken = process.function(name)
    library = process.load_library(path)
    process.replace(broken, process.function(name, library.path))
    process.detach(keep_patches=True)
