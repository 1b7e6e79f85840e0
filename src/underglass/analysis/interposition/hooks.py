"""What a tool puts into a program."""

from typing import TYPE_CHECKING, Literal, NamedTuple

from underglass.runtime.image import Image as Image

if TYPE_CHECKING:
    from underglass.analysis.calls.stacks import Stacks

Via = Literal["preload", "got", "patch"]
MECHANISMS: tuple[Via, ...] = ("preload", "got", "patch")
ENTRY_PREFIX = "ug_interpose_"


class SystemCalls(NamedTuple):
    """The numbers for ug_before_system_call and for ug_after_system_call."""

    before: frozenset[int] = frozenset()
    after: frozenset[int] = frozenset()


class Hooks(NamedTuple):
    """One source, built as meson.build says. A mechanism needs only its own form."""

    image: Image | None = None  # for got and patch
    library: str | None = None  # the path, for preload
    left_out: frozenset[str] = frozenset()  # functions of the image that are not to be hooked
    system_calls: SystemCalls = SystemCalls()  # only patch sees them
    stacks: "Stacks | None" = None  # for ug_stack; it names the frames too
    setting: int = 0  # for the hooks, which find it in each struct ug_thread
    reports: bool = True  # False for a library that is not built from hooks

    @property
    def functions(self) -> list[str]:
        symbols = self.image.symbols if self.image else ()
        names = (each.removeprefix(ENTRY_PREFIX) for each in symbols if each.startswith(ENTRY_PREFIX))
        return [name for name in names if name not in self.left_out]
