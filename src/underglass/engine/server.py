"""Answers the questions of one process, on a thread of its own."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from underglass.engine import layouts
from underglass.engine.arenas import Arenas
from underglass.engine.channel import Mailbox
from underglass.engine.conversation import GREETING_TIME, Conversation, find_memory
from underglass.engine.events import KINDS, Event
from underglass.engine.guests import GuestProcess, GuestThread
from underglass.engine.layouts import Slot
from underglass.engine.space import CodeSpace, Library
from underglass.engine.tool import Tool
from underglass.progress import progress
from underglass.reports.log import ALWAYS
from underglass.reports.report import Report
from underglass.symbols.module import Module, ModuleFile
from underglass.x86.translate.layouts import Site

if TYPE_CHECKING:
    from threading import Lock, RLock

    from underglass.engine.descriptors import Descriptors
    from underglass.engine.snippets import Snippets
    from underglass.symbols.symbolizer import Symbolizer

_EVENT_NAMES = {kind: name for name, kind in KINDS.items()}
_PRINTING_REQUESTS = (0x1403, 0x1404)
_COUNT_ERRORS = 0x1201


class Session(Library, Protocol):
    tool: Tool
    lock: "RLock"
    turnstile: "Lock"
    snippets: "Snippets | None"

    def symbolizer(self, file: ModuleFile) -> "Symbolizer": ...
    def unwind_table(self, file: ModuleFile) -> bytes: ...
    def serve(self, server: "Server") -> None: ...
    def follow(
        self, server: "Server", thread: GuestThread, path: int, arguments: int, directory: int
    ) -> bool: ...
    def ended(self, server: "Server") -> None: ...


class Server(Conversation):
    space: CodeSpace

    def __init__(
        self,
        session: Session,
        pid: int,
        base: int,
        channel: memoryview,
        slot: int,
        command: list[str],
        report: Report,
        arenas: Arenas,
        parent: "Server | None" = None,
    ) -> None:
        super().__init__(pid, session.tool.image, base, channel, slot, session.lock)
        self.session = session
        self.process = GuestProcess(self, command, report)
        self.symbolizer, self.unwind_table = session.symbolizer, session.unwind_table
        self.is_finished = False
        self.own_pid = pid  # which differs in another pid namespace
        self._arenas, self._parent = arenas, parent
        self._modules: list[Module] = list(parent._modules) if parent else []
        self._unwind_table_at: dict[ModuleFile, int] = dict(parent._unwind_table_at) if parent else {}
        self._descriptors: Descriptors | None = None
        self._errors_broken_at = 0
        self._parcel = 0
        self._tool_has_started = False

    def run(self) -> None:
        """Until the process has gone."""
        self._mailbox.hold()
        try:
            while not self.is_finished:
                question = self._mailbox.receive()
                with self.session.turnstile:
                    self.session.lock.acquire()
                try:
                    self._answer(question)
                finally:
                    self.session.lock.release()
            if not self._has_started:
                return  # The run has failed. We hold the slot, so the end of this thread ends the process.
            while self._is_alive():  # its other threads may yet look at the slot
                time.sleep(0.001)
        except ProcessLookupError:
            self._adopt_orphan()
            with self.session.lock:
                self.finish()
        self._mailbox.release()
        if self.session.snippets:
            with self.session.lock:
                self.session.snippets.forget(self)
        if self._has_started:
            self._has_started = False
            self.memory.close()
            self.space.close()

    def _adopt_orphan(self) -> None:
        """A process that was killed in a fork may have left a child, which then greets us."""
        if 0 < (slot := self._mailbox.slot.child) < len(self._mailbox.memory) // Slot.SIZE:
            deadline = time.monotonic() + GREETING_TIME
            with suppress(ProcessLookupError):
                hello = Mailbox(self._mailbox.memory, slot, lambda: time.monotonic() < deadline).receive()
                with self.session.lock:
                    self._forked(hello.arguments[2], slot, 0)

    def _answer(self, question: Slot) -> None:
        outer, self.asking = self.asking, question.guest
        try:
            if self.session.snippets:  # What a thread has emitted comes before what it asks.
                self.session.snippets.deliver(self, question.guest)
            answer = _HANDLERS[question.kind](self, *question.arguments) or 0
            has_broken = (
                self.process.report.log.options.break_on_error and not outer and self._break_at_new_error()
            )
        finally:
            self.asking = outer
        if self.process.report.must_exit and not self.is_finished:
            self.finish()
            self.abandon(self.process.report.exit_status(0))
            return
        parcel, self._parcel = self._parcel, 0
        self._reply(answer, "ug_install" if parcel else "ug_end_break" if has_broken else "", parcel)

    def _break_at_new_error(self) -> bool:
        count = len(self.process.report.findings)
        if self.is_finished or self._parcel or count == self._errors_broken_at:
            return False
        from underglass.engine.breaking import break_at

        self._errors_broken_at = count
        break_at(self._asker())
        return True

    def finish(self) -> None:
        if not self.is_finished:
            self.is_finished = True
            progress.erase()
            if self.session.snippets:
                self.session.snippets.deliver(self)
            if self._tool_has_started:
                with suppress(ProcessLookupError):  # It may be killed at any moment.
                    self.session.tool.finish(self.process)
            self.session.ended(self)

    # Questions

    def _asker(self) -> GuestThread:
        return GuestThread(self.process, self.asking)

    def _hello(self, token_address: int, token: int, own_pid: int) -> None:
        self.memory = find_memory(self.pid, token_address, token)
        self.space = CodeSpace(
            self.session, self.memory, self._arenas, self._modules, self.call, self._loaded
        )
        self.pid, self.own_pid, self._has_started = self.memory.pid, own_pid, True
        parent, self._parent = self._parent, None
        if self.process.report.log.options.track_fds != "no":
            from underglass.engine.descriptors import Descriptors

            self._descriptors = Descriptors(self.process, parent._descriptors if parent else None)
        self.session.tool.start(self.process, parent.process if parent else None)
        self._tool_has_started = True
        if not parent:
            self.space.find_modules(0, 1 << 63)

    def _loaded(self, module: Module) -> None:
        self._forget_unwind_tables()
        self.process.report.log.detail(f"Loaded {module.path} at {module.start:#x}")
        self.session.tool.on_module(self.process, module)

    def _translate(self, address: int, variant: int, is_known_to_change: int) -> int:
        with progress.doing("translating code that has not run before"):
            answer, self._parcel = self.space.translate(address, variant, bool(is_known_to_change))
        return answer

    def _mapped(self, start: int, size: int, _: int) -> None:
        self.space.find_modules(start, start + size)

    def _unmapped(self, start: int, size: int, is_still_there: int) -> None:
        self.space.unmapped(start, start + size, bool(is_still_there))
        self._forget_unwind_tables()

    def _lock_memory(self, flags: int, *_: int) -> int:
        errors = (
            self.call("ug_lock_range", each.start, each.end - each.start, flags)
            for each in self.process.mappings()
            if each.path != "[vsyscall]"
        )
        return next(filter(None, errors), 0)

    def _detaching(self, address: int, *_: int) -> None:
        """shmdt takes each piece of one segment that still lies where an attachment at `address` put it."""
        pieces = [
            each
            for each in self.space.mappings()
            if each.path.startswith("/SYSV") and each.start - each.file_offset == address
        ]
        for each in pieces:
            if each.inode == pieces[0].inode:
                self.call("ug_unmapped", each.start, each.end - each.start)

    def _forked(self, pid: int, slot: int, _: int) -> None:
        self._mailbox.slot.child = 0
        report, channel = self.process.report.fork(pid), self._mailbox.memory
        command, arenas = self.process.command, self._arenas.fork()
        self.session.serve(Server(self.session, pid, self.base, channel, slot, command, report, arenas, self))

    def _exec(self, path: int, arguments: int, directory: int) -> int:
        thread = self._asker()
        if not thread._guest.borrows_memory:
            self.process._read_counters()
            if self.session.snippets:
                self.session.snippets.deliver(self)
            self.session.tool.before_exec(self.process)
        return self.session.follow(self, thread, path, arguments, directory)

    def _end(self, status: int, code: int, address: int) -> int:
        process, number = self.process, status >> 8
        process.status = -number or status
        if number:
            from underglass.engine.crashes import describe

            process.report.fatal_signal(describe(self._asker(), number, code, address))
        if self._descriptors:
            self._descriptors.finish()
        self.finish()
        return process.report.exit_status(status)

    def _event(self, address: int, *_: int) -> None:
        thread, tool = self._asker(), self.session.tool
        found = layouts.Event.from_buffer_copy(self.memory.read(address, layouts.Event.SIZE))
        name = self.process.read_string(found.name, 128) if found.name else ""
        event = Event(_EVENT_NAMES[found.kind], found.address, found.size, found.detail, name)
        if event.kind == "request" and event.detail == _COUNT_ERRORS:
            thread.answer(self.process.report.errors)
        elif event.kind == "request" and event.detail in _PRINTING_REQUESTS:
            from underglass.engine.printing import print_for

            print_for(thread, event.address, with_stack=event.detail == _PRINTING_REQUESTS[1])
        if event.kind in tool.events:
            tool.on_event(thread, event)

    def _call_returned(self, number: int, result: int, arguments: int) -> None:
        assert self._descriptors
        self._descriptors.on_call(self._asker(), number, result, arguments)

    def _callback(self, site: int, input: int, _: int) -> None:
        method = getattr(self.session.tool, self.process.read_string(site + Site.SIZE, 256))
        method(self._asker(), input)

    def _wrapper(self, name: int, address: int, _: int) -> None:
        from underglass.engine.wrapping_layouts import WrappedCall

        call = WrappedCall.from_buffer_copy(self.memory.read(address, WrappedCall.SIZE))
        method = getattr(self.session.tool, self.process.read_string(name, 256))
        method(self._asker(), call)
        self.memory.write(address, bytes(call))

    def _snippets(self, need: int, error: int, _: int) -> int:
        assert self.session.snippets
        return self.session.snippets.answer(self, self.asking, need, error)

    def _message(self, *numbers: int) -> int:
        return self.session.tool.on_message(self._asker(), *numbers)

    def _forget_unwind_tables(self) -> None:
        self.memory.write_word(self.process.symbol("ug_unwind_tables"), 0)

    def _send_unwind_tables(self, *_: int) -> int:
        from underglass.symbols.unwind.tables import build_directory

        for module in self._modules:
            if module.file not in self._unwind_table_at:
                self._unwind_table_at[module.file] = self.place(self.unwind_table(module.file))
        rows = ((it.start, it.end, it.bias, self._unwind_table_at[it.file]) for it in self._modules)
        directory = self.place(build_directory(rows))
        self.memory.write_word(self.process.symbol("ug_unwind_tables"), directory)
        return directory

    def place(self, data: bytes, executable: bool = False) -> int:
        """Copy bytes to new pages of the process."""
        address = self.call("ug_allocate_for_controller", len(data), executable)
        if not address:
            self._problem(layouts.PROBLEM_MEMORY, len(data), 0)
        self.memory.write(address, data)
        return address

    def _problem(self, problem: int, first: int, second: int) -> None:
        from underglass.engine.crashes import explain

        self.process.report.log.say(*explain(self.process, problem, first, second), level=ALWAYS)


_HANDLERS: dict[int, Callable[..., int | None]] = {
    layouts.ASK_HELLO: Server._hello,
    layouts.ASK_TRANSLATION: Server._translate,
    layouts.ASK_MAPPED: Server._mapped,
    layouts.ASK_UNMAPPED: Server._unmapped,
    layouts.ASK_LOCK: Server._lock_memory,
    layouts.ASK_DETACHING: Server._detaching,
    layouts.ASK_FORKED: Server._forked,
    layouts.ASK_EXEC: Server._exec,
    layouts.ASK_END: Server._end,
    layouts.ASK_EVENT: Server._event,
    layouts.ASK_CALLBACK: Server._callback,
    layouts.ASK_UNWIND_TABLES: Server._send_unwind_tables,
    layouts.ASK_PROBLEM: Server._problem,
    layouts.ASK_WRAPPER: Server._wrapper,
    layouts.ASK_SNIPPETS: Server._snippets,
    layouts.ASK_CALL: Server._call_returned,
    layouts.ASK_TOOL: Server._message,
}
