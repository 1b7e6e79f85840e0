"""Watch and change native Linux programs, without their source.

The public API is listed once, in __init__.pyi. Each name is imported when it is first used.
"""

from importlib import import_module


def _read_homes() -> dict[str, str]:
    """The module of each name. Importing ast or re for this would slow the start of every command."""
    with open(__file__.rpartition(".")[0] + ".pyi", "rb") as stub:
        statements = stub.read().decode().split("\nfrom ")[1:]
    return {
        rest.split()[0].rstrip(","): statement.split()[0]
        for statement in statements
        for rest in statement.split(" as ")[1:]
    }


_HOMES = _read_homes()
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'underglass' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
