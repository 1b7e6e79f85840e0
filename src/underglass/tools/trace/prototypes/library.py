"""Which prototype files apply to a library, and in what order."""

import os
from collections.abc import Iterable, Sequence

from underglass.analysis.calls.types import Prototype
from underglass.tools.trace.prototypes.file import PrototypeFile
from underglass.tools.trace.prototypes.lenses import BadLine

BUNDLED_DIRECTORY = os.path.dirname(__file__)
BUNDLED_FILES = ("libc.so.conf", "libpthread.so.conf", "libm.so.conf")
# What an installed ltrace brings. It comes after our own, which say more about the functions that both have.
SYSTEM_DIRECTORY = "/usr/share/ltrace"
SYSTEM_FILE = "/etc/ltrace.conf"
_SYSTEM_CALLS = "syscalls.conf"


class PrototypeLibrary:
    """All prototype files. `user_paths` are the arguments of -F: files and directories, split at colons.

    A fault in a file named there raises InputError at once. Other files can be met while the program
    runs, so a fault in one of them costs only its line, with a warning.
    """

    def __init__(self, user_paths: Sequence[str] = ()) -> None:
        paths = [
            os.path.expanduser(path)
            for given in user_paths
            for path in ([given] if os.path.exists(given) else given.split(":"))
            if path
        ]
        self._directories = [path for path in (*paths, *_configuration_directories()) if os.path.isdir(path)]
        self._files: dict[str, PrototypeFile] = {}
        self._search_paths: dict[tuple[str, ...], tuple[list[str], list[str]]] = {}
        self._earlier: list[PrototypeFile] = []
        named = [path for path in paths if not os.path.isdir(path)]
        personal = _existing([os.path.expanduser("~/.ltrace.conf")])
        self._named_system_calls = [path for path in named if os.path.basename(path) == _SYSTEM_CALLS]
        self._for_all_libraries = [path for path in named + personal if path not in self._named_system_calls]
        for path in personal + named:
            self._earlier.insert(0, self._load(path, strict=path in named))

    def users_function(self, name: str, libraries: Sequence[str]) -> Prototype | None:
        """From the user's own files alone."""
        return self._first(name, self._paths_for(tuple(libraries))[0])

    def function(self, name: str, libraries: Sequence[str]) -> Prototype | None:
        """The prototype of a symbol, given the SONAMEs of the libraries that may define it."""
        users, installed = self._paths_for(tuple(libraries))
        return self._first(name, users + installed)

    def _paths_for(self, libraries: tuple[str, ...]) -> tuple[list[str], list[str]]:
        if libraries not in self._search_paths:
            bundled = [os.path.join(BUNDLED_DIRECTORY, each) for each in BUNDLED_FILES]
            self._search_paths[libraries] = (
                _files_for(libraries, self._directories) + self._for_all_libraries,
                bundled + _files_for(libraries, [SYSTEM_DIRECTORY]) + _existing([SYSTEM_FILE]),
            )
        return self._search_paths[libraries]

    def system_call(self, name: str) -> Prototype | None:
        """A user's own prototype for a system call."""
        in_directories = _existing(os.path.join(each, _SYSTEM_CALLS) for each in self._directories)
        found = self._first(name, self._named_system_calls + in_directories)
        return found or self._first(f"SYS_{name}", self._for_all_libraries)  # as ltrace 0.7 spells it

    def _first(self, name: str, paths: Sequence[str]) -> Prototype | None:
        for path in paths:
            if found := self._load(path).function(name):
                return found
        return None

    def _load(self, path: str, strict: bool = False) -> PrototypeFile:
        if path not in self._files:
            installed = path == SYSTEM_FILE or os.path.dirname(path) in (BUNDLED_DIRECTORY, SYSTEM_DIRECTORY)
            outer = () if installed else tuple(self._earlier)
            # Registered before it is read, since imports can lead back to it.
            file = self._files[path] = PrototypeFile(path, self._import, strict and not installed, outer)
            if installed:
                file.index()
            else:
                file.parse_all()
        return self._files[path]

    def _import(self, name: str, importer: PrototypeFile) -> PrototypeFile:
        directories = [
            os.path.dirname(importer.path),
            *self._directories,
            BUNDLED_DIRECTORY,
            SYSTEM_DIRECTORY,
        ]
        for path in _existing(os.path.join(directory, f"{name}.conf") for directory in directories):
            # A user's libc.so.conf that imports "libc.so" means the next one along.
            if not os.path.samefile(path, importer.path):
                return self._load(os.path.normpath(path), importer.strict)
        raise BadLine(f"cannot find {name}.conf to import; put it beside this file or give its folder to -F")


def _configuration_directories() -> list[str]:
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [f"{home}/ltrace", os.path.expanduser("~/.ltrace"), *(f"{each}/ltrace" for each in shared if each)]


def _existing(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if os.path.isfile(path)]


def _files_for(libraries: Sequence[str], directories: Sequence[str]) -> list[str]:
    """For libz.so.1.2: libz.so.1.2.conf, libz.so.1.conf and libz.so.conf, each in every directory."""
    names = []
    for library in libraries:
        names.append(library)
        while ".so." in names[-1]:
            names.append(names[-1].rpartition(".")[0])
    return _existing(os.path.join(directory, f"{name}.conf") for name in names for directory in directories)
