"""A file as a place for patches. All addresses are link addresses.

Three segments are added: the snippets' helpers; their variables, then private state, then the state that
can be saved; and the hooks and trampolines. All of it reaches the rest by distance, so nothing is relocated.
"""

from collections.abc import Callable, Iterable, Iterator

from underglass.elf import structures as elf
from underglass.elf.extension import Addition, Extension, page_up
from underglass.elf.file import ElfFile
from underglass.elf.relocations import relocations
from underglass.errors import PatchError
from underglass.patch import _image as saver
from underglass.patch.layouts import SavedHeader, Saving
from underglass.patch.saved_state import describe
from underglass.snippets._image import IMAGE
from underglass.snippets.hook import SnippetHook
from underglass.snippets.state import ALIGNMENT, State
from underglass.snippets.storage import Storage
from underglass.symbols.module import Module
from underglass.x86.trampoline import REACH, Hook

_CODE_ALIGNMENT = 16


class FileSpace:
    """A CodeSpace. Call `lay_out` before any code is added, and `close` at the end."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._file = file = module.file.elf
        self._original = bytearray(file.data)
        self._extension = Extension(file, 3)
        self._helpers = page_up(self._extension.first_address)
        self._data_start = self._helpers + IMAGE.data_offset
        self._data: dict[int, bytes | bytearray] = {self._data_start: IMAGE.data}
        self._data_end = page_up(self._helpers + IMAGE.size)
        self._storage = Storage(self._allocate)
        self._code_start = 0
        self._code = bytearray()
        self.traps: set[int] = set()

    def _allocate(self, size: int) -> tuple[memoryview, int]:
        address = self._data_end
        self._data_end += size + -size % ALIGNMENT
        self._check_reach(self._data_end)
        self._data[address] = content = bytearray(size)
        return memoryview(content), address

    def _check_reach(self, end: int) -> None:
        if end - min(each.link_address for each in self._module.file.code) >= REACH:
            raise PatchError(
                f"{self._file.path}: with its data and the snippets' state it would span over 2 GiB; "
                "use less state, strip it, or patch it as a process"
            )

    def lay_out(
        self, hooks: Iterable[SnippetHook], private: Iterable[State], saving: Saving | None
    ) -> Hook | None:
        """Place all state. With `saving`, gives the hook that moves it to its file."""
        for state in private:
            self._storage.place(state)
        block, block_address = self._allocate(Saving.SIZE)
        self._data_end = page_up(self._data_end)
        header, start = self._allocate(SavedHeader.SIZE)
        for each in hooks:
            each.bind(self._storage)
        placements = [
            each._replace(address=each.address - start)
            for each in self._storage.placements()
            if each.address > start
        ]
        header[:], description = describe(placements, self._data_end - start)
        self._allocate(len(description))[0][:] = description
        self._code_start = page_up(self._data_end)
        self.reserve_code(_CODE_ALIGNMENT, self._module)  # a segment is never empty
        if saving is None:
            return None
        saving.distance, saving.size = start - block_address, self._code_start - start
        block[:] = bytes(saving)
        self.write_code(image := self.reserve_code(len(saver.IMAGE.code), self._module), saver.IMAGE.code)
        entry = image + saver.IMAGE.symbols["ug_save_hook"]
        return Hook(entry, block_address - entry)

    def place(self, code: SnippetHook) -> int:
        address = self.reserve_code(code.size, self._module)
        self.write_code(address, code.link(address, self._storage, self._helpers))
        return address

    def pieces(self) -> Iterator[tuple[int, bytes | bytearray]]:
        """The new file, by offset."""
        first, runs = self._extension.first_address, elf.PF_R | elf.PF_X
        helpers = bytes(self._helpers - first) + IMAGE.code
        data = bytearray(self._code_start - self._data_start)
        for address, content in self._data.items():
            data[address - self._data_start : address - self._data_start + len(content)] = content
        additions = [
            Addition(".underglass.helpers", runs, first, helpers),
            Addition(".underglass.data", elf.PF_R | elf.PF_W, self._data_start, data),
            Addition(".underglass.text", runs, self._code_start, self._code),
        ]
        return self._extension.pieces(self._original, additions)

    def close(self) -> None:
        self._storage.release()

    def pause(self) -> None:
        """Nothing runs in a file."""

    def move_threads(self, destination: Callable[[int], int]) -> None:
        """It has none."""

    def _locate(self, address: int) -> tuple[bytearray, int]:
        for segment in self._file.loads:
            if 0 <= address - segment.link_address < segment.file_size:
                return self._original, address - segment.link_address + segment.file_offset
        return self._code, address - self._code_start

    def read_code(self, address: int, size: int) -> bytes:
        content, offset = self._locate(address)
        return bytes(content[offset : offset + size])

    def write_code(self, address: int, code: bytes | bytearray) -> None:
        content, offset = self._locate(address)
        content[offset : offset + len(code)] = code

    def reserve_code(self, size: int, near: Module) -> int:
        address = self._code_start + len(self._code)
        self._check_reach(address + size)
        self._code += b"\xcc" * (size + -size % _CODE_ALIGNMENT)
        return address

    def within_reach(self, code: int, near: Module) -> int:
        return code

    def set_trap(self, address: int, destination: int) -> None:
        if destination == address:
            self.traps.discard(address)
        else:
            self.traps.add(address)


def first_code(file: ElfFile) -> set[int]:
    """Where a file starts to run, as a program and as a library."""
    tags, starts = file.tags, set()
    is_program = file.header.type == elf.ET_EXEC or tags.get(elf.DT_FLAGS_1, 0) & elf.DF_1_PIE
    if is_program or file.interpreter:
        starts.add(file.header.entry)
    if not is_program and tags.get(elf.DT_INIT_ARRAYSZ):
        slot = tags[elf.DT_INIT_ARRAY]
        stored = int.from_bytes(file.read(slot, 8, "DT_INIT_ARRAY"), "little")
        starts.add(next((row.addend for row in relocations(file) if row.link_address == slot), stored))
    elif not is_program:
        starts.add(tags.get(elf.DT_INIT, 0))  # the second choice: musl's has no room for a jump
    return starts - {0}
