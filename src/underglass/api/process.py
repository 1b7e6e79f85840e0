"""A running program: `launch`, `attach` and Process."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from underglass.api.arguments import Argument, Convention
from underglass.api.commands import Stream, command_for
from underglass.api.diversions import Diversion
from underglass.api.functions import Function
from underglass.api.invocations import Invocation
from underglass.api.points import Patch
from underglass.api.probed import Hold
from underglass.api.program import Module
from underglass.api.steering import Steered
from underglass.elf import structures as elf
from underglass.errors import InputError, PatchError, ProcessError
from underglass.snippets.compiler.context import suggest
from underglass.snippets.target import TargetFunction, TargetVariable
from underglass.snippets.types import Signature

_PATIENCE = 0.1  # seconds for which a called function runs alone
_RTLD_NOW, _RTLD_DLOPEN = 2, 0x8000_0000
_LONGEST_REASON = 4096
_LONGEST_READ = 1 << 24  # at a time, so that a wild size fails before it takes the memory


class _Replacement(Patch):
    def __init__(self, process: "Process", diversion: Diversion) -> None:
        super().__init__(process, f"replacing {diversion.name}")
        self.diversion = diversion


class Process(Steered):
    """A process under our control, from `launch` or `attach`. Any thread may use it.

    Leaving its `with` block detaches from a process that was attached to, and kills one that was launched.
    Methods raise ProcessError once it has ended or was detached.
    """

    # Memory

    def address_of(self, name: str) -> int:
        """Of a global variable or a function. Raises InputError if there is none."""
        found = self._names.symbol(name)
        if not isinstance(found, TargetFunction | TargetVariable):
            advice = suggest(name, self._names.names(), "is it stripped, or in a library that is not loaded?")
            raise InputError(f"process {self.pid} has no function or global `{name}`: {advice}")
        return found.address

    def read(self, address: int, size: int) -> bytes:
        """Raises ProcessError unless all is mapped. Threads may run meanwhile, and patches show."""
        return self._ask(lambda: self._read(address, size))

    def _read(self, address: int, size: int) -> bytes:
        if size < 0:
            raise InputError(f"the size is {size}; give 0 or more")
        data = bytearray()
        while len(data) < size:
            start, wanted = address + len(data), min(size - len(data), _LONGEST_READ)
            if not (part := self._target.memory.read_some(start, wanted)):
                raise ProcessError(f"process {self.pid} has nothing mapped at {start:#x}; check the address")
            data += part
        return bytes(data)

    def write(self, address: int, data: bytes) -> None:
        """With all threads held, and even to read-only memory. Unless all is mapped, nothing is written."""

        def write() -> None:
            self._read(address, len(data))
            try:
                self._target.memory.write(address, data)
            except ProcessLookupError:
                raise
            except OSError:
                raise ProcessError(
                    f"process {self.pid} shares {address:#x} read-only; it cannot change"
                ) from None

        self._run(write)

    def allocate(self, size: int) -> int:
        """The address of so many zeros, aligned to 16 bytes. They are never freed."""
        if not isinstance(size, int) or not 0 < size < 1 << 47:
            raise InputError(f"the size is {size!r}; give a positive number of bytes")
        return self._run(lambda: self._target.allocate(size))

    # Functions

    def _resolve(self, function: Function | str | int) -> tuple[str, int, Signature | None]:
        if isinstance(function, int):
            return f"the function at {function:#x}", function, None
        if isinstance(function, str):
            function = self.function(function)
        if not isinstance(function, Function) or function._code.program is not self:
            raise InputError(f"{function!r} is not a function of this process; give a name or a Function")
        if function._code.is_go:
            raise PatchError(
                f"{function.name} is Go code, which C can neither call nor replace; use a snippet"
            )
        return function.name, function.address, function._signature

    def call(
        self,
        function: Function | str | int,
        *arguments: Argument,
        returns: str | None = None,
        thread: int | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Run one of the program's functions, with no snippets, on a borrowed thread, and give its result.

        str and bytes are copied in for good, with a zero at the end. `returns` is a C type such as "int" or
        "double", for when there is no debug information. A function that faults, or outlasts `timeout`
        seconds, is abandoned with a ProcessError; what it has done stays done, and its locks stay taken.
        """
        self._refuse_in_listener("call")
        name, address, signature = self._resolve(function)
        convention = Convention(name, signature, returns)
        words = convention.encode(arguments, lambda data: self._run(lambda: self._target.store(data)))
        return convention.decode(*self._invoke(name, address, *words, thread, timeout))

    def _invoke(
        self,
        name: str,
        address: int,
        integers: list[int],
        floats: list[int],
        thread: int | None = None,
        timeout: float | None = None,
    ) -> tuple[int, int]:
        if self._loaded()[0].file.has_go:
            raise ProcessError(f"process {self.pid} is a Go program, whose stacks are too small for a call")

        def begin() -> Invocation | None:
            task = self._target.lender(thread)
            return self._target.invoke(task, address, integers, floats) if task else None

        with self._calling:
            self._await(lambda: not self._target.invocation)  # one that Ctrl-C left running
            self._reach_start()
            if not (call := self._nudge_until(begin)):
                raise ProcessError(
                    f"process {self.pid}: no thread leaves libc for long enough to call {name}; "
                    "stop one with a snippet first"
                )
            self._see_through(call, timeout)
        if call.result is None:
            raise ProcessError(f"process {self.pid}: {name} {call.failure}; check its arguments")
        return call.result

    def _reach_start(self) -> None:
        if not self._target.has_started:
            self._run(self._target.run_to_start)
            self._await(lambda: self._control.kept)

    def _see_through(self, call: Invocation, timeout: float | None) -> None:
        target, start = self._target, time.monotonic()

        def hasten() -> None:
            if target.invocation is call:
                target.waiting = set()

        while not self._await(lambda: target.invocation is not call, min(_PATIENCE, timeout or _PATIENCE)):
            with suppress(ProcessError):
                if timeout is not None and time.monotonic() - start >= timeout:
                    self._run(partial(target.time_out, call))
                self._ask(hasten)
        if target.invocation is call:
            raise self._gone_error()

    def load_library(self, path: str | os.PathLike[str]) -> Module:
        """Have the program's own dlopen load a library for good. Its names take the place of no others."""
        self._refuse_in_listener("load_library")
        self._reach_start()
        name = os.path.abspath(path) if os.path.exists(path) else os.fspath(path)
        exports = {
            symbol: module.bias + found.link_address
            for module in reversed(self._loaded())
            for symbol in ("dlopen", "dlerror", "__libc_dlopen_mode")  # the last, before glibc 2.34
            if (found := module.file.dynamic_symbols.find(symbol))
        }
        if not (dlopen := exports.get("dlopen") or exports.get("__libc_dlopen_mode")):
            raise ProcessError(f"process {self.pid} is linked statically, so it cannot load {name}")
        mode = _RTLD_NOW if "dlopen" in exports else _RTLD_NOW | _RTLD_DLOPEN
        text = self._run(lambda: self._target.store(os.fsencode(name) + b"\0"))
        helper = self._target.runtime.address("ug_snippet_load")
        handle, _ = self._invoke("dlopen", helper, [dlopen, exports.get("dlerror", 0), text, mode], [])
        if not 0 < handle < 1 << 63:
            reason = self._ask(lambda: self._target.memory.read_some(-handle % 2**64, _LONGEST_REASON))
            cause = os.fsdecode(reason.partition(b"\0")[0]) or "dlopen failed"
            raise ProcessError(
                f"process {self.pid} cannot load {name}: {cause}; check the library and its path"
            )
        bias = int.from_bytes(self.read(handle, 8), "little")  # struct link_map starts with it
        if not (module := next((each for each in self.modules if each.bias == bias), None)):
            raise ProcessError(f"process {self.pid} has loaded {name}, but we cannot read it; run as root")
        return module

    def replace(self, function: Function | str, replacement: Function | str | int) -> Patch:
        """Send every call of a function to another with the same prototype."""
        return self._divert(function, replacement, None)

    def wrap(self, function: Function | str, wrapper: Function | str, original: str) -> Patch:
        """As `replace`. The function pointer named `original`, beside the wrapper, leads to the old code."""
        name, address, _ = self._resolve(wrapper)
        module = self._module_at(address)
        found = self._names.find(original, [module], [elf.STT_OBJECT]) if module else None
        if not found or found[1].size != 8:
            raise InputError(
                f"there is no pointer `{original}` beside {name}; define it as a global variable"
            )
        return self._divert(function, wrapper, found[0].bias + found[1].link_address)

    def _apply(self, steps: list[object]) -> None:
        target = self._target
        with ExitStack() as undo:
            for step in steps:
                if isinstance(step, Diversion):
                    target.divert(step)
                    undo.callback(target.undivert, step)
                elif isinstance(step, _Replacement) and target.undivert(step.diversion):
                    undo.callback(target.divert, step.diversion)
            super()._apply(steps)
            undo.pop_all()

    def _divert(self, function: Function | str, to: Function | str | int, pointer: int | None) -> Patch:
        name, address, signature = self._resolve(function)
        _, replacement, its_signature = self._resolve(to)
        if replacement == address:
            raise InputError(f"{name} cannot replace itself; give function(name, module) for the new one")
        diversion = Diversion(name, address, replacement, signature or its_signature, pointer)
        with self.batch():
            self._batch.steps.append(diversion)
        return _Replacement(self, diversion)


def launch(
    command: Sequence[str | os.PathLike[str]],
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    stdin: Stream = None,
    stdout: Stream = None,
    stderr: Stream = None,
    hold: Hold = "libraries",
) -> Process:
    """Start a program, and hold it until `resume` or `wait`.

    Streams are files, descriptors, subprocess.DEVNULL, or for `stderr` subprocess.STDOUT.
    It is held with its start-up libraries loaded and no constructor run, or with `hold="first instruction"`
    before the dynamic linker starts. Raises an UnderglassError if it cannot be run.
    """
    if hold not in ("libraries", "first instruction"):
        raise InputError(f"hold is {hold!r}; give 'libraries' or 'first instruction'")
    with command_for(command, env, cwd, stdin, stdout, stderr) as checked:
        return Process(checked, hold)


def attach(pid: int) -> Process:
    """Take control of a running process, and hold it until `resume` or `wait`. Raises ProcessError."""
    if not isinstance(pid, int) or pid <= 0:
        raise InputError(f"{pid!r} is not a process id; give a positive integer")
    if pid == os.getpid():
        raise ProcessError("a process cannot attach to itself; start another Python to do it")
    return Process(pid, "first instruction")
