"""`underglass rewrite`: put a script's snippets into a copy of a program or library."""

import argparse
import os

from underglass.api.binary import Binary
from underglass.cli.script import run_script
from underglass.errors import InputError, warn


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="underglass rewrite",
        description="Put snippets into a copy of a program or library. The copy runs without Python.",
    )
    parser.add_argument("script", metavar="SCRIPT.py", help="inserts them; the file is its global `program`")
    parser.add_argument("input", metavar="IN")
    parser.add_argument("-o", "--output", metavar="OUT", required=True)
    parser.add_argument(
        "--state", metavar="FILE", help="where each run keeps its counters and other state; %%p is its pid"
    )
    parser.add_argument("--partial", action="store_true", help="leave out points with no room for a jump")
    options = parser.parse_args(arguments)
    if os.path.realpath(options.output) == os.path.realpath(options.script):
        raise InputError(f"{options.output}: that is the script; give the copy another name")
    binary = Binary(options.input)
    run_script(options.script, program=binary)
    if not binary._chains.at:
        warn(f"{options.script} inserted nothing: use the global `program`, as in program.function(NAME)")
    binary.write(options.output, state=options.state, partial=options.partial)
    return 0
