"""One run of a tool: every process that comes from one program, and what they share."""

import gc
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

from underglass.engine import injection, layouts
from underglass.engine.arenas import Arenas
from underglass.engine.channel import Overwritten
from underglass.engine.events import KINDS
from underglass.engine.guests import GuestThread
from underglass.engine.server import Server
from underglass.engine.store import Store
from underglass.engine.tool import Tool
from underglass.errors import ProcessError, ToolError
from underglass.linux import proc, ptrace
from underglass.process import programs
from underglass.reports.log import ALWAYS
from underglass.reports.report import Report
from underglass.symbols.module import ModuleFile, ModuleFinder
from underglass.x86.translate.layouts import LOCAL_STORAGE

if TYPE_CHECKING:
    from underglass.engine.snippets import Snippets
    from underglass.engine.translator import Translator
    from underglass.symbols.symbolizer import Symbolizer

# The kernel puts libraries below the room that it leaves for the stack, and so would put them in the shadow.
_LARGEST_STACK = 1 << 38
_MOST_ARGUMENTS = 1024  # that are matched against --trace-children-skip-by-arg
_PROCESSES_PER_COLLECTION = 64
_AT_FDCWD = -100 % 2**32


class Session:
    """If the tool or the engine raises an exception, `failed` gets it, and then all processes are ended."""

    def __init__(self, tool: Tool, failed: Callable[[BaseException], None]) -> None:
        self.tool = tool
        self.lock = threading.RLock()
        # A server holds this while it waits for the lock, so a busy process cannot starve another.
        self.turnstile = threading.Lock()
        self.store, self.finder = Store(tool), ModuleFinder()
        self.virtual_files: dict[bytes, ModuleFile] = {}
        self.reports: list[Report] = []  # of the processes that have ended with findings
        self.snippets: Snippets | None = None  # once the tool has attached one
        self._failed = failed
        self._has_failed = False
        self._ended_count = 0
        self._servers: set[Server] = set()
        self._passing: set[Report] = set()  # those of processes in an exec that is followed
        self._threads: list[threading.Thread] = []
        self._symbolizers: dict[ModuleFile, Symbolizer] = {}
        self._unwind_tables: dict[ModuleFile, bytes] = {}
        self._local_size = tool.local_size + -tool.local_size % 4096
        self._counter_space = layouts.COUNTER_SPACE * (
            tool.counts and type(tool).instrument is not Tool.instrument
        )
        if unknown := {*tool.events, *tool.helper_events} - KINDS.keys():
            raise ToolError(f"there is no kind of event '{min(unknown)}'; choose from {', '.join(KINDS)}")

    @cached_property
    def translator(self) -> "Translator":
        from underglass.engine.translator import Translator

        return Translator(self.tool, self._need_snippets)

    def _need_snippets(self) -> "Snippets":
        if not self.snippets:
            from underglass.engine.snippets import Snippets

            self.snippets = Snippets(self.tool.image)
            self.store.keeps = False  # A later run would not have the snippets' code.
        return self.snippets

    def symbolizer(self, file: ModuleFile) -> "Symbolizer":
        from underglass.symbols.symbolizer import Symbolizer

        if file not in self._symbolizers:
            self._symbolizers[file] = Symbolizer(file.elf)
        return self._symbolizers[file]

    def unwind_table(self, file: ModuleFile) -> bytes:
        from underglass.symbols.unwind.tables import build_table

        if file not in self._unwind_tables:
            self._unwind_tables[file] = build_table(file.elf)
        return self._unwind_tables[file]

    # Threads

    def _start(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._fail(error, None)

        thread = threading.Thread(target=guarded, daemon=True)
        with self.lock:
            self._threads = [each for each in self._threads if each.is_alive()]
            self._threads.append(thread)
            thread.start()

    def wait(self) -> None:
        """Until every process has ended, or has become a program that is not followed."""
        while True:
            with self.lock:
                thread = next((each for each in self._threads if each.is_alive()), None)
                if not thread:
                    if not self._has_failed:
                        self.store.save()
                    return
            thread.join()

    def _fail(self, error: BaseException, asking: Server | None) -> None:
        with self.lock:
            if not self._has_failed:
                self._has_failed = True
                self._failed(error)
            if asking:
                asking.abandon(1)
            self.kill(but=asking)

    def kill(self, but: Server | None = None) -> None:
        for server in list(self._servers):
            server.is_finished = True
            if server is not but and server.is_ours():
                with suppress(ProcessLookupError):
                    os.kill(server.pid, signal.SIGKILL)

    # Processes

    def serve(self, server: Server) -> None:
        server.is_finished = self._has_failed
        self._servers.add(server)
        self._start(lambda: self._run(server))

    def _run(self, server: Server) -> None:
        try:
            server.run()
        except Overwritten as error:
            self._fail(error, None)
        except Exception as error:
            self._fail(error, server)

    def ended(self, server: Server) -> None:
        self._servers.discard(server)
        self._ended_count += 1
        if self._ended_count % _PROCESSES_PER_COLLECTION == 0:
            gc.collect(1)  # The collector may be off, and a Server's cycles hold its channel's mapping.
        sys.stdout.flush()  # What the tool has printed comes before the process's end.
        if (report := server.process.report) not in self._passing:
            self._close(report)
        if not self._servers and not self._passing:
            self.store.save()

    def _close(self, report: Report) -> None:
        report.close()
        if report.errors:
            self.reports.append(report)

    def take(
        self, tid: int, report: Report, command: list[str] | None = None, old: Server | None = None
    ) -> None:
        """Run the program that a thread is about to execute. Raises ProcessError if ptrace is refused.

        `command` is given for the first program, and `old` if the exec will replace a process of ours.
        """
        seized = threading.Lock()
        refusals: list[OSError] = []

        def trace() -> None:
            try:
                ptrace.seize(tid)
            except OSError as error:
                refusals.append(error)
                return
            finally:
                seized.release()
            self._cross_exec(tid, report, command, old, restore)

        restore = self._limit_stack(tid, report)
        seized.acquire()
        self._start(trace)
        seized.acquire()
        if refusals:
            restore(tid)
            raise programs.refusal(tid, refusals[0])
        self._passing.add(report)

    def _limit_stack(self, tid: int, report: Report) -> Callable[[int], None]:
        """Gives what undoes that, once the kernel has laid the new program out."""
        try:
            soft, hard = resource.prlimit(tid, resource.RLIMIT_STACK)
        except PermissionError:  # It has changed its user, and root in a container lacks CAP_SYS_RESOURCE.
            return lambda _: None
        if wanted := report.log.options.main_stacksize:
            soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        is_too_large = self.tool.shadow and not 0 <= soft <= _LARGEST_STACK
        resource.prlimit(tid, resource.RLIMIT_STACK, (_LARGEST_STACK if is_too_large else soft, hard))

        def restore(pid: int) -> None:
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_STACK, (soft, hard))

        return restore

    def _cross_exec(
        self,
        tid: int,
        report: Report,
        command: list[str] | None,
        old: Server | None,
        restore: Callable[[int], None],
    ) -> None:
        injected = pid = None
        with suppress(ProcessLookupError):
            pid = injection.await_exec()
            restore(pid or tid)
            if pid:
                arguments = list(map(os.fsdecode, proc.read(pid, "cmdline").split(b"\0")[:-1]))
                try:
                    injected = injection.inject(pid, self.tool.image, self._settings(report))
                except Exception:
                    os.kill(pid, signal.SIGKILL)
                    raise
                if not injected:
                    with self.lock:
                        report.log.say(
                            "Warning: a program that is not a 64-bit one runs unwatched.", level=ALWAYS
                        )
        with self.lock:
            if old and pid:
                old.finish()
            self._passing.discard(report)
            if not injected:
                if not old or old.is_finished:
                    self._close(report)
                return
            if not command:
                report.executed(arguments)
            arenas = Arenas(LOCAL_STORAGE + self._local_size, self._counter_space)
            server = Server(
                self, injected.pid, injected.base, injected.channel, 0, command or arguments, report, arenas
            )
            self._servers.add(server)
        self._run(server)

    def _settings(self, report: Report) -> layouts.Settings:
        watched = 0
        if report.log.options.track_fds != "no":
            from underglass.engine.descriptors import watched_calls

            watched = watched_calls()
        return layouts.Settings(
            watched_calls=tuple(watched >> 64 * word & (1 << 64) - 1 for word in range(8)),
            local_size=self._local_size,
            counter_space=self._counter_space,
            wants_shadow=self.tool.shadow,
            events_for_helpers=sum(1 << KINDS[kind] for kind in set(self.tool.helper_events)),
            events_for_python=sum(1 << KINDS[kind] for kind in set(self.tool.events)),
        )

    def follow(self, server: Server, thread: GuestThread, path: int, arguments: int, directory: int) -> bool:
        """Whether the exec that a thread is about to make is followed."""
        process, is_borrowed = server.process, bool(thread._guest.borrows_memory)
        log = process.report.log
        if not log.options.trace_children:
            if not is_borrowed:
                self.store.save()
            return False
        name = process.read_string(path)
        size = 8 * _MOST_ARGUMENTS
        pointers = memoryview(process.read(arguments, size).ljust(size, b"\0")).cast("Q")
        words = map(process.read_string, takewhile(bool, pointers[1:]))
        if not log.options.follows(name, list(words) if log.options.trace_children_skip_by_arg else []):
            return False
        is_first = thread.tid == server.own_pid
        tid = server.pid if is_first else thread.tid
        folder = "cwd" if directory % 2**32 == _AT_FDCWD else f"fd/{directory % 2**32}"
        obstacle = None
        if server.own_pid != server.pid and not is_first:
            obstacle = "it is in another pid namespace"
        with suppress(OSError):
            obstacle = obstacle or programs.privileges_lost(
                os.path.join(f"/proc/{tid}/{folder}", name).rstrip("/"), name
            )
        report = process.report.fork(tid) if is_borrowed and not obstacle else process.report
        if not obstacle:
            try:
                self.take(tid, report, old=None if is_borrowed else server)
            except (OSError, ProcessError) as error:
                obstacle = str(error)
                if is_borrowed:
                    report.close()
        if obstacle and (server.own_pid != server.pid or proc.is_running(tid)):
            log.say(f"Warning: {name} runs unwatched: {obstacle}", level=ALWAYS)
        return not obstacle
