"""The exceptions and the warning that users see. Each message names the cause and the remedy."""

import warnings


class UnderglassError(Exception):
    """An expected failure. The command line prints its message as one line, with no traceback."""


class ElfError(UnderglassError):
    """A file is not ELF, is for another machine, or is damaged."""


class DwarfError(UnderglassError):
    """Debug information is damaged or does not belong to its program."""


class ProcessError(UnderglassError):
    """A program cannot be started, or a process cannot be attached to or controlled."""


class PatchError(UnderglassError):
    """Code cannot be instrumented at the place that was asked for."""


class SnippetError(UnderglassError):
    """A snippet uses Python that cannot be compiled to machine code."""


class InputError(UnderglassError):
    """An option, a filter or a file that the user wrote cannot be understood."""


class ToolError(UnderglassError):
    """A tool for the engine asks for something that cannot be done."""


class UnderglassWarning(UserWarning):
    """Work goes on, but something is left out or is slow."""


def warn(message: str) -> None:
    warnings.warn(message, UnderglassWarning, stacklevel=2)


def printable(text: str) -> str:
    """For a terminal. A name that comes from a target may hold anything."""
    return text if text.isprintable() else "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)
