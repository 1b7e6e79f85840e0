"""`underglass callgrind`: profiles calls, and ends with the costliest functions and lines."""

from underglass.cli import engine


def main(arguments: list[str]) -> int:
    return engine.main(["--tool=callgrind", *arguments], friendly=True)
