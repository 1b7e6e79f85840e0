"""Builds a user's file of hooks, as meson.build does those of the bundled tools."""

from pathlib import Path

from underglass.analysis.interposition import layouts
from underglass.analysis.interposition.hooks import ENTRY_PREFIX, Hooks, Via
from underglass.elf.file import ElfFile
from underglass.elf.symbols import static_symbols
from underglass.errors import InputError
from underglass.runtime import layouts as runtime_layouts
from underglass.runtime.compiler import compile_c, installed
from underglass.runtime.linked import read_image

_HERE, _RUNTIME = Path(layouts.__file__).parent, Path(runtime_layouts.__file__).parent
_MADE_HEADERS = ("runtime/runtime_layouts.h", "analysis/interposition/interposition_layouts.h")
_SOURCES = [_HERE / "emit.c", *(_RUNTIME / name for name in ("control.c", "memory.c", "x86.S"))]
# A sibling call could write over a struct ug_call, and so over the return address.
_OPTIONS = "-std=gnu11 -O2 -fvisibility=hidden -fno-optimize-sibling-calls -U_FORTIFY_SOURCE"
_PRELOAD_SOURCES = ("preload.S", "preload_exec.c", "preload_lookup.c", "preload_pool.c")
_PRELOAD_OPTIONS = "-DUG_PRELOAD -fno-builtin -shared -fPIC -pthread -ldl -Wl,-z,now"
_IMAGE_OPTIONS = (
    "-ffreestanding -fPIE -fno-stack-protector -fcf-protection=none -fno-asynchronous-unwind-tables "
    "-nostdlib -static-pie -Wl,-e,0,--build-id=none,-z,norelro"
)


def compile_hooks(source: str, via: Via, folder: Path) -> Hooks:
    """The folder must outlast the run."""
    output = folder / "hooks.so"
    options: list[str | Path] = [*_SOURCES, *_OPTIONS.split()]
    options += [
        f"-I{each}" for each in (_HERE, _RUNTIME, *(Path(installed(it)).parent for it in _MADE_HEADERS))
    ]
    if via == "preload":
        options += [*(_HERE / name for name in _PRELOAD_SOURCES), *_PRELOAD_OPTIONS.split()]
    else:
        options += [*_IMAGE_OPTIONS.split(), "-T", _RUNTIME / "image.ld", "-include", _RUNTIME / "hidden.h"]
    compile_c(source, str(output), map(str, options), InputError)
    file = ElfFile.open(output, source)
    if not static_symbols(file).containing([ENTRY_PREFIX]):
        raise InputError(f"{source} has no hooks; define each with UG_HOOK, from <underglass.h>")
    if via == "preload":
        return Hooks(library=str(output))
    try:
        return Hooks(read_image(str(output)), has_ifuncs=True)
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
