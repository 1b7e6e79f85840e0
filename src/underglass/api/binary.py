"""Programs and libraries as files."""

import os
import stat
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress

from underglass.api import points
from underglass.api.chains import Chain, Changes, Placed, install
from underglass.api.names import listed
from underglass.api.program import Program, Result
from underglass.elf import structures as elf
from underglass.elf.extension import has_trailer, is_extended
from underglass.elf.file import ElfFile
from underglass.errors import ElfError, InputError, PatchError, warn
from underglass.patch.file_space import FileSpace, first_code
from underglass.patch.layouts import Saving
from underglass.patch.patcher import Patcher, Point, When
from underglass.patch.routines import Routines
from underglass.patch.saved_state import saving_to
from underglass.snippets.hook import SnippetHook
from underglass.symbols.demangle import demangle
from underglass.symbols.module import Module, ModuleFile


class Binary(Program):
    """An executable or a shared library. Snippets go into the copies that `write` makes.

    Raises ElfError if the file is neither, or has been rewritten already.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        file = ModuleFile(ElfFile.open(path))
        if file.elf.header.type not in (elf.ET_EXEC, elf.ET_DYN) or not any(it.file_size for it in file.code):
            raise ElfError(
                f"{file.path}: it has no code that can be loaded; give a linked program or library"
            )
        if is_extended(file.elf):
            raise ElfError(f"{file.path}: it has been rewritten already; start from the original")
        for segment in file.elf.loads:
            file.elf.segment_data(segment)  # raises if the file is cut short
        routines = Routines(file)
        super().__init__(lambda _: routines, is_live=False)
        self._status = os.stat(path)
        self._module = Module.at(file, 0, is_main=True)
        self._lock = threading.Lock()
        self._space = FileSpace(self._module)  # each `write` makes a new one
        self._checker = Patcher(self._module, lambda: routines, self._space)

    def __repr__(self) -> str:
        return f"<Binary {self._module.path}>"

    def _loaded(self) -> Sequence[Module]:
        return [self._module]

    def _patcher(self, module: Module) -> Patcher:
        return self._checker

    def _place(self, hook: SnippetHook) -> int:
        return self._space.place(hook)

    def _run(self, action: Callable[[], Result]) -> Result:
        with self._lock:
            return action()

    def _install(self, changes: Changes) -> None:
        """Code is made only by `write`, when all the points of each function are known."""
        for patcher, point in changes:
            patcher.check(point)

    def write(
        self,
        path: str | os.PathLike[str],
        *,
        state: str | os.PathLike[str] | None = None,
        partial: bool = False,
    ) -> list[points.Point]:
        """Write a copy with the snippets in it, which runs without Python. It appears whole or not at all.

        State starts as it is now. With `state`, each run keeps it in a file of that name for `read_state`;
        `%p` there stands for the process id. A point that has no room for a jump raises PatchError, or with
        `partial` is left out of the copy, named in a warning, and returned.
        """
        saving = None if state is None else saving_to(state)
        destination = self._destination(os.fspath(path))
        with self._lock, closing(FileSpace(self._module)) as self._space:
            left_out = self._patch(saving, partial)
            self._warn()
            try:
                _replace(destination, self._space.pieces(), self._status)
            except OSError as error:
                raise InputError(f"{os.fspath(path)}: {error.strerror}; write it somewhere else") from None
        return left_out

    def _destination(self, path: str) -> str:
        if path.endswith("/"):
            raise InputError(f"{path}: that names a folder; give the name of the copy")
        with suppress(OSError):
            status = os.stat(path)
            if os.path.samestat(status, self._status):
                raise InputError(f"{path}: that is the file being rewritten; give the copy another name")
            if not stat.S_ISREG(status.st_mode):
                raise InputError(f"{path}: not a regular file; give the name of the copy")
        return os.path.realpath(path)

    def _hooks(self) -> Iterable[SnippetHook]:
        return {id(link.code): link.code for chain in self._chains.at.values() for link in chain}.values()

    def _patch(self, saving: Saving | None, partial: bool) -> list[points.Point]:
        module, space, placed = self._module, self._space, Placed(self._place)
        patcher = Patcher(module, lambda: self._routines(module.file), space)
        if save := space.lay_out(self._hooks(), self._relays.state, saving):
            starts = first_code(module.file.elf)
            for address in starts:
                patcher.add(Point(address, When.ARRIVAL), save)
            if not starts or space.traps:
                raise PatchError(
                    f"{module.path}: it has no constructor in which to open `state`; link one in"
                )
        chains = {(patcher, point): chain for (_, point), chain in self._chains.at.items()}
        install(chains, {}, placed)
        left_out: dict[points.Point, None] = {}
        while space.traps:
            survey = self._survey(module)
            places = (f"{it:#x} in {demangle(survey.label(survey.owner(it)))}" for it in sorted(space.traps))
            cause = f"{module.path}: no jump fits at {listed(places)}"
            if not partial:
                raise PatchError(f"{cause}; have such points left out with partial=True or --partial")
            warn(f"{cause}, so the points there are left out")
            left_out.update((link.point, None) for trap in space.traps for link in _nearest(chains, trap))
            kept = {at: tuple(it for it in chain if it.point not in left_out) for at, chain in chains.items()}
            install({at: chain for at, chain in kept.items() if len(chain) < len(chains[at])}, chains, placed)
            chains = kept
        return list(left_out)

    def _warn(self) -> None:
        path = self._module.path
        calls = any(
            name == "ug_snippet_call" for it in self._hooks() for _, name in it.machine_code.references
        )
        if calls and self._names.symbol("__errno_location") is None:
            warn(f"{path}: it has no __errno_location, so a call from a snippet may change errno")
        if any(self._module.file.is_go(point.address) for _, point in self._chains.at):
            warn(f"{path}: in Go, a nil pointer or a division by zero right at a point is fatal, not a panic")
        if has_trailer(self._module.file.elf):
            warn(f"{path}: data was appended to it, and in the copy that data is no longer at the end")


def _nearest(chains: Changes, address: int) -> Chain:
    """The instruction that has no room may have moved only to make room for another."""
    return chains[min(filter(chains.get, chains), key=lambda at: abs(at[1].address - address))]


def _replace(path: str, pieces: Iterable[tuple[int, bytes | bytearray]], like: os.stat_result) -> None:
    descriptor, temporary = tempfile.mkstemp(prefix=".underglass-", dir=os.path.dirname(path))
    try:
        with open(descriptor, "wb") as file:
            for offset, content in pieces:
                file.seek(offset)
                file.write(content)
            file.flush()
            # Set-id bits would give away the rights of the copy's owner, who may not be the original's.
            mode, own = stat.S_IMODE(like.st_mode), os.fstat(descriptor)
            if own.st_uid != like.st_uid:
                mode &= ~stat.S_ISUID
            if own.st_gid != like.st_gid:
                mode &= ~stat.S_ISGID
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise
