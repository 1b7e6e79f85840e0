"""Prototypes of functions, from files in the syntax of ltrace.conf: the user's and our own."""

from underglass.tools.trace.prototypes.library import PrototypeLibrary

__all__ = ["PrototypeLibrary"]
