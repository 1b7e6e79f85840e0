"""What wrapping.py and runtime/wrapping.c share."""

from ctypes import c_uint64
from typing import Annotated

from underglass.layout import SharedStruct, u32, u64

# In a thread's block: the heads of chains of its pending calls, picked by the address of the return address.
PENDING_CALLS = 0x6000
PENDING_MASK = 0x1FF8

WRAP_FOLLOWS = 1  # the call is kept until it returns
WRAP_RESOLVER = 2  # the site is an IFUNC's resolver
WRAP_STAND_IN = 4  # the site stands for the function that a resolver chose
BY_METHOD = 1 << 31  # in a hook: the rest is the offset of a method's name from the Wrap


class WrappedCall(SharedStruct):
    """One call of a wrapped function. Hooks may change `note` and, at the return, `result`."""

    arguments: Annotated[list[int], c_uint64 * 6]  # those in general registers, as they were at the entry
    result: u64
    function: u64  # its runtime address
    return_address: u64
    tag: u64
    note: u64  # the tool's own, from the entry to the return; 0 at first


class Wrap(SharedStruct):
    """The data of the site at a function's entry. A hook is 0, an offset in the image, or BY_METHOD."""

    tag: u64
    enter: u32
    leave: u32
    number: u32  # tells it from other wraps of the function
    flags: u32
    distance: u64  # from a resolver to the address that stands in for its choice
