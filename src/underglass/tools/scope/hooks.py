"""scope's hooks, in the form that each mechanism needs."""

from importlib import import_module
from importlib.util import find_spec

from underglass.analysis.interposition.hooks import Hooks, Via
from underglass.errors import ProcessError
from underglass.tools.scope.layouts import WANTS_CONSOLE


def hooks_for(via: Via, console: bool) -> Hooks:
    name, setting = f"{__package__}._{via}", WANTS_CONSOLE * console
    if not (built := find_spec(name)):
        raise ProcessError("scope's hooks are built only for x86-64; run it on such a machine")
    if via == "preload":
        return Hooks(library=built.origin, setting=setting)
    return Hooks(import_module(name).IMAGE, setting=setting)
