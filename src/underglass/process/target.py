"""An address space with the runtime in it. Subclasses override the events that concern them."""

import os
import signal
import struct
import threading
from functools import partial
from typing import Self

from underglass.errors import ProcessError
from underglass.linux import _native, proc, ptrace
from underglass.linux.proc import Memory
from underglass.linux.signals import Signal
from underglass.process import interruptions
from underglass.process.rings import Ring, Rings
from underglass.process.space import Host, LoadedImage, Space
from underglass.process.task import Task
from underglass.runtime._image import IMAGE
from underglass.runtime.image import Image
from underglass.runtime.layouts import (
    ASK_MARK,
    ASK_ROOM,
    ASK_SIGNAL,
    ASK_THREAD,
    PAGE_SIZE,
    Process,
    Question,
)
from underglass.x86 import injection

_MADV_WIPEONFORK = 18
_PAGE_CACHES = Process.offset("readable")


class Target(Space):
    """Made after an execve, at the program's first instruction, or on attaching. All tasks are stopped."""

    ring_size = 1 << 20

    def __init__(self, host: Host, tasks: list[Task], attached: bool, image: Image = IMAGE) -> None:
        """Every image holds the runtime, so a tool may give its own as the first."""
        self.attached = attached
        self.held = False  # while it is set, no thread resumes
        super().__init__(host, tasks)
        self.auxiliary_vector = proc.auxiliary_vector(self.tid)
        if not self.auxiliary_vector.get(proc.AT_HWCAP2, 0) & injection.HWCAP2_FSGSBASE:
            raise ProcessError(
                "this machine lacks FSGSBASE; use Linux 5.9 or later on a processor that has it"
            )
        self.runtime = self.map_image(image)
        self.system_call("madvise", self.state_address("threads"), PAGE_SIZE, _MADV_WIPEONFORK)
        self.images: tuple[LoadedImage, ...] = (self.runtime,)
        self._make_rings()

    def _make_rings(self) -> None:
        own_id = self.pid * proc.shares_our_ids(self.tid)
        ids = struct.pack("QII", own_id, os.getpid(), threading.get_native_id())
        self.memory.write(self.state_address("own_id"), ids)
        self._rings = Rings(self, self.state_address("threads"), self.ring_size, self.on_ring)
        for task in self.tasks:
            self._rings.note_pointer(task, task.registers.thread_pointer)

    def state_address(self, field: str) -> int:
        return self.runtime.address("ug_own_process") + Process.offset(field)

    def load(self, image: Image) -> LoadedImage:
        """Add an image, which shares the first one's threads and state."""
        self.pause()
        loaded = self.map_image(image)
        distance = self.runtime.address("ug_own_process") - loaded.address("ug_own_process")
        self.memory.write_word(loaded.address("ug_process_distance"), distance)
        self.images += (loaded,)
        return loaded

    def call(self, function: int, *arguments: int) -> int:
        """Run a function of up to six integer arguments on a stopped thread, and give its result."""
        caller = self.runtime.address("ug_call")
        return self.inject(partial(injection.function_call, caller, function, arguments))[0]

    # What the supervisor calls

    @property
    def wants_system_calls(self) -> bool:
        return False

    def may_run(self, task: Task) -> bool:
        return not self.held

    def add(self, task: Task) -> None:
        self.tasks.append(task)
        self._rings.note_pointer(task, task.registers.thread_pointer)
        self.on_wake(task)

    def remove(self, task: Task) -> None:
        self.tasks.remove(task)
        self._rings.forget(task)

    def fork(self, child: Task) -> Self:
        """The target of a forked child. A subclass must part the two over whatever it changes in place."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), held=False)
        twin._bind([child])
        twin._make_rings()
        return twin

    def abandon(self, child: Task, memory: Memory) -> None:
        """Fit a forked child, which is not followed, to run alone."""

    def restore(self) -> None:
        """Undo our work before a detach. Threads may still be inside it."""
        self.memory.write_word(self.state_address("threads"), 0)
        self._rings.wake_writers()

    def needs_controller(self, task: Task) -> bool:
        """Whether a detach should wait until the thread has run on a little."""
        return bool(task.deferred) or self._is_in_hook(task)

    def lose_sight_of(self, task: Task) -> None:
        """Before a handler or a detach. If the thread is in a hook, we will not see that end."""
        if self._is_in_hook(task):
            self._rings.keep_whole(task)

    def _is_in_hook(self, task: Task) -> bool:
        pc, transfer = task.registers.pc, self.runtime.address("ug_finish_transfer")
        in_image = any(image.holds(pc) for image in self.images)
        return in_image and not transfer <= pc < self.runtime.address("ug_call")

    def close(self) -> None:
        self._rings.retire()
        super().close()

    def interrupted(self, task: Task) -> None:
        interruptions.mend(task, self.memory, self.runtime)

    def signalled(self, task: Task) -> None:
        if task.deferred and task.stop_signal == ASK_SIGNAL and self._is_at(task, "ug_at_gate"):
            _keep_merged_signal(task)
            (task.signal, mask), task.deferred = task.deferred, None
            task.mask = mask
            task.registers = injection.leave_gate(task.registers, self.memory.read)
            self.memory.write_word(task.registers.sp + 8, 0)  # the gate's copy of the return address
        elif self.serve(task):
            return
        else:
            task.signal = task.arriving_signal()
            self.interrupted(task)
        if task.signal.number != signal.SIGSTOP:
            self.place_for_signal(task, task.signal)
            if task.signal:
                self.lose_sight_of(task)

    def serve(self, task: Task) -> bool:
        if task.stop_signal == ASK_SIGNAL and self._is_at(task, "ug_asking"):
            self._take_question(task)
            return True
        if task.stop_signal in (signal.SIGSEGV, signal.SIGBUS) and task.arriving_signal().is_fault:
            for image in self.images:
                if image.address("ug_copy") <= task.registers.pc < image.address("ug_copy_failed"):
                    self.memory.write(self.state_address("readable"), bytes(Process.SIZE - _PAGE_CACHES))
                    task.jump(image.address("ug_copy_failed"))
                    return True
            if self._reads_ticks(task):  # which the program has forbidden, with PR_SET_TSC
                task.registers = injection.after_reading_ticks(task.registers, _native.ticks())
                return True
        return False

    def _reads_ticks(self, task: Task) -> bool:
        code = self.memory.read_some(task.registers.pc, len(injection.READ_TICKS))
        return code == injection.READ_TICKS and self._is_in_hook(task)

    def _is_at(self, task: Task, symbol: str) -> bool:
        return any(task.registers.pc == image.address(symbol) for image in self.images)

    def _take_question(self, task: Task) -> None:
        _keep_merged_signal(task)
        task.mask = ptrace.ALL_SIGNALS
        address = injection.question_address(task.registers)
        question = Question.from_buffer_copy(self.memory.read(address, Question.SIZE))
        question.answered = True
        if question.unheard:
            self.memory.write_word(question.unheard, 0)
        try:
            question.answer = self.answer(task, question.request, question.first, question.second)
        finally:
            self.memory.write(address, bytes(question))

    # Events for subclasses

    def answer(self, task: Task, request: int, first: int, second: int) -> int:
        """The result of a thread's ug_ask."""
        if request == ASK_THREAD:
            return self._rings.answer(task, first, second)
        if request == ASK_ROOM:
            self.on_full_ring()
        return 0

    def place_for_signal(self, task: Task, arriving: Signal) -> None:
        """Move the thread to where a handler may see it, or put the signal off."""

    def on_start(self) -> None:
        """The target is whole, and no thread has run yet."""

    def on_wake(self, task: Task) -> None:
        """A thread is new, or back from vfork: a pause could not move it."""

    def on_ring(self, ring: Ring) -> None:
        """A ring has been made. It may pass from thread to thread, whenever it is empty."""

    def on_full_ring(self) -> None:
        """A thread is waiting for room."""

    def on_signal(self, task: Task, arriving: Signal) -> None:
        """The program is about to get a signal."""

    def on_system_call(self, task: Task, call: ptrace.SystemCall) -> None:
        """At the start and the end of each, while `wants_system_calls`."""

    def on_birth(self, parent: Task, child: Task) -> None:
        """A thread of this target has made a thread or a process that is followed."""

    def on_exec(self, task: Task) -> None:
        """The task has left this target for a new program."""

    def on_release(self) -> None:
        """The code is restored, and the threads are about to be detached."""

    def on_exit(self, task: Task, status: int) -> None:
        """A thread has ended, with a status as wait(2) gives it. Its memory may have gone."""


def _keep_merged_signal(task: Task) -> None:
    """If the thread had the signal that it asks with pending already, the two became one."""
    if task.arriving_signal().errno != ASK_MARK:
        task.owed_signal = True
