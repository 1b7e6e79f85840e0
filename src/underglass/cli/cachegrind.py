"""`underglass cachegrind`: simulates the caches, and ends with the worst functions and lines."""

from underglass.cli import engine


def main(arguments: list[str]) -> int:
    return engine.main(["--tool=cachegrind", "--cache-sim=yes", *arguments], friendly=True)
