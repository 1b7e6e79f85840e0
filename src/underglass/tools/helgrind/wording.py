"""The findings for what the helpers report."""

import errno
import os

from underglass import GuestThread
from underglass.analysis.errors.layouts import Error
from underglass.analysis.heap.heap import Heap
from underglass.reports.findings import Announcement, Finding, Note, Stack
from underglass.tools.helgrind import layouts
from underglass.tools.helgrind.layouts import Race, Side, Step

LIMITS = {
    layouts.LIMIT_THREADS: f"all {layouts.SLOTS - 1:,} clocks for threads are in use or worn out, so nothing "
    "is checked from here on; run with fewer threads, or for less long",
    layouts.LIMIT_HELD: f"a thread holds more than {layouts.MOST_HELD:,} locks, so nothing is checked from "
    "here on; hold fewer at once",
    layouts.LIMIT_CONTEXTS: "there are too many different stacks, so further accesses are shown without "
    "their callers; lower --num-callers",
}
_FORGOTTEN = 2**64 - 1


def _access(side: Side) -> str:
    return f"{'write' if side.does & layouts.WRITES else 'read'} of size {side.size}"


def _locks(side: Side) -> str:
    if side.held in (0, _FORGOTTEN):
        return f"Locks held: {'no longer known' if side.held else 'none'}"
    shown = " ".join(f"{each:#x}" for each in side.locks[: side.held])
    more = " ..." * (side.held > layouts.LOCKS_SHOWN)
    return f"Locks held: {side.held}, at address{'es' * (side.held > 1)} {shown}{more}"


class Wording:
    """Makes the finding for one error."""

    def __init__(self, heap: Heap, thread: GuestThread, error: Error) -> None:
        self._heap, self._thread, self._process, self._error = heap, thread, thread.process, error

    def finding(self) -> Finding:
        return {
            layouts.RACE: self._race,
            layouts.UNLOCK_FREE: self._unlock_free,
            layouts.UNLOCK_FOREIGN: self._unlock_foreign,
            layouts.DESTROY_HELD: lambda: self._misuse("is destroying a locked lock"),
            layouts.WAIT_UNLOCKED: lambda: self._misuse("waits on a condition without holding the mutex"),
            layouts.EXIT_HOLDING: self._exit_holding,
            layouts.CALL_FAILED: self._call_failed,
            layouts.LOCK_ORDER: self._lock_order,
            layouts.DEADLOCK: self._deadlock,
        }[self._error.kind]()

    def _stack(self, id: int) -> Stack:
        return self._heap.errors.stack(self._process, id)

    def _cited(self, number: int) -> int:
        creation = self._stack(self._process.call("ug_created_at", number))
        self._process.report.introduce(Announcement(number, creation))
        return number

    def _where(self, address: int) -> tuple[Note, ...]:
        return self._heap.describe(self._process, self._thread, address)

    def _made(self, kind: str, headline: str, *notes: Note, remark: str | None = None) -> Finding:
        """`headline` has # for the thread."""
        number = self._cited(self._thread.number)
        stack = self._stack(self._error.stack) if self._error.stack else self._thread.stack()
        headline = headline.replace("#", f"#{number}", 1)
        return Finding(kind, headline, number, stack, notes, kind, remark=remark, cites=number)

    def _steps(self) -> list[Step]:
        _, _, address, count = self._error.values
        data = self._process.read(address, min(count, layouts.MOST_STEPS) * Step.SIZE)
        return [Step.from_buffer_copy(data, at) for at in range(0, len(data), Step.SIZE)]

    def _steps_left_out(self) -> tuple[Note, ...]:
        rest = self._error.values[3] - layouts.MOST_STEPS
        return (Note(f"The cycle has {rest:,} more steps"),) * (rest > 0)

    def _race(self) -> Finding:
        race = Race.from_buffer_copy(self._process.read(self._error.values[0], Race.SIZE))
        other = self._cited(race.earlier.thread)
        return self._made(
            "Race",
            f"Possible data race during {_access(race.now)} at {race.address:#x} by thread #",
            Note(f"This conflicts with a previous {_access(race.earlier)} by thread #{other}", cites=other),
            Note(_locks(race.earlier), self._stack(race.earlier.stack)),
            *self._where(race.address),
            remark=_locks(race.now),
        )

    def _unlock_free(self) -> Finding:
        address = self._error.address
        headline = f"Thread # unlocked a not-locked lock at {address:#x}"
        return self._made("UnlockUnlocked", headline, *self._where(address))

    def _unlock_foreign(self) -> Finding:
        address, (owner, stack, _, _) = self._error.address, self._error.values
        holder = f"thread #{owner}" if owner else "other threads"
        taken = [Note(f"Thread #{owner} took it", self._stack(stack), self._cited(owner))] if owner else []
        headline = f"Thread # unlocked lock at {address:#x} currently held by {holder}"
        return self._made("UnlockForeign", headline, *taken, *self._where(address))

    def _misuse(self, what: str) -> Finding:
        address = self._error.address
        return self._made("Misc", f"Thread # {what} at {address:#x}", *self._where(address))

    def _exit_holding(self) -> Finding:
        error = self._error
        return self._made(
            "Misc",
            f"Thread #: Exiting thread still holds {error.size} lock{'s' * (error.size > 1)}",
            Note(f"The lock at {error.address:#x} was taken", self._stack(error.values[0])),
            *self._where(error.address),
        )

    def _call_failed(self) -> Finding:
        code, stack = self._error.size, self._stack(self._error.stack)
        name = next(each.function for each in stack if not each.inlined)
        cause = Note(f"with error code {code} ({errno.errorcode.get(code, '?')}: {os.strerror(code)})")
        return self._made("PthAPIerror", f"Thread #'s call to {name} failed", cause)

    def _lock_order(self) -> Finding:
        wanted, (held, stack, _, _) = self._error.address, self._error.values
        notes = [Note(f"It already holds the lock at {held:#x}, which it took", self._stack(stack))]
        for step in reversed(self._steps()):
            text = f"Required order was established by acquisition of lock at {step.first:#x}"
            later = f"followed by a later acquisition of lock at {step.second:#x}"
            notes += Note(text, self._stack(step.first_stack)), Note(later, self._stack(step.second_stack))
        headline = f'Thread #: lock order "{wanted:#x} before {held:#x}" violated'
        notes += *self._steps_left_out(), *self._where(wanted), *self._where(held)
        return self._made("LockOrder", headline, *notes)

    def _deadlock(self) -> Finding:
        notes = []
        for step in self._steps():
            waiter, other = self._cited(step.first), self._cited(step.second)
            what = f"the lock at {step.lock:#x}, which thread #{other} holds"
            text = f"Thread #{waiter} waits for {what if step.lock else f'thread #{other} to end'}"
            notes.append(Note(text, self._stack(step.first_stack), waiter))
            if step.lock:
                notes.append(Note(f"Thread #{other} took it", self._stack(step.second_stack), other))
        return self._made("Misc", "Thread #: deadlock", *notes, *self._steps_left_out())
