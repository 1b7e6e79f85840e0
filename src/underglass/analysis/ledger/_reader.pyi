from collections.abc import Callable

def scan(
    memory: int,
    page_map: int,
    settings: bytes,
    leaves: bytes,
    regions: bytes,
    values: bytes,
    resume: Callable[[], None],
    /,
) -> tuple[bytes, bytes]:
    """A LeakResult and its LossRecords. `leaves` has the base and the address of each, sorted.

    `resume` is called if the rest can be done on a copy.
    """
