"""How the controller talks with one process. While a thread waits for an answer, it runs calls for us."""

import time
from abc import ABC, abstractmethod
from contextlib import suppress
from itertools import chain
from threading import Condition
from typing import TYPE_CHECKING

from underglass.engine import layouts
from underglass.engine.channel import Mailbox
from underglass.engine.layouts import Slot
from underglass.errors import ProcessError
from underglass.linux import proc

if TYPE_CHECKING:
    from threading import RLock

    from underglass.runtime.image import Image

GREETING_TIME, _STOPPED_TIME = 2, 0.05  # seconds


class Conversation(ABC):
    """`image` is at `base` in the process. `lock` is the session's, which is held during an answer."""

    memory: proc.Memory

    def __init__(
        self, pid: int, image: "Image", base: int, channel: memoryview, slot: int, lock: "RLock"
    ) -> None:
        self.pid, self.image, self.base = pid, image, base
        self.asking = 0  # the Guest of the thread that waits for an answer
        self._mailbox = Mailbox(channel, slot, self._after_silence)
        self._lock = lock
        self._has_started = False  # so `memory` is open
        self._born = time.monotonic()

    @abstractmethod
    def _answer(self, question: Slot) -> None:
        """Ends with a `_reply`, or with `abandon`."""

    def _reply(self, answer: int, last_call: str, argument: int) -> None:
        """If a function is named, the thread calls it before it goes on."""
        function = self.base + self.image.symbols[last_call] if last_call else 0
        self._mailbox.send(True, answer % 2**64, function, (argument,))

    def call(self, name: str, *arguments: int) -> int:
        if not self.asking:
            raise ProcessLookupError(self.pid)
        self._mailbox.send(
            False, 0, self.base + self.image.symbols[name], tuple(each % 2**64 for each in arguments)
        )
        while (reply := self._mailbox.receive()).kind != layouts.RETURNED:
            self._answer(reply)
        return reply.arguments[0]

    def abandon(self, status: int) -> None:
        """End the process, whose thread is waiting for an answer."""
        self._mailbox.send(True, 0, self.base + self.image.symbols["ug_abandon"], (status,))

    def _after_silence(self) -> bool:
        """A process that is stopped in a `call` must not hold up the others: one may be about to wake it."""
        if self.asking and proc.is_stopped(self.pid):
            Condition(self._lock).wait(_STOPPED_TIME)  # gives the lock up, at any depth
        return self._is_alive()

    def _is_alive(self) -> bool:
        """After an exec, the memory that we have open is empty."""
        if self._has_started:
            return bool(self.memory.read_some(self.base, 1))
        return proc.is_running(self.pid) or time.monotonic() < self._born + GREETING_TIME

    def is_ours(self) -> bool:
        """Whether `pid` surely names this process."""
        return self._has_started and self._is_alive()


def find_memory(pid: int, token_address: int, token: int) -> proc.Memory:
    """A parent in another pid namespace knows its child by a number that is not ours."""
    for candidate in chain([pid], proc.known_elsewhere_as(pid)):
        with suppress(OSError):
            memory = proc.Memory(candidate)
            if memory.read_some(token_address, 8) == token.to_bytes(8, "little"):
                return memory
            memory.close()
    if not proc.is_running(pid):
        raise ProcessLookupError(pid)
    raise ProcessError(f"the memory of process {pid} cannot be opened; run as root")
