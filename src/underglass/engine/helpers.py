"""Compiles a tool's own C into an image, as the build does for the bundled tools."""

import marshal
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

from underglass import cache
from underglass.engine._image import IMAGE
from underglass.errors import ToolError
from underglass.runtime.compiler import compile_c, compiler, installed
from underglass.runtime.image import Image
from underglass.x86.translate.layouts import HELPER_ALIGNMENT

_KIND = "helpers"
_LARGEST_CODE = HELPER_ALIGNMENT << 16  # a Site has 16 bits for its helper
# One from each folder of headers.
_HEADERS = (
    "engine/runtime/engine.h",
    "engine/engine_layouts.h",
    "runtime/x86.h",
    "runtime/runtime_layouts.h",
)


def compile_helpers(source: str | os.PathLike[str], flags: Sequence[str] = ()) -> Image:
    """A `Tool.image` from a C file that includes "engine.h". `flags` are more options for $CC, or cc.

    The result is cached until the file, or one that it includes, changes. The compiler's warnings go to the
    standard error. Raises ToolError with its errors.
    """
    path = os.path.abspath(source)
    try:
        first = _digest([path])
    except OSError as error:
        raise ToolError(f"{source}: {error.strerror}; give the path of a C file") from None
    recipe = repr((path, first, compiler(), list(flags), flags and os.getcwd(), __file__, sys.version))
    key = cache.key(os.fsencode(recipe), IMAGE.code, IMAGE.data)
    if stored := cache.load(_KIND, key):
        inputs, digest, fields = marshal.loads(stored)
        with suppress(OSError):
            if _digest(inputs) == digest:
                return Image(*fields)
    image, inputs = _compile(path, flags)
    with suppress(OSError):
        cache.store(_KIND, key, marshal.dumps((inputs, _digest(inputs), tuple(image))))
    return image


def _digest(paths: Iterable[str]) -> str:
    contents = []
    for path in paths:
        with open(path, "rb") as file:
            contents.append(file.read())
    return cache.key(*contents)


def _compile(path: str, flags: Sequence[str]) -> tuple[Image, list[str]]:
    """With the files that it was made from."""
    import tempfile

    from underglass.runtime.linked import read_image

    library, script = installed("engine/libengine_runtime.a"), installed("runtime/image.ld")
    with tempfile.TemporaryDirectory() as folder:
        linked, rule = os.path.join(folder, "image"), os.path.join(folder, "rule")
        options = ["-O2", "-Wall", f"@{installed('engine/image_options')}"]
        options += ["-include", installed("runtime/hidden.h")]
        options += [f"-iquote{os.path.dirname(installed(each))}" for each in _HEADERS]
        options += [*flags, "-MMD", "-MF", rule, "-MT", "image", "-T", script]
        options += ["-Wl,--whole-archive", library, "-Wl,--no-whole-archive"]
        compile_c(path, linked, options, ToolError)
        try:
            image = read_image(linked)
        except ValueError as error:
            raise ToolError(f"{path}: {error}") from None
        with open(rule, "rb") as file:
            words = re.findall(r"(?:\\.|[^\s\\])+", os.fsdecode(file.read()))[1:]
    if max(at for name, at in image.symbols.items() if name.startswith("ug_helper_")) >= _LARGEST_CODE:
        raise ToolError(f"{path} has too much code; keep to {_LARGEST_CODE >> 10:,} KiB")
    inputs = [os.path.abspath(re.sub(r"\\([ #])|\$(\$)", r"\1\2", word)) for word in words]
    return image, [*inputs, library, script]
