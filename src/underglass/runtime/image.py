"""Freestanding code that is ready to be copied to any page of a target."""

from typing import NamedTuple


class Image(NamedTuple):
    """Offsets count from the start of the code. An image needs no relocation."""

    code: bytes  # with the constants; to be mapped readable and executable
    data: bytes  # to be mapped writable, and followed by zeros up to `size`
    data_offset: int  # a multiple of the page size
    size: int
    symbols: dict[str, int]  # the offset of each name that starts with ug_
