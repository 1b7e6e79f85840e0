"""One prototype file: its functions, its types and its imports."""

import re
from collections.abc import Callable, Iterator, Sequence

from underglass.analysis.calls.types import Prototype, Struct, Type
from underglass.analysis.calls.vocabulary import named_type
from underglass.errors import InputError, warn
from underglass.tools.trace.prototypes.lenses import BadLine
from underglass.tools.trace.prototypes.parser import KEYWORDS, Function, Import, Typedef, parse_line

_SIZE_LIMIT = 16 << 20
_FUNCTION_NAME = rf"[ \t*)](?!(?:{'|'.join(KEYWORDS)})\b)([\w.$@]+)[ \t]*\("

Importer = Callable[[str, "PrototypeFile"], "PrototypeFile"]


class PrototypeFile:
    """A bad line raises InputError if `strict`; otherwise it is left out, with a warning.

    The file may use the types of the files in `outer` without importing them.
    """

    def __init__(self, path: str, importer: Importer, strict: bool, outer: Sequence["PrototypeFile"]) -> None:
        self.path = path
        self.strict = strict
        self._importer, self._outer = importer, outer
        self._imports: list[PrototypeFile] = []
        self._functions: dict[str, Prototype] = {}
        self._types: dict[str, Type] = {}
        self._unparsed_functions: dict[str, tuple[int, str]] = {}
        self._unparsed_types: dict[str, list[tuple[int, str]]] = {}

    def parse_all(self) -> None:
        for number, line in self._lines():
            self._parse(number, line)

    def index(self) -> None:
        """Only note which line defines which name, and parse it when that name is asked for."""
        find_name = re.compile(_FUNCTION_NAME).search
        for number, line in self._lines():
            if line.startswith("typedef"):
                name = line.removeprefix("typedef").partition("=")[0].strip()
                self._unparsed_types.setdefault(name, []).append((number, line))
            elif found := find_name(line):
                self._unparsed_functions[found[1]] = number, line
            else:
                self._parse(number, line)

    def function(self, name: str) -> Prototype | None:
        for file in self._with_imports():
            if name in file._unparsed_functions:
                file._parse(*file._unparsed_functions.pop(name))
            if name in file._functions:
                return file._functions[name]
        return None

    def _type(self, name: str) -> Type | None:
        for file in (*self._with_imports(), *(each for top in self._outer for each in top._with_imports())):
            for number, line in file._unparsed_types.pop(name, ()):
                file._parse(number, line)
            if name in file._types:
                return file._types[name]
        return named_type(name)

    def _with_imports(self) -> list["PrototypeFile"]:
        files = [self]
        for file in files:
            files.extend(each for each in file._imports if each not in files)
        return files

    def _lines(self) -> Iterator[tuple[int, str]]:
        try:
            with open(self.path, encoding="utf-8-sig", errors="surrogateescape") as stream:
                text = stream.read(_SIZE_LIMIT + 1)
        except OSError as error:
            self._complain(f"{self.path}: {error.strerror}; check the path and its permissions")
            return
        if "\0" in text:
            self._complain(f"{self.path}: not UTF-8 text; give a prototype file, saved as UTF-8")
        elif len(text) > _SIZE_LIMIT:
            self._complain(f"{self.path}: over {_SIZE_LIMIT >> 20} MiB; split it into several files")
        else:
            lines = enumerate(map(str.strip, text.split("\n")), 1)
            yield from ((number, line) for number, line in lines if line[:1] not in ";#")

    def _parse(self, number: int, line: str) -> None:
        try:
            match parse_line(line, self._type):
                case Function(name, prototype):
                    self._functions[name] = prototype
                case Typedef(name, type):
                    self._define(name, type)
                case Import(name):
                    self._imports.append(self._importer(name, self))
        except BadLine as error:
            self._complain(f"{self.path}:{number}: {error}")

    def _define(self, name: str, type: Type) -> None:
        declared = self._types.get(name)
        if isinstance(declared, Struct) and not declared.fields and isinstance(type, Struct):
            declared.fields, declared.size, declared.alignment = type.fields, type.size, type.alignment
        else:
            self._types[name] = type

    def _complain(self, message: str) -> None:
        if self.strict:
            raise InputError(message) from None
        warn(message)
