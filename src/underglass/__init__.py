"""Watch and change native Linux programs, without their source.

The names in `__all__` are the public API. Each is imported when it is first used.
"""

from importlib import import_module

TYPE_CHECKING = False  # importing typing would slow the start of every command
if TYPE_CHECKING:
    from underglass.api.binary import Binary
    from underglass.api.functions import Block, CallSite, Function, Instruction, Loop
    from underglass.api.points import Patch, Point
    from underglass.api.program import Module, Program
    from underglass.errors import UnderglassError, UnderglassWarning
    from underglass.patch.saved_state import read_state
    from underglass.tools.trace.iterator import Call, Trace, trace

__all__ = ["Call", "Trace", "UnderglassError", "UnderglassWarning", "trace"]
__all__ += ["Binary", "Block", "CallSite", "Function", "Instruction", "Loop", "Module", "Patch", "Point"]
__all__ += ["Program", "read_state"]

_HOMES = {
    "api.binary": ("Binary",),
    "api.functions": ("Block", "CallSite", "Function", "Instruction", "Loop"),
    "api.points": ("Patch", "Point"),
    "api.program": ("Module", "Program"),
    "patch.saved_state": ("read_state",),
    "errors": ("UnderglassError", "UnderglassWarning"),
    "tools.trace.iterator": ("Call", "Trace", "trace"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"underglass.{module}"), name)
    raise AttributeError(f"module 'underglass' has no attribute '{name}'")


def __dir__() -> list[str]:
    return list(__all__)
