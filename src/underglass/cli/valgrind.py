"""`underglass valgrind`, which is also `underglass-valgrind`: the engine's tools, with Valgrind's options."""

from underglass.cli import engine


def main(arguments: list[str]) -> int:
    return engine.main(arguments)
