"""The code that runs in line. It only looks for zeros; all else is left to helpers."""

from collections.abc import Iterator

from underglass import ProbeCode, Value, probe
from underglass.analysis.definedness.facts import RED_ZONE_SIZE
from underglass.analysis.errors.layouts import LOCAL_SIZE
from underglass.tools.memcheck.layouts import CAREFUL, Checking

Runs = tuple[tuple[int, int], ...]  # the start and size of each, from the probe's input

_DIRTY, _OLD_SP, _USED_RED_ZONE = (
    LOCAL_SIZE + Checking.offset(it) for it in ("dirty", "old_sp", "used_red_zone")
)
_ALL_UNDEFINED = -1
MOST_POISONED_IN_LINE = 96  # bytes


def _pieces(runs: Runs) -> Iterator[tuple[int, int]]:
    """Of 1, 2, 4 or 8 bytes. The last of a run may overlap the one before."""
    for start, size in runs:
        step = min(1 << size.bit_length() - 1, 8)
        yield from ((start + min(offset, size - step), step) for offset in range(0, size, step))


def _fill(code: ProbeCode, shadow: Value, runs: Runs, value: int) -> None:
    for offset, size in _pieces(runs):
        code.store(shadow + offset, value, size)


def _leave_unless_zero(code: ProbeCode, shadow: Value, runs: Runs, helper: str | None = None) -> None:
    for offset, size in _pieces(runs):
        with code.when(code.load(shadow + offset, size) != 0):
            code.call(helper) if helper else code.switch(CAREFUL)


def _call_if_dirty(code: ProbeCode, registers: int, helper: str) -> None:
    for half in range(2):
        if bits := registers >> 32 * half & 0xFFFF_FFFF:
            with code.when(code.load(code.local + _DIRTY + 4 * half, 4) & bits != 0):
                code.call(helper)


@probe
def enter_block(code: ProbeCode, registers: int) -> None:
    _call_if_dirty(code, registers, "dirty_block")


@probe
def load(code: ProbeCode, runs: Runs) -> None:
    _leave_unless_zero(code, code.shadow(code.input), runs)


@probe
def store(code: ProbeCode, runs: Runs) -> None:
    _leave_unless_zero(code, code.shadow(code.input), runs, "first_store")


@probe
def store_to_stack(code: ProbeCode, runs: Runs) -> None:
    _fill(code, code.shadow(code.input), runs, 0)


@probe
def be_careful(code: ProbeCode) -> None:
    code.switch(CAREFUL)


@probe
def step(code: ProbeCode, registers: int, size: int, helper: str) -> None:
    """In the careful variant, for an instruction with one plain access of `size` bytes, or none."""
    if size:
        _leave_unless_zero(code, code.shadow(code.input), ((0, size),), helper)
    _call_if_dirty(code, registers, helper)


# Whatever lies below the red zone is undefined. It was made so when its frame was given up, or else when a
# new frame finds that it is not.


@probe
def grow(code: ProbeCode, pushed: int, reserved: int) -> None:
    """Some pushes of defined values, and then room for variables."""
    shadow = code.shadow(code.register("rsp"))
    _fill(code, shadow, ((-pushed, pushed),) * bool(pushed), 0)
    if reserved:
        with code.when(code.load(shadow + (-pushed - reserved - RED_ZONE_SIZE)) != _ALL_UNDEFINED):
            code.call("new_frame")


@probe
def shrink(code: ProbeCode, popped: Runs, size: int) -> None:
    """The stack pointer will rise by `size`. What it passes over stays valid, in the red zone."""
    shadow = code.shadow(code.register("rsp"))
    _leave_unless_zero(code, shadow, popped)
    if size > MOST_POISONED_IN_LINE:
        code.call("shrink")
    else:
        _fill(code, shadow, ((-RED_ZONE_SIZE, size),), _ALL_UNDEFINED)
        code.store(code.local + _USED_RED_ZONE, 1, 4)


@probe
def leave_function(code: ProbeCode, popped: Runs, size: int) -> None:
    """The same, up to a return, after which nothing below the stack pointer is valid."""
    shadow = code.shadow(code.register("rsp"))
    _leave_unless_zero(code, shadow, popped)
    if size > MOST_POISONED_IN_LINE:
        code.call("leave_function")
    else:
        _fill(code, shadow, ((0, size),), _ALL_UNDEFINED)
        with code.when(code.load(code.local + _USED_RED_ZONE, 4) != 0):
            code.call("leave_function")


@probe
def use_red_zone(code: ProbeCode) -> None:
    code.store(code.local + _USED_RED_ZONE, 1, 4)


@probe
def keep_stack_pointer(code: ProbeCode) -> None:
    code.store(code.local + _OLD_SP, code.register("rsp"))
