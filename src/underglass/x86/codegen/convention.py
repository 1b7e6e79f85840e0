"""Where a function's arguments and result are (System V x86-64 ABI, 3.2.3; Go's internal ABI)."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from underglass.x86.codegen.registers import ARGUMENTS, R8, R9, R10, R11, RAX, RBX, RCX, RDI, RDX, RSI, XMM0


class Convention(NamedTuple):
    integer_arguments: tuple[int, ...]
    float_arguments: tuple[int, ...]
    integer_results: tuple[int, ...]
    float_results: tuple[int, ...]


_GO_INTEGERS = (RAX, RBX, RCX, RDI, RSI, R8, R9, R10, R11)
_GO_FLOATS = tuple(range(XMM0, XMM0 + 15))
C = Convention(ARGUMENTS, tuple(range(XMM0, XMM0 + 8)), (RAX, RDX), (XMM0, XMM0 + 1))
GO = Convention(_GO_INTEGERS, _GO_FLOATS, _GO_INTEGERS, _GO_FLOATS)


class Scalar(NamedTuple):
    offset: int
    size: int
    is_float: bool


class Shape(NamedTuple):
    """A value as the convention sees it. The scalars matter only up to LARGEST_IN_REGISTERS."""

    size: int
    scalars: tuple[Scalar, ...]
    alignment: int = 8


LARGEST_IN_REGISTERS = 16
# A register for each eight bytes, or an offset from the first argument on the stack.
Location = tuple[int, ...] | int


def locate_result(shape: Shape) -> tuple[int, ...] | None:
    """None if the caller passes the address of the result, which the function then returns."""
    return _take(shape, list(C.integer_results), list(C.float_results))


def locate_arguments(shapes: Iterable[Shape], result: Shape | None = None) -> Iterator[Location]:
    integers, floats = list(C.integer_arguments), list(C.float_arguments)
    if result and locate_result(result) is None:
        integers.pop(0)
    stack = 0
    for shape in shapes:
        registers = _take(shape, integers, floats)
        if registers is None:
            stack += -stack % max(shape.alignment, 8)
            yield stack
            stack += shape.size
        else:
            yield registers


def _take(shape: Shape, integers: list[int], floats: list[int]) -> tuple[int, ...] | None:
    if shape.size > LARGEST_IN_REGISTERS or any(scalar.offset % scalar.size for scalar in shape.scalars):
        return None
    is_float: dict[int, bool] = {}
    for scalar in sorted(shape.scalars):
        is_float[scalar.offset // 8] = is_float.get(scalar.offset // 8, True) and scalar.is_float
    classes = list(is_float.values())
    if classes.count(False) > len(integers) or classes.count(True) > len(floats):
        return None
    return tuple((floats if wants_float else integers).pop(0) for wants_float in classes)
