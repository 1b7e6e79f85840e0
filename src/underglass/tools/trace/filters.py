"""ltrace's filter expressions: chains of `[+-][SYMBOL][@LIBRARY]` rules, of which the last match decides."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

from underglass.errors import InputError

_Test = Callable[[str], object]

_SET = r"\[[!^]?+\]?+(?:\[:\w+:\]|[^]])*+\]"
_PART = rf"\\.|({_SET})|."
# A slash opens a regular expression only if another closes it at the end of the pattern; else it is a path.
_REGEX = r"/(?:\\.|[^\\/])*+/(?=[-+@]|\Z)"
_GLOB = rf"(?:\\.|{_SET}|[^-+@\\[])*+"
# The signs in libstdc++.so.6, libglib-2.0.so.0 and ld-linux-x86-64.so.2 cannot be meant to start a rule.
_SIGN_IN_LIBRARY = r"\+\+|-(?=[0-9]|[^+@]*\.so|[^-+@/][^+@]*/)"
_LIBRARY_GLOB = rf"{_GLOB}(?:(?:{_SIGN_IN_LIBRARY}){_GLOB})*"
_RULE = rf"([-+]?)(?:({_REGEX})|({_GLOB}))(?:@(?:({_REGEX})|({_LIBRARY_GLOB})))?"
# What a demangled name can begin with, or have after ::, that its symbol does not spell out.
_DEMANGLER_WORDS = (
    " TLS __float128 __int128 allocator auto basic_iostream basic_istream basic_ostream basic_string bool"
    " char16_t char32_t char8_t covariant decltype double float half int iostream istream long non nullptr_t"
    " operator ostream short signed std string thread transaction unsigned virtual void wchar_t"
)
_POSIX_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


class Module(Protocol):
    @property
    def name(self) -> str:
        """The SONAME, or without one the base name."""

    @property
    def path(self) -> str: ...

    @property
    def is_main(self) -> bool: ...


class _Rule(NamedTuple):
    text: str
    adds: bool
    symbol: _Test | None  # None takes every symbol
    library: Callable[[Module], object]


class Filter:
    """A set of symbols. Each expression selects some, and the filter holds them all."""

    def __init__(self, expressions: Iterable[str]) -> None:
        self._chains = [_parse(expression) for expression in expressions]
        self._matched: set[str] = set()
        self._narrowed: dict[tuple[str, str, bool], list[list[_Rule]]] = {}

    @classmethod
    def of_libraries(cls, patterns: Iterable[str]) -> "Filter":
        """Every symbol of the libraries that the patterns name. A `+` or `-` in them is part of the name."""
        made = cls(())
        for pattern in patterns:
            try:
                is_regex = re.fullmatch(_REGEX, pattern)
                library = _library_regex(pattern[1:-1]) if is_regex else _library_glob(pattern)
            except re.error as error:
                raise _bad(pattern, error.msg) from None
            made._chains.append([_Rule(pattern, True, None, library)])
        return made

    def __bool__(self) -> bool:
        return bool(self._chains)

    def covers(self, module: Module) -> bool:
        """Whether any symbol of a module could match."""
        return bool(self._chains_for(module))

    def matches(self, names: Sequence[str], module: Module) -> bool:
        """Whether a symbol is selected. A rule matches it if it matches any of its spellings, `names`."""
        selected = False
        for chain in self._chains_for(module):
            adding = False
            for text, adds, symbol, _ in chain:
                if symbol is None or any(map(symbol, names)):
                    adding = adds
                    self._matched.add(text)
            selected |= adding
        return selected

    @cached_property
    def words(self) -> list[str] | None:
        """Every selected symbol holds one of these, mangled or not. None if the rules allow no such list."""
        words = [_word(rule.text) for chain in self._chains for rule in chain if rule.adds]
        return words if all(words) else None

    def unmatched(self) -> list[str]:
        """The adding rules, as they were written, that no symbol has matched so far."""
        texts = (rule.text for chain in self._chains for rule in chain if rule.adds and rule.text)
        return [text for text in dict.fromkeys(texts) if text not in self._matched]

    def _chains_for(self, module: Module) -> list[list[_Rule]]:
        key = module.name, module.path, module.is_main
        if (chains := self._narrowed.get(key)) is None:
            chains = self._narrowed[key] = [live for chain in self._chains if (live := _live(chain, module))]
        return chains


def _live(chain: list[_Rule], module: Module) -> list[_Rule]:
    """The rules of a chain that can decide anything in a module."""
    live: list[_Rule] = []
    for rule in chain:
        if not rule.library(module):
            continue
        if not rule.adds and rule.symbol is None:
            live.clear()
        elif rule.adds or live:
            live.append(rule)
    return live


def _word(rule: str) -> str:
    """The last identifier of a name or of a prefix, unless only a demangler may have written it."""
    found = re.fullmatch(r"\+?(?:\w+(?:::|\.))*(\w+)\*?(?:@.*)?", rule, re.ASCII)
    return found[1] if found and f" {found[1]}" not in _DEMANGLER_WORDS else ""


def _bad(expression: str, fault: str) -> InputError:
    return InputError(
        f"bad filter {expression!r}: {fault}; write rules of the form [+-]SYMBOL[@LIBRARY], "
        "with globs or /regular expressions/, as in 'malloc+free-@libc.so*'"
    )


def _parse(expression: str) -> list[_Rule]:
    if not expression:
        raise _bad(expression, "it is empty")
    rules = [_Rule("", True, None, lambda module: True)] if expression.startswith("-") else []
    rest = expression
    while rest:
        found = re.match(_RULE, rest, re.DOTALL)
        assert found  # every part of a rule is optional
        rest = rest[found.end() :]
        if rest[:1] not in "+-":
            fault = {"@": "a rule has a second @", "[": "a [ is not closed", "\\": "it ends in a backslash"}
            raise _bad(expression, fault[rest[0]])
        try:
            rules.append(_rule(found))
        except re.error as error:
            raise _bad(expression, error.msg) from None
    return rules


def _rule(found: re.Match[str]) -> _Rule:
    sign, symbol_regex, symbol_glob, library_regex, library_glob = found.groups("")
    if found[0] == sign:
        raise re.error(f"nothing follows a {sign} (a backslash before it makes it part of a name)")
    if symbol_glob.startswith("/"):
        raise re.error("a regular expression has no closing /")
    symbol_regex, library_regex = symbol_regex[1:-1], library_regex[1:-1]
    if "@" in symbol_regex and not (library_regex or library_glob):
        symbol_regex, _, library_regex = symbol_regex.partition("@")
    symbol = _regex(symbol_regex) if symbol_regex else _glob(symbol_glob)
    library = _library_regex(library_regex) if library_regex else _library_glob(library_glob)
    return _Rule(found[0].removeprefix("+"), sign != "-", symbol, library)


def _library_regex(pattern: str) -> Callable[[Module], object]:
    test = _regex(pattern)
    return lambda module: test(module.name)


def _library_glob(pattern: str) -> Callable[[Module], object]:
    if pattern == "MAIN":
        return lambda module: module.is_main
    test = _glob(pattern)
    return lambda module: not test or test(module.path if pattern.startswith("/") else module.name)


def _regex(pattern: str) -> _Test:
    """A POSIX extended regular expression, which may match any part of a name."""
    try:
        return re.compile(re.sub(_PART, _regex_part, pattern)).search
    except (OverflowError, ValueError):
        raise re.error("a count in braces is too large") from None
    except RecursionError:
        raise re.error("its parentheses are nested too deeply") from None


def _regex_part(part: re.Match[str]) -> str:
    if part[0] == "[":
        raise re.error("a [ is not closed")
    return _set(part[0]) if part[1] else part[0]


def _glob(pattern: str) -> _Test | None:
    if pattern in ("", "*"):
        return None
    if not any(special in pattern for special in "*?[\\"):
        return pattern.__eq__
    pieces = [""]
    for part in re.finditer(_PART, pattern, re.DOTALL):
        if part[0] == "*":
            pieces.append("")
        else:
            pieces[-1] += _glob_part(part)
    # What stands between two stars takes its first place for good. Trying others could take exponential time.
    middle = "".join(f"(?>.*?{piece})" for piece in pieces[1:-1] if piece)
    return re.compile(f"{pieces[0]}{middle}.*{pieces[-1]}" if pieces[1:] else pieces[0]).fullmatch


def _glob_part(part: re.Match[str]) -> str:
    if part[1]:
        return _set(re.sub(r"^\[!", "[^", part[0]))
    return "." if part[0] == "?" else re.escape(part[0][-1])


def _set(text: str) -> str:
    """A POSIX bracket expression in Python's syntax, which has no named classes and more to escape."""

    def spell(member: re.Match[str]) -> str:
        if member[1] and member[1] not in _POSIX_CLASSES:
            raise re.error(f"there is no class {member[0]}")
        return _POSIX_CLASSES[member[1]] if member[1] else "\\" + member[0]

    return "[" + re.sub(r"\[:(\w+):\]|[\[\\&|~]|(?<=-)-|-(?=-)", spell, text[1:-1]) + "]"
