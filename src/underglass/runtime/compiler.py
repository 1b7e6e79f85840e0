"""Runs the C compiler on a user's file."""

import os
import sys
from collections.abc import Iterable

from underglass.errors import UnderglassError


def compiler() -> str:
    return os.environ.get("CC") or "cc"


def installed(name: str) -> str:
    """A file of the package. In an editable install, those that the build makes lie elsewhere."""
    from importlib.resources import files

    found = files("underglass")
    for part in name.split("/"):
        found = found.joinpath(part)
    return str(found)


def compile_c(source: str, output: str, options: Iterable[str], error: type[UnderglassError]) -> None:
    """The compiler's warnings go to the standard error, and its errors into a note on `error`."""
    import shlex
    import subprocess

    try:
        command = [*shlex.split(compiler()), source, "-o", output, *options]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except (OSError, ValueError) as cause:
        raise error(
            f"{source} needs a C compiler, and {compiler()} cannot be run: "
            f"{getattr(cause, 'strerror', cause)}; install one, or name it in CC"
        ) from None
    messages = done.stderr.decode(errors="replace")
    if done.returncode:
        failure = error(f"{source} does not compile; mend what {compiler()} reports, and do without libc")
        failure.add_note(messages.rstrip())
        raise failure
    print(messages, end="", file=sys.stderr)
