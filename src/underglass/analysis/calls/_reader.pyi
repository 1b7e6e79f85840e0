from collections.abc import Callable

class Reader:
    def __init__(
        self,
        output: int,
        stamp: int,
        durations: bool,
        addresses: bool,
        indent: int,
        column: int,
        all_ids: bool,
        bare_ids: bool,
        stack_depth: int,
        describe_frame: Callable[[int, int], bytes] | None,
        /,
    ) -> None: ...
    def define(self, opening: bytes, resuming: bytes, program: bytes, /) -> None:
        """Add the callee with the next id."""

    def read(self, rings: tuple[memoryview, ...], notes: bytes, until: int, /) -> tuple[int, bytes]:
        """Take the records up to a time. Gives their number and the output."""

    def finish(self) -> tuple[int, bytes]:
        """Gives the number of damaged records and the last of the output."""

    def total(self, callee: int, /) -> tuple[int, float]:
        """Calls and seconds."""

def ticks() -> int: ...
def capture(program: bytes, memory: int, arguments: tuple[int, ...], result: int | None, /) -> bytes:
    """A system call's values, at its entry if there is no result. `memory` is a descriptor."""
