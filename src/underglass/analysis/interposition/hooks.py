"""What a tool puts into a program."""

from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import TYPE_CHECKING, Literal, NamedTuple

from underglass.runtime.image import Image as Image

if TYPE_CHECKING:
    from underglass.analysis.calls.stacks import Stacks
    from underglass.analysis.interposition.target import InterposedTarget

Via = Literal["preload", "got", "patch"]
MECHANISMS: tuple[Via, ...] = ("preload", "got", "patch")
ENTRY_PREFIX = "ug_interpose_"


class SystemCalls(NamedTuple):
    """The numbers for ug_before_system_call and for ug_after_system_call."""

    before: frozenset[int]
    after: frozenset[int]


class Hooks(NamedTuple):
    """One source, built as meson.build says. A mechanism needs only its own form."""

    image: Image | None = None  # for got and patch
    library: str | None = None  # the path, for preload
    stacks: "Stacks | None" = None  # for hooks that define ug_stack_tables; it names the frames too
    setting: int = 0  # for the hooks, which find it in each struct ug_thread
    has_ifuncs: bool = False  # it may hook one, so patch must hear of modules before their resolvers run
    has_hooks: bool = True  # False for any other library, which sends nothing
    target: "Callable[..., InterposedTarget] | None" = None  # makes a tool's own, for got and patch

    @property
    def functions(self) -> list[str]:
        symbols = self.image.symbols if self.image else ()
        return [each.removeprefix(ENTRY_PREFIX) for each in symbols if each.startswith(ENTRY_PREFIX)]

    @property
    def system_calls(self) -> SystemCalls | None:
        if not (image := self.image) or "ug_calls_after" not in image.symbols:
            return None
        code = memoryview(image.code)
        lists = (code[image.symbols[f"ug_calls_{when}"] :] for when in SystemCalls._fields)
        return SystemCalls(*(frozenset(_numbers(each)) for each in lists))


def _numbers(data: memoryview) -> Iterator[int]:
    """Those of the array that `data` starts with, which ends with -1."""
    return takewhile(lambda number: number != -1, data[: len(data) & ~3].cast("i"))
