def take(
    ring: memoryview,
    messages: list[tuple[int, int, int, int, int, int, bytes]],
    until: int,
    now: int,
    period: float,
    /,
) -> tuple[int, bool]:
    """Append the messages up to the tick `until`, which is `now`. Gives the new tail, and any damage."""

def ticks() -> int: ...
