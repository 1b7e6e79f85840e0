"""Runs a user's script on a program."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from underglass.errors import InputError, SnippetError, UnderglassError


def run_script(path: str, **names: object) -> dict[str, object]:
    """Run it as `python PATH` would, with `names` among its globals, and give those.

    Any failure becomes an UnderglassError that starts with the script's file and line.
    """
    try:
        with open(path, "rb") as file:
            code = compile(file.read(), path, "exec", dont_inherit=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give a Python script") from None
    except (SyntaxError, ValueError) as error:
        line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise InputError(f"{path}:{line}: {cause}; give a Python script") from None
    name = str(names.get("__name__", "__main__"))
    sys.modules[name] = script = ModuleType(name)
    vars(script).update(names, __file__=path)
    sys.argv = [path]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    with script_errors(path):
        try:
            exec(code, vars(script))
        except SystemExit as ending:
            if ending.code not in (None, 0):  # else it is only the script's end, as in sys.exit(main())
                raise
    return vars(script)


@contextmanager
def script_errors(path: str) -> Iterator[None]:
    """What the script's own code raises in this block becomes an error with its file and line."""
    try:
        yield
    except (SnippetError, BrokenPipeError):
        raise
    except Exception as error:
        import traceback

        lines = [it.lineno for it in traceback.extract_tb(error.__traceback__) if it.filename == path]
        if not lines:
            raise
        kind = "" if isinstance(error, UnderglassError) else f"{type(error).__name__}: "
        located = InputError(f"{path}:{lines[-1]}: {kind}{error}")
        located.__notes__ = getattr(error, "__notes__", [])
        raise located from None
