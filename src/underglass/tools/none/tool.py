"""Runs a program as translated code, and only reports a fatal signal."""

from underglass import Tool
from underglass.tools.none.options import Settings


class Nothing(Tool):
    name = "none"
    title = "Nulgrind, the engine with no tool"


def make(settings: Settings, friendly: bool) -> Tool:
    return Nothing()
