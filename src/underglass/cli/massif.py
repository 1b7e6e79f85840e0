"""`underglass massif`: profiles the heap, and ends with a chart and the call paths that hold the peak."""

from underglass.cli import engine


def main(arguments: list[str]) -> int:
    return engine.main(["--tool=massif", *arguments], friendly=True)
