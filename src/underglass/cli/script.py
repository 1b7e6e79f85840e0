"""Runs a user's script on a program."""

import os
import sys
import traceback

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
    names.update(__name__="__main__", __file__=path)
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        exec(code, names)
    except SnippetError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = [frame.lineno for frame in frames if frame.filename == path][-1]
        kind = "" if isinstance(error, UnderglassError) else f"{type(error).__name__}: "
        raise InputError(f"{path}:{line}: {kind}{error}") from None
    return names
