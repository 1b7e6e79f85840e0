"""Reads Valgrind's command line, with the files and the variable that add to it."""

from __future__ import annotations

import os
import stat

from underglass.cli.commands import version
from underglass.errors import InputError, warn
from underglass.reports.core_options import CoreOptions
from underglass.reports.options import Options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    Tools = Mapping[str, Callable[[], type[Options]]]
    Words = list[tuple[str, str]]  # each option, and where it is from if that is not the command line

VALGRIND_VERSION = "3.27.1"  # the release whose interface this follows; clients choose options by it
_HELP = {"-h", "--help", "--help-debug", "--help-dyn-options"}
_RC_FILE = ".valgrindrc"


class Invocation:
    """`tool` holds the settings of the tool that `core.tool` names. `words` are the options as given."""

    def __init__(self, core: CoreOptions, tool: Options, words: list[str], command: list[str]) -> None:
        self.core, self.tool, self.words, self.command = core, tool, words, command


def parse(arguments: Sequence[str], tools: Tools) -> Invocation | str:
    """What to run, or the text to print for --help or --version. InputError for a bad option.

    `tools` gives, for each tool's name, a function that imports its table. Only one is called.
    """
    end = next((at for at, word in enumerate(arguments) if word == "--" or word[:1] != "-"), len(arguments))
    given, command = list(arguments[:end]), list(arguments[end:])
    if command[:1] == ["--"]:
        del command[0]
    words = [(word, "") for word in given]
    if _last(words, "--command-line-only") != "yes":
        words = _standing_options() + words

    core = CoreOptions()
    name = _last(words, "--tool") or core.tool
    if "--version" in given:
        return _version(is_verbose=not {"-v", "--verbose"}.isdisjoint(given))
    if name not in tools:
        if _HELP.isdisjoint(given) or _last(words, "--tool"):
            raise InputError(f"there is no tool '{name}'; choose with --tool from {', '.join(tools)}")
        return _help(tools, name, Options)
    tool = tools[name]()()
    if not _HELP.isdisjoint(given):
        return _help(tools, name, type(tool))

    for word, source in words:
        try:
            _take(word, name, tool, core)
        except InputError as error:
            raise InputError(f"{source}: {error}" if source else str(error)) from None
    core.tool = name
    core.settle(core)
    tool.settle(core)
    if not command:
        raise InputError("no program was given; name one after the options, or see --help")
    return Invocation(core, tool, [word for word, _ in words], command)


def _take(word: str, name: str, tool: Options, core: CoreOptions) -> None:
    owner, colon, rest = word.partition(":")
    if colon and owner.startswith("--") and "=" not in owner:
        if owner[2:] != name:
            return
        word = f"--{rest}"
    if not (tool.take(word) or core.take(word)):
        raise InputError(f"unknown option {word}; `--tool={name} --help` lists the options")


def _last(words: Words, name: str) -> str | None:
    values = [word.partition("=")[2] for word, _ in words if word.startswith(f"{name}=")]
    return values[-1] if values else None


def _standing_options() -> Words:
    home = os.environ.get("HOME")
    at_home = os.path.join(home, _RC_FILE) if home else ""
    words = _split(_read(at_home), at_home) + _split(os.environ.get("VALGRIND_OPTS", ""), "VALGRIND_OPTS")
    is_the_same = os.path.exists(at_home) and os.path.exists(_RC_FILE) and os.path.samefile(at_home, _RC_FILE)
    return words if is_the_same else words + _split(_read(_RC_FILE), f"./{_RC_FILE}")


def _read(path: str) -> str:
    """Options can overwrite files, so those that another user could have written are passed over."""
    if not os.path.exists(path):
        return ""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & stat.S_IWOTH:
            warn(f"{path} was not read: it must be a regular file of yours that others cannot write to")
            return ""
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            return "".join(line for line in file if not line.lstrip().startswith("#"))
    except OSError as error:
        warn(f"{path} was not read: {error.strerror}; check its permissions")
        return ""


def _split(text: str, source: str) -> Words:
    if "\0" in text:
        raise InputError(f"{source}: not UTF-8 text; save it as UTF-8")
    if "'" not in text and '"' not in text:
        return [(word, source) for word in text.split()]
    import shlex

    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return [(word, source) for word in lexer]
    except ValueError:
        raise InputError(f"{source}: a quotation is not closed; add the missing mark") from None


def _version(is_verbose: bool) -> str:
    return f"valgrind-{VALGRIND_VERSION}" + (f"-underglass-{version()}" if is_verbose else "")


def _help(tools: Tools, name: str, table: type[Options]) -> str:
    lines = [
        "usage: underglass-valgrind [OPTION...] PROGRAM [ARGUMENT...]",
        "",
        f"Run a program under a tool, with Valgrind's options. The tools are {', '.join(tools)}.",
        f"Options are also read from ~/{_RC_FILE}, VALGRIND_OPTS and ./{_RC_FILE}, in that order.",
        "",
        "options for all tools, with defaults in [ ]:",
        f"  {'-h, --help':<40} show this; with --tool, that tool's options too",
        f"  {'--version':<40} show the release of Valgrind whose options these are",
        *CoreOptions.help(),
    ]
    if own := table.help():
        lines += ["", f"options for {name}:", *own]
    return "\n".join(lines)
