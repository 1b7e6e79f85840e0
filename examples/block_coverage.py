"""Show which basic blocks of a program a run reaches: python block_coverage.py PROGRAM [ARGUMENT...]

It runs a rewritten copy, so the program's own path differs. Libraries are not covered.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import underglass as ug

program, *arguments = sys.argv[1:]
binary = ug.Binary(program)
blocks = [block for function in binary.functions() for block in function.blocks]
points = [block.entry for block in blocks]
reached = ug.Array(len(blocks))


@ug.snippet
def mark(call):
    reached[call.tag] = 1


binary.insert(mark, points)
with tempfile.TemporaryDirectory() as folder:
    copy, state = Path(folder, Path(program).name), Path(folder, ".state")
    left_out = set(binary.write(copy, state=state, partial=True))
    subprocess.run([copy, *arguments], check=False)
    saved = ug.read_state(state)["reached"]

marks = {}
for block, point, was_reached in zip(blocks, points, saved, strict=True):
    if point not in left_out:
        marks.setdefault(block.function, []).append(was_reached)
for function, row in marks.items():
    print(f"{sum(row):5} of {len(row):<5} {function.name}")
