"""The base class of tools."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from underglass.runtime.image import Image

if TYPE_CHECKING:
    from underglass.engine.blocks import GuestBlock
    from underglass.engine.events import Event
    from underglass.engine.guests import GuestProcess, GuestThread
    from underglass.symbols.module import Module


class Tool:
    """Watches a program under the engine. As it is, it does nothing; override what you need.

    One object serves all the processes of a run. Its methods are called one at a time, on threads of the
    engine's, while the thread of the program that they concern waits. An exception in one ends the run.
    """

    name = "tool"
    """As suppressions and XML have it."""

    title = "A tool for underglass"
    """The first line of its report."""

    suppressions: Sequence[str] = ()
    """The paths of its default suppression files."""

    shadow = False
    """Whether to reserve shadow memory."""

    fixed_addresses = False
    """Whether to turn address randomisation off, so that runs repeat. The program's children inherit that."""

    local_size = 0
    """The bytes of storage that each thread has for the tool."""

    counts = True
    """Whether to reserve address space for counters."""

    events: Collection[str] = ()
    """The kinds of Event that `on_event` gets."""

    helper_events: Collection[str] = ()
    """The kinds that `ug_on_event` gets, in the image."""

    @property
    def image(self) -> Image:
        """The engine's runtime, with the tool's helpers if it has any."""
        from underglass.engine._image import IMAGE

        return IMAGE

    @property
    def cache_key(self) -> object:
        """If not None, translations are kept on disk, and `instrument` does not see their blocks again.

        Its `repr` must then tell all that `instrument` depends on, but for the block and the tool's own file.
        """
        return () if type(self).instrument is Tool.instrument else None

    def instrument(self, block: "GuestBlock") -> None:
        """Attach probes. The result may serve any process that loads the block's module, at any address."""

    def start(self, process: "GuestProcess", parent: "GuestProcess | None") -> None:
        """Before a program's first instruction; or in the child of a fork, which has `parent`'s memory.

        The parent may have finished already, so keep what children inherit past `finish`.
        """

    def on_module(self, process: "GuestProcess", module: "Module") -> None:
        """A program or library is mapped, and has not been relocated."""

    def on_event(self, thread: "GuestThread", event: "Event") -> None: ...

    def on_message(self, thread: "GuestThread", first: int, second: int, third: int) -> int:
        """Answer a helper's `ug_message`."""
        return 0

    def before_exec(self, process: "GuestProcess") -> None:
        """The last chance to read the process, if the exec succeeds."""

    def finish(self, process: "GuestProcess") -> None:
        """Once for each `start` that returned. See `GuestProcess.thread` for whether it can still be read."""
