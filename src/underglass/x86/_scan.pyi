from mmap import mmap

TAKEN: int
MOST_SEGMENTS: int

def references(
    file: bytes | mmap,
    segments: tuple[tuple[int, int, int, bool], ...],
    start: int,
    end: int,
    fixed: bool,
    with_calls: bool,
    /,
) -> bytearray: ...
def slot_uses(code: memoryview, address: int, low: int, high: int, /) -> list[tuple[int, int, int]]: ...
