"""Run a program on the allocator in bump.c: python own_malloc.py PROGRAM [ARGUMENT...]

Patching reaches the calls inside libc too, and works on a static program that has its symbols.
"""

import sys
from pathlib import Path

import underglass as ug

with ug.interpose(sys.argv[1:], Path(__file__).with_name("bump.c"), via="patch") as run:
    sys.exit(run.wait())
