"""`underglass helgrind`: finds data races, deadlocks and the misuse of locks."""

from underglass.cli import engine


def main(arguments: list[str]) -> int:
    return engine.main(["--tool=helgrind", *arguments], friendly=True)
