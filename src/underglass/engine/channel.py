"""The controller's side of one process's mailbox."""

from collections.abc import Callable

from underglass.engine import layouts
from underglass.engine.layouts import Slot
from underglass.errors import ProcessError
from underglass.linux import _native

_PATIENCE = 50  # milliseconds between checks that the process is still there


class Overwritten(ProcessError):
    """The process cannot be talked to any more."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"the program wrote over {what}, and cannot go on; look for a store through a wild pointer, "
            "among memcheck's invalid writes"
        )


class Mailbox:
    """Only the thread that has called `hold` may use it. `is_alive` is asked after a silence."""

    def __init__(self, memory: memoryview, index: int, is_alive: Callable[[], bool]) -> None:
        self.memory = memory
        self._offset = index * Slot.SIZE
        self.slot = Slot.from_buffer(memory, self._offset)
        self._is_alive = is_alive

    def hold(self) -> None:
        """From now on, the process can tell if this thread ends."""
        _native.hold_futex(self.memory, self._offset + Slot.offset("server"))

    def release(self) -> None:
        """The process has gone, and another may have the slot."""
        _native.hold_futex(self.memory, -1)
        self.slot.used = 0

    def receive(self) -> Slot:
        """Raises ProcessLookupError if the process has gone, and Overwritten if this is no question."""
        while self.slot.turn == layouts.TURN_OF_TARGET:
            was_woken = _native.wait_futex(self.memory, self._offset, layouts.TURN_OF_TARGET, _PATIENCE)
            if not was_woken and not self._is_alive():
                raise ProcessLookupError
        question = Slot.from_buffer_copy(self.slot)
        if (
            question.kind + question.guest + sum(question.arguments[:]) + question.seal
        ) % 2**64 != layouts.SEALED:
            raise Overwritten("the engine's mailbox")
        return question

    def send(self, is_answer: bool, answer: int, function: int = 0, arguments: tuple[int, ...] = ()) -> None:
        slot = self.slot
        slot.kind, slot.answer, slot.function, slot.seal = is_answer, answer, function, 0
        slot.arguments[: len(arguments)] = arguments
        slot.turn = layouts.TURN_OF_TARGET
        _native.wake_futex(self.memory, self._offset)
