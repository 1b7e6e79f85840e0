"""Reads an image from the file that the linker has made with image.ld."""

from underglass.elf.file import ElfFile
from underglass.elf.relocations import relocations
from underglass.elf.symbols import static_symbols
from underglass.runtime.image import Image


def read_image(path: str) -> Image:
    """Raises ValueError if the file cannot be one."""
    file = ElfFile.open(path)
    if any(relocations(file)):
        raise ValueError("an image may not keep addresses in its data; use offsets or a switch")
    if [each for each in file.sections if each.name in (".tdata", ".tbss", ".init_array")]:
        raise ValueError("an image has no thread-local variables and no constructors; do without them")
    code, data = file.loads
    symbols = {each.name: each.link_address for each in static_symbols(file) if each.name.startswith("ug_")}
    return Image(
        bytes(file.segment_data(code)),
        bytes(file.segment_data(data)),
        data.link_address,
        data.link_address + data.memory_size,
        symbols,
    )
