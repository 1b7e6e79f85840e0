"""Valgrind-style options, declared as a class: each row is both an option and a typed setting.

    class CacheOptions(Options):
        cache_sim = switch(False, "simulate the caches")  # --cache-sim=no|yes
        IGNORED = ("--delta-stacktrace",)

Every run imports this, so it imports next to nothing.
"""

from __future__ import annotations

from underglass.errors import InputError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any, ClassVar, Self, TypeVar

    from underglass.reports.core_options import CoreOptions

    T = TypeVar("T")


class Row:
    """One option. `update(old, text)` gives the setting's new value, or raises ValueError with the remedy.

    `shape` shows what follows the `=`, and is None if nothing may. The row changes `setting`, which is
    by default the attribute that holds the row. `name` is by default that attribute's, with dashes.
    """

    def __init__(
        self,
        update: Callable[[Any, str], object],
        shape: str | None,
        help: str,
        *,
        default: object = None,
        name: str = "",
        setting: str = "",
    ) -> None:
        self.update, self.shape, self.help = update, shape, help
        self.default, self.name, self.setting = default, name, setting

    def __set_name__(self, owner: type, attribute: str) -> None:
        self.name = self.name or "--" + attribute.replace("_", "-")
        self.setting = self.setting or attribute


class Options:
    """Settings at their defaults, but for those given by keyword.

    ALIASES turns one word into another. IGNORED lists options that cannot matter, and REFUSED gives the
    remedy for each that is not supported. An entry of those two is a name, or a name with one value.
    """

    ALIASES: ClassVar[Mapping[str, str]] = {}
    IGNORED: ClassVar[Sequence[str]] = ()
    REFUSED: ClassVar[Mapping[str, str]] = {}
    _rows: ClassVar[dict[str, Row]] = {}

    def __init_subclass__(cls) -> None:
        own = {attribute: row for attribute, row in vars(cls).items() if isinstance(row, Row)}
        cls._rows = cls._rows | {row.name: row for row in own.values()}
        for attribute, row in own.items():
            if attribute == row.setting:
                setattr(cls, attribute, row.default)
            else:
                delattr(cls, attribute)

    def __init__(self, **settings: object) -> None:
        for name, value in settings.items():
            if not hasattr(self, name):
                raise TypeError(f"{type(self).__name__} has no setting '{name}'")
            setattr(self, name, value)

    def take(self, word: str) -> bool:
        """Apply one word such as `--name=value`. False if it is unknown; InputError if it is bad."""
        word = self.ALIASES.get(word, word)
        name, equals, value = word.partition("=")
        row = self._rows.get(name)
        for entry in (word,) if row else (word, name):
            if entry in self.IGNORED:
                return True
            if entry in self.REFUSED:
                raise InputError(f"{word} is not supported: {self.REFUSED[entry]}")
        if not row:
            return False
        try:
            if bool(equals) != (row.shape is not None):
                raise ValueError(f"write {_usage(row)}")
            setattr(self, row.setting, row.update(getattr(self, row.setting), value))
        except ValueError as error:
            raise InputError(f"bad option {word}: {error}") from None
        return True

    def given(self, tool: str, words: Sequence[str]) -> Self:
        """Takes the options that a tool was given in Python. Raises InputError for one that it lacks."""
        for word in [words] if isinstance(words, str) else words:
            if not self.take(word):
                raise InputError(
                    f"{tool} has no option {word}; see `underglass {tool} --help`, "
                    "and give those that all tools share to `run`"
                )
        return self

    def settle(self, core: CoreOptions) -> None:
        """Called after the last word. Override it to check or adjust settings that depend on others."""

    @classmethod
    def row(cls, name: str) -> Row:
        return cls._rows[name]

    @classmethod
    def help(cls) -> list[str]:
        """A line for each option."""
        lines = []
        for row in cls._rows.values():
            aliases = [alias for alias, word in cls.ALIASES.items() if word == row.name]
            lines.append(f"  {', '.join([*aliases, _usage(row)]):<40} {row.help}")
        return lines


def _usage(row: Row) -> str:
    return row.name if row.shape is None else f"{row.name}={row.shape}"


def option(default: T, read: Callable[[str], T], shape: str, help: str, name: str = "") -> T:
    """Any value. `read` raises ValueError with the remedy. The class puts the default in the row's place."""
    return Row(lambda _, text: read(text), shape, help, default=default, name=name)  # type: ignore[return-value]


def repeated(read: Callable[[str], Sequence[T]], shape: str, help: str) -> tuple[T, ...]:
    """Each use adds what `read` gives."""
    return Row(lambda old, text: (*old, *read(text)), shape, help, default=())  # type: ignore[return-value]


def choice(default: str, values: Mapping[str, T], help: str) -> T:
    """One of some words, each of which stands for a value."""
    return option(values[default], lambda text: pick(values, text), "|".join(values), f"{help} [{default}]")


def switch(default: bool, help: str) -> bool:
    return choice("yes" if default else "no", YES_OR_NO, help)


def number(default: int, help: str, least: int = 0, most: int = 2**63 - 1) -> int:
    return option(default, lambda text: integer(text, least, most), "N", f"{help} [{default}]")


def subset(default: str, words: Sequence[str], help: str) -> frozenset[str]:
    """Some of `words` with commas between them, or `all`, or `none`."""
    shape = ",".join(words)
    return option(some_of(words, default), lambda text: some_of(words, text), shape, f"{help} [{default}]")


YES_OR_NO = {"no": False, "yes": True}


def pick(values: Mapping[str, T], text: str) -> T:
    if text not in values:
        raise ValueError(f"'{text}' is not one of {', '.join(values)}")
    return values[text]


def integer(text: str, least: int, most: int) -> int:
    if not (text.removeprefix("-").isdecimal() and least <= int(text) <= most):
        raise ValueError(f"give a whole number from {least} to {most}")
    return int(text)


def some_of(words: Sequence[str], text: str) -> frozenset[str]:
    meanings: dict[str, Sequence[str]] = {**{word: [word] for word in words}, "all": words, "none": []}
    return frozenset(word for part in text.split(",") for word in pick(meanings, part.strip()))
