"""Steps of the build, which meson runs before the package is installed.

build.py header IN.py OUT.h [OUT.d]   a module's SharedStructs and integer CONSTANTS as C, and what it imports
build.py image IN.elf OUT.py          a linked image, as a module that defines IMAGE
"""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

_SOURCES = Path(__file__).resolve().parents[2]


def _c_name(struct: type) -> str:
    return "struct ug" + re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), struct.__name__)


def _declaration(name: str, kind: Any) -> str:
    if issubclass(kind, ctypes.Array):
        return _declaration(f"{name}[{kind._length_}]", kind._type_)
    if issubclass(kind, ctypes.Structure):
        return f"{_c_name(kind)} {name}"
    if kind is ctypes.c_char:
        return f"char {name}"
    return f"{'u' * (kind(-1).value > 0)}int{8 * ctypes.sizeof(kind)}_t {name}"


def _header(path: str) -> Iterator[str]:
    module_name = ".".join(Path(path).resolve().relative_to(_SOURCES).with_suffix("").parts)
    members = vars(import_module(module_name)).items()
    yield f"/* Generated from {module_name}. */\n#pragma once"
    for name, value in members:
        if name.isupper() and not name.startswith("_") and isinstance(value, int):
            yield f"#define UG_{name} {value}"
    structs = [it for _, it in members if hasattr(it, "_fields_") and it.__module__ == module_name]
    yield "#ifdef __ASSEMBLER__"
    for struct in structs:
        prefix = _c_name(struct).removeprefix("struct ").upper()
        yield from (
            f"#define {prefix}_{name.upper()} {getattr(struct, name).offset}" for name, _ in struct._fields_
        )
        yield f"#define {prefix}_BYTES {struct.SIZE}"
    yield "#else\n#include <stdint.h>"
    for struct in structs:
        yield _c_name(struct) + " {"
        yield from (f"    {_declaration(*field)};" for field in struct._fields_)
        yield f'}};\n_Static_assert(sizeof({_c_name(struct)}) == {struct.SIZE}, "layout");'
    yield "#endif\n"


def _image(path: str) -> Iterator[str]:
    from underglass.runtime.linked import read_image

    try:
        yield f"from underglass.runtime.image import Image\n\nIMAGE = {read_image(path)!r}\n"
    except ValueError as error:
        sys.exit(f"{path}: {error}")


def _dependencies(output: str) -> str:
    """A rule in make's syntax, with each of our modules that has been imported."""
    paths = (getattr(module, "__file__", None) or "" for module in sys.modules.values())
    ours = (os.path.relpath(path) for path in paths if Path(path).is_relative_to(_SOURCES))
    return " ".join([f"{output}:", *(path.replace(" ", "\\ ") for path in ours)]) + "\n"


if __name__ == "__main__":
    sys.path[0] = str(_SOURCES)
    step, source, output, *depfiles = sys.argv[1:]
    text = "\n".join({"header": _header, "image": _image}[step](source))
    if not os.path.exists(output) or Path(output).read_text() != text:  # else no C needs compiling again
        Path(output).write_text(text)
    for depfile in depfiles:
        Path(depfile).write_text(_dependencies(output))
