"""What a rewritten file needs in order to keep its state in a file. See saving.c."""

from ctypes import c_char
from typing import Annotated

from underglass.layout import SharedStruct, i64, u32, u64

LONGEST_PATH = 1024


class SavedHeader(SharedStruct):
    """The start of the state, in memory and in its file. `magic` and `version` never move."""

    magic: Annotated[bytes, c_char * 20]
    version: u32
    description_offset: u64  # JSON, which ends the file but for zeros
    description_size: u64


class Saving(SharedStruct):
    """In private memory."""

    distance: i64  # from here to the SavedHeader, which starts a page
    size: u64  # of the state; a multiple of the page size
    done: u32
    numbered: u32  # the process id goes between the two parts of the path
    before: Annotated[bytes, c_char * LONGEST_PATH]
    after: Annotated[bytes, c_char * LONGEST_PATH]
