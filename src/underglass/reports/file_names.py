"""The names of output files: %p is the pid, %q{VAR} a variable, %n a counter and %% a percent sign."""

import os

from underglass.errors import InputError


class FileNames:
    """For one process. All processes use the directory and the environment that the run started with.

    `variables` holds those that names have used.
    """

    def __init__(self, pid: int, parent: "FileNames | None" = None) -> None:
        self._pid = pid
        self._count = 0
        self.directory: str = parent.directory if parent else _working_directory()
        self._environment: dict[str, str] = parent._environment if parent else dict(os.environ)
        self.variables: dict[str, str] = {}

    def expand(self, pattern: str) -> str:
        """The absolute path that a pattern stands for. InputError if it is bad."""
        try:
            return os.path.join(self.directory, self._substitute(pattern))
        except ValueError as error:
            raise InputError(f"bad file name '{pattern}': {error}") from None

    def _substitute(self, pattern: str) -> str:
        if not pattern:
            raise ValueError("it is empty; give a name")
        if pattern.startswith("~"):
            raise ValueError("the shell did not expand the ~; write $HOME, or ./~ for a real one")
        name, percent, rest = pattern.partition("%")
        while percent:
            value, rest = self._escape(rest)
            plain, percent, rest = rest.partition("%")
            name += value + plain
        return name

    def _escape(self, text: str) -> tuple[str, str]:
        """The value of the escape at the start of `text`, and what follows it."""
        if text.startswith("q{") and "}" in text:
            variable, _, rest = text[2:].partition("}")
            if variable not in self._environment:
                raise ValueError(f"the variable {variable} is not set; set it, or use %p")
            self.variables[variable] = self._environment[variable]
            return self.variables[variable], rest
        self._count += text.startswith("n")
        values = {"p": self._pid, "n": self._count, "%": "%"}
        if text[:1] not in values:
            raise ValueError("a % must start %p, %q{VAR}, %n or %%")
        return str(values[text[0]]), text[1:]


def _working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # A program may run in a deleted directory; only relative names then fail.
        return "/proc/self/cwd"
