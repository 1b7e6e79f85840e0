"""What translated code and the engine's runtime agree on."""

from ctypes import c_uint64
from typing import Annotated

from underglass.layout import SharedStruct, u16, u32, u64

# A thread's block starts at its gs base: a Guest, the runtime's own state, then these.
SHADOW_REGISTERS = 0x8000
SHADOW_ACCESSES, SHADOW_ACCESS_STRIDE = 0x9000, 64  # for GuestInstruction.with_shadows
LOCAL_STORAGE = 0xA000  # the tool's. The counters follow it.

JUMP_TABLE_SIZE = 1 << 16  # entries, picked by the low bits of an address
HELPER_ALIGNMENT = 16
VARIANT_SHIFT = 56  # a block's key is its address, with its variant above

# A relocation is the offset at which a field ends, shifted left by 2, and one of these.
RELOCATE_DISTANCE, RELOCATE_ADDRESS, RELOCATE_NEGATED, RELOCATE_COUNTER = range(4)

# In the state of a Place. The low 16 bits are the registers whose values are in the Guest.
PLACE_STOP = 1 << 16  # at this very offset the thread may be stopped, and started anew from `address`
PLACE_LINEAR = 1 << 17  # the code from here on is as long as the original
PLACE_STATUS_SAVED = 1 << 18  # the status flags are in the Guest
PLACE_PROBE = 1 << 19  # the code is the tool's or the engine's, not the program's


class Guest(SharedStruct):
    """A thread of the program. In the runtime, this holds all its general registers."""

    registers: Annotated[list[int], c_uint64 * 16]
    pc: u64
    flags: u64  # all but the status flags
    status: u64  # those, as `lahf; seto al` leaves them in ax
    fs_base: u64
    self: u64
    stack: u64  # the top of the runtime's stack
    jump_table: u64
    enter: u64  # the routine that calls a Site's helper: r10 has the Site, and r11 its input
    enter_with_status: u64  # the same, where the status flags are still in the processor
    miss: u64  # the routine for an entry that was reached with the wrong address
    resume: u64  # where to go on after a helper; 0 to look `pc` up
    taken: u64  # whether the branch that a probe asked about is taken
    in_runtime: u32
    pending: u32  # not 0 if the thread must come to the runtime at the next block
    variant: u32
    number: u32  # counts the threads of a process from 1
    tid: u32
    acting: u32  # while a helper sets this, a fault in it is the program's
    borrows_memory: u32  # a child of vfork: another process, though its events come with its parent's
    padding: u32


class Site(SharedStruct):
    """A call of a helper. Its data follow, and then the code that goes on."""

    address: u64  # of the program's instruction
    counters: u32  # their offset from the Guest
    helper: u16  # its offset in the image, divided by HELPER_ALIGNMENT
    size: u16  # of the data


class Place(SharedStruct):
    """What translated code stands for, from the offset `start` up to the next Place."""

    start: u32
    state: u32
    address: u64
