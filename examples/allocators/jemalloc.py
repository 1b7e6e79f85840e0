"""Run a program on jemalloc, and have that print its statistics: python jemalloc.py PROGRAM [ARGUMENT...]

The path is Debian's, from the package libjemalloc2. A static program loads no library, and keeps its own.
"""

import os
import sys

import underglass as ug

JEMALLOC = "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2"

environment = {**os.environ, "MALLOC_CONF": "stats_print:true,stats_print_opts:gmdablxe"}
with ug.interpose(sys.argv[1:], JEMALLOC, via="preload", env=environment) as run:
    sys.exit(run.wait())
