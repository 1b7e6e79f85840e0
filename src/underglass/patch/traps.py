"""The int3 instructions of a live process.

The controller serves them. A handler in the runtime takes over if it dies, for as long as the program
has not set one of its own.
"""

import signal
import struct

from underglass.process.maps import TargetMap
from underglass.process.target import Target

_ACTION = struct.Struct("<4Q")  # the kernel's struct sigaction: handler, flags, restorer, mask
_FLAGS = 0x4 | 0x04000000 | 0x08000000  # SA_SIGINFO | SA_RESTORER | SA_ONSTACK


class Traps:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._destinations: dict[int, int] = {}  # of every trap there has been: its signal may still be due
        self._map: TargetMap | None = None

    def copy(self, target: Target) -> "Traps":
        twin = Traps(target)
        for address, destination in self._destinations.items():
            twin.set(address, destination)
        return twin

    def destination(self, address: int) -> int | None:
        return self._destinations.get(address)

    def set(self, address: int, destination: int) -> bool:
        """Says whether the trap is a new one."""
        target = self._target
        if self._map is None:
            self._map = TargetMap(target.memory, target.allocate, target.state_address("traps"))
            self._replace_handler(signal.SIG_DFL, target.runtime.address("ug_on_trap"))
        is_new = address not in self._destinations
        self._destinations[address] = destination
        self._map.set(address, 1, destination)
        return is_new

    def withdraw(self) -> None:
        """For when the code has been restored."""
        if self._map is not None:
            self._destinations = {address: address for address in self._destinations}
            self._replace_handler(self._target.runtime.address("ug_on_trap"), signal.SIG_DFL)

    def _replace_handler(self, expected: int, handler: int) -> None:
        target = self._target
        action = target.allocate(_ACTION.size)
        target.system_call("rt_sigaction", signal.SIGTRAP, 0, action, 8)
        if target.memory.read_word(action) == expected:
            restorer = target.runtime.address("ug_return_from_signal")
            target.memory.write(
                action, _ACTION.pack(handler, _FLAGS, restorer, 0) if handler else bytes(_ACTION.size)
            )
            target.system_call("rt_sigaction", signal.SIGTRAP, action, 0, 8)
