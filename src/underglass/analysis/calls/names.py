"""Symbol names for matching and for showing."""

from underglass.symbols.demangle import demangle


def spellings(name: str) -> list[str]:
    """As it is in the file; and demangled, with and without its parameters."""
    full = demangle(name)
    return [name] if full == name else [name, full, demangle(name, parameters=False)]


def readable(name: str) -> str:
    return demangle(name, parameters=False)
