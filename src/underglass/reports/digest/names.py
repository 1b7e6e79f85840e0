"""The names of functions, for people."""

import re
from functools import lru_cache

from underglass.reports.callgrind import Function

_LEVEL = re.compile(r"(?<=.)'\d+(?='|$)")
_TEMPLATE = re.compile(r"(?<=\w)(?<!operator)<[^<>]*>")
_DIRECTORY = re.compile(r"\(in /[^()]*/")
_ROOTS = "(?:std|__gnu_cxx|alloc|core|hashbrown)::"
_STANDARD = re.compile(rf"(?:^| ){_ROOTS}\S*(?:operator .*)? ?$")  # it may follow a return type
_STANDARD_TYPE = re.compile(rf"<+(?:[^:]* as )?{_ROOTS}")
_LONG = 60


def without_level(function: Function) -> Function:
    """Callgrind names the second level of a recursion `f'2`. Any other function is returned itself."""
    return (_first_level(function) or function) if "'" in function.name else function


def is_recursive(caller: Function, callee: Function) -> bool:
    """If so, the cost of the call is within that of an outer call to the same function."""
    return caller == callee or without_level(callee) is not callee


@lru_cache(maxsize=4096)
def _first_level(function: Function) -> Function | None:
    name, found = _LEVEL.subn("", function.name)
    return function._replace(name=name) if found else None


def comparable(name: str) -> str:
    """Without a module's directory, and without the space that some demanglers put between two `>`."""
    return _DIRECTORY.sub("(in ", name).replace("> >", ">>").replace("> >", ">>")


def is_standard(name: str) -> bool:
    """Whether a function belongs to the standard library of C++ or of Rust."""
    if name.startswith("<"):
        return bool(_STANDARD_TYPE.match(name))
    return bool(_STANDARD.search(_without_arguments(name).partition("(")[0]))


def short_name(name: str) -> str:
    """Without a module's directory, and if it is long without template arguments."""
    name = _DIRECTORY.sub("(in ", name)
    return _without_arguments(name) if len(name) > _LONG else name


def _without_arguments(name: str) -> str:
    found = 1
    while found:
        name, found = _TEMPLATE.subn("\0", name)  # a mark with no brackets, so that the next level matches
    return name.replace("\0", "<…>")
