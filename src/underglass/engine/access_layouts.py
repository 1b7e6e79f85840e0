"""An Access, for runtime/accesses.c."""

from underglass.layout import SharedStruct, u8, u16

# As the kinds and the files of masks in x86/accesses.py. A plain access is one lane.
ACCESS_PLAIN, ACCESS_MASKED, ACCESS_PACKED, ACCESS_GATHERED, ACCESS_BIT_STRING, ACCESS_TABLE, ACCESS_LINE = (
    range(7)
)
ACCESS_MASK_NONE, ACCESS_MASK_OPMASK, ACCESS_MASK_VECTOR, ACCESS_MASK_MMX = range(4)
MOST_LANES = 64


class Access(SharedStruct):
    size: u16  # of a lane
    count: u8
    reads: u8
    writes: u8
    number: u8  # among the accesses of its instruction
    kind: u8
    mask_file: u8
    mask: u8
    mask_bits: u8
    index: u8
    index_size: u8
    scale: u8
    padding: u8
