"""Checks what a user says about a program to start."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from underglass.errors import InputError
from underglass.linux import proc
from underglass.process.starting import Command, environment_block

Path = str | os.PathLike[str]
Stream = int | IO[Any] | None
_STDOUT, _DEVNULL = -2, -3  # as in subprocess, which is slow to import
_COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")  # PEP 538


@contextmanager
def command_for(
    command: Sequence[Path],
    env: Mapping[str, str] | None,
    cwd: Path | None,
    stdin: Stream,
    stdout: Stream,
    stderr: Stream,
) -> Iterator[Command]:
    """Its descriptors stay open for the `with` block."""
    if isinstance(command, str | bytes | os.PathLike):
        raise InputError(f"the command is {command!r}; give a list such as ['ls', '-l']")
    for word in command:
        if not isinstance(word, str | bytes | os.PathLike):
            raise InputError(f"the command holds {word!r}; give strings or paths")
    environment = environment_block(_own_environment() if env is None else env)
    directory = None if cwd is None else os.fspath(cwd)
    with ExitStack() as opened:
        source, output = _descriptor(stdin, 0, opened), _descriptor(stdout, 1, opened)
        streams = source, output, output if stderr == _STDOUT else _descriptor(stderr, 2, opened)
        yield Command([os.fsdecode(each) for each in command], environment, directory, streams)


def _descriptor(stream: Stream, default: int, opened: ExitStack) -> int:
    if stream is None:
        return default
    if stream == _DEVNULL:
        return opened.enter_context(open(os.devnull, "r+b", buffering=0)).fileno()
    with suppress(AttributeError, OSError, ValueError):
        descriptor = stream if isinstance(stream, int) else stream.fileno()
        os.fstat(descriptor)
        return descriptor
    name = "subprocess.PIPE" if stream == -1 else repr(stream)
    raise InputError(f"{name} has no open descriptor for the program; give a file, or an end of os.pipe()")


def _own_environment() -> dict[str, str]:
    """Without the LC_CTYPE that Python sets for itself."""
    variables = dict(os.environ)
    if variables.get("LC_CTYPE") in _COERCED_LOCALES and not any(
        entry.startswith(b"LC_CTYPE=") for entry in proc.environment(os.getpid())
    ):
        del variables["LC_CTYPE"]
    return variables
