"""What snippets.py and runtime/snippets.c share."""

from underglass.layout import SharedStruct, i32, u32, u64

# One file in memory, which every process of a run maps: code, then state, then the threads' Records.
AREA_STATE = 64 << 20
AREA_RECORDS = 1 << 30
AREA_SIZE = 2 << 30
RECORDS_SIZE = 256 << 10

# The argument of ASK_SNIPPETS.
NEED_AREA, NO_AREA, NEED_RECORDS = range(3)


class SnippetSite(SharedStruct):
    """The data of a site that runs a snippet."""

    code: u32  # its offset in the area
    tag: i32


class Records(SharedStruct):
    """What one thread has emitted. Each record that follows is an emitter's number and its fields."""

    used: u64  # bytes of whole records
