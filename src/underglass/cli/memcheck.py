"""`underglass memcheck`: finds memory errors and leaks, and shows each with its line of source."""

from underglass.cli import engine


def main(arguments: list[str]) -> int:
    return engine.main(["--tool=memcheck", "--leak-check=full", *arguments], friendly=True)
