"""A patched target whose signal handlers see only the program's own addresses and registers."""

import struct

from underglass.linux.signals import ALL_BUT_FAULTS, Signal
from underglass.patch.patched import LOADER_NOTICE as LOADER_NOTICE
from underglass.patch.patched import Library as Library
from underglass.patch.patched import PatchedTarget
from underglass.process.task import Task
from underglass.runtime.layouts import HOOK_DEPTH
from underglass.x86 import trampoline
from underglass.x86.registers import SYSTEM_CALL_SIZE
from underglass.x86.trampoline import Hook, Place

# A trampoline pushes a hook's word and its return address. The gate's two words lie just above them.
HOOK_CALL_SIZE = 16
_DEEPEST_HOOK = 4096  # bytes of stack


class LiveTarget(PatchedTarget):
    def place_at(self, pc: int) -> Place | None:
        patchers = self._retired if self._retired and self._arena.holds(pc) else self.patchers.values()
        return next((each.places[pc] for each in patchers if pc in each.places), None)

    def place_for_signal(self, task: Task, arriving: Signal) -> None:
        followed = set()  # the program may be in an endless loop of jumps
        while (place := self.place_at(pc := task.registers.pc)) and place.is_jump and pc not in followed:
            followed.add(pc)
            task.jump(trampoline.jump_destination(pc, self.memory.read(pc, trampoline.JUMP_SIZE)))
        if place and place.after_hook:
            # The hook's return address is still under the stack, where it would mislead `defer` later.
            self.memory.write_word(task.registers.sp - 8, 0)
            task.jump(pc + len(trampoline.CLEAR_RETURN_ADDRESS))
            place = self.place_at(task.registers.pc)
        registers = task.registers
        restarts = registers.may_restart
        if patcher := self.patcher_at(registers.pc):
            self._move(task, patcher.entry_for_hole)
            for address in {task.registers.pc, task.registers.pc - SYSTEM_CALL_SIZE * restarts}:
                patcher.pin(address, even_by_trap=True)
        elif place and not restarts and self._go_back(task, place, arriving.is_fault):
            return
        elif not arriving.is_fault:
            if place and place.upcoming:
                self._enter_hook(task, place, *place.upcoming)
            elif place or not self.is_ours(registers.pc):
                return
            self.defer(task, arriving, task.registers.sp)

    def is_ours(self, pc: int) -> bool:
        return self._arena.holds(pc) or any(image.holds(pc) for image in self.images)

    def _go_back(self, task: Task, place: Place, must: bool) -> bool:
        """Put a thread in the state of the original program that its place stands for."""
        if place.slot and (must or not place.upcoming):
            task.jump(self.memory.read_word(place.slot), place.stack)
            if patcher := self.patcher_at(task.registers.pc):
                patcher.pin(task.registers.pc, even_by_trap=True)
            return True
        patcher = self.patcher_at(place.original)
        if not (patcher and (must or place.exact) and patcher.pin(place.original, even_by_trap=must)):
            return False
        if place.rax_pushed:
            registers = task.registers.copy()
            registers.rax = self.memory.read_word(registers.sp)
            task.registers = registers
        task.jump(place.original, place.stack)
        return True

    def _enter_hook(self, task: Task, place: Place, hook: Hook, distance: int) -> None:
        back = task.registers.pc + distance
        task.jump(hook.code, place.stack - HOOK_DEPTH - HOOK_CALL_SIZE)
        self.memory.write(task.registers.sp, struct.pack("<Qq", back, hook.word))

    def find_hook_return(self, sp: int) -> int | None:
        """Where the return address is of the hook that has brought the stack down to `sp`."""
        stack = self.memory.read_some(sp, _DEEPEST_HOOK)
        for index, word in enumerate(memoryview(stack)[: len(stack) & ~7].cast("Q")):
            if self._arena.holds(word) and (place := self.place_at(word)) and place.after_hook:
                return sp + 8 * index
        return None

    def defer(self, task: Task, arriving: Signal, sp: int) -> None:
        """Have the hook that is running return to the gate, where the signal is taken up again."""
        if task.deferred:  # one waits already; the kernel queues a blocked signal again
            task.mask |= ALL_BUT_FAULTS | 1 << arriving.number - 1
        elif slot := self.find_hook_return(sp):
            mask = task.mask
            self.memory.write(slot + HOOK_CALL_SIZE, struct.pack("<QQ", self.memory.read_word(slot), mask))
            self.memory.write_word(slot, self.runtime.address("ug_gate"))
            task.mask = mask | ALL_BUT_FAULTS
            task.deferred, task.signal = (arriving, mask), None
