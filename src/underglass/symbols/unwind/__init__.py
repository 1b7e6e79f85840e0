"""Stack unwinding: compact tables, and one walker (unwind.h) for both the controller and the target."""

from underglass.symbols.unwind.stacks import Frame, LoadedModule, Unwinder
from underglass.symbols.unwind.tables import build_directory, build_table

__all__ = ["Frame", "LoadedModule", "Unwinder", "build_directory", "build_table"]
