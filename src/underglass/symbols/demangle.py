"""C++ and Rust symbol names as their authors wrote them."""

import re

# The symbol of a part that the compiler moved out of a function. It is jumped to, and is no function itself.
COLD_NAME = re.compile(r"\.(cold(\.\d+)?|eh|__part\.\d+)$")
# Rust's legacy scheme is an Itanium nested name that ends in a hash, with punctuation escaped.
_RUST_HASH = r"::h[0-9a-f]{16}(?: \(\..*\))?$"
_RUST_ESCAPE = r"\$u([0-9a-f]{2,4})\$|(?<![^:])_(?=\$)|\$(?:SP|BP|RF|LT|GT|LP|RP|C)\$|\.\."
_RUST_PUNCTUATION = {
    "$SP$": "@",
    "$BP$": "*",
    "$RF$": "&",
    "$LT$": "<",
    "$GT$": ">",
    "$LP$": "(",
    "$RP$": ")",
    "$C$": ",",
    "..": "::",
    "_": "",
}


def demangle(name: str, parameters: bool = True) -> str:
    """The readable form of a symbol, or the symbol itself if it is not mangled.

    Without `parameters`, a function is given by its qualified name alone: no result type,
    parameter list or `const`.
    """
    if not name.startswith(("_Z", "_R")) or (text := _attempt(name)) is None:
        return name
    if "17h" in name and (found := re.search(_RUST_HASH, text)):
        return re.sub(_RUST_ESCAPE, _unescape, text[: found.start()])
    if parameters or name.startswith("_R"):
        return text
    return _bare_name(name) or text


def _attempt(name: str) -> str | None:
    import pycxxfilt

    try:
        return pycxxfilt.demangle(name)
    except ValueError:
        return None


def _unescape(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else _RUST_PUNCTUATION[escape[0]]


def _bare_name(name: str) -> str | None:
    """A function is mangled as its name and then its type, and the name alone is a valid symbol
    (Itanium C++ ABI, 5.1.2). It ends where no template argument (I) or ABI tag (B) follows."""
    nested = name.startswith("_ZN")
    for end in range(3, len(name) + 1):
        possible = name[end - 1] == "E" if nested else name[end : end + 1] not in ("I", "B")
        if possible and (text := _attempt(name[:end])):
            return text
    return None
