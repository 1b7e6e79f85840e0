"""Runs of every command under which something goes wrong, and what they leave behind."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from conftest import SCRIPTS
from tracing import wait_until

EMITTING = """
import underglass as ug

seen = ug.HashMap()

@ug.snippet
def on_write(call):
    seen[call.args[2]] = 1
    ug.emit(print, call.args[0], ug.string(call.args[1]))
    ug.emit(abs, call.args[2])

program.function("write").entry.insert(on_write)

def report():
    print(len(seen), len(seen.copy()), [seen.get(size) for size in range(30)])
"""
EMITTING_TOOL = """
import underglass as ug

@ug.snippet
def on_block(call):
    ug.emit(abs, call.address)
    ug.emit(len, ug.buffer(call.address, 3))

class Emitting(ug.Tool):
    def instrument(self, block):
        if block.module and block.module.name == "program":
            block.before(on_block)
"""
# The words before the program. OUT is where the results go.
PATCHING = {
    "trace": "trace -f -o OUT",
    "probe": "probe emitting.py --",
    "scope": "scope -o OUT --",
    "scope-preload": "scope --via preload -o OUT --",
}
TRANSLATING = {
    "none": "valgrind --tool=none --trace-children=yes --log-file=OUT",
    "memcheck": "valgrind --leak-check=full --log-file=OUT",
    "helgrind": "valgrind --tool=helgrind --log-file=OUT",
    "cachegrind": "valgrind -q --tool=cachegrind --cachegrind-out-file=OUT",
    "callgrind": "valgrind -q --tool=callgrind --callgrind-out-file=OUT",
    "massif": "valgrind -q --tool=massif --massif-out-file=OUT",
    "own-tool": "run --tool emitting_tool.py --log-file=OUT --",
}
WAYS = PATCHING | TRANSLATING


def cases(ways, quick):
    """The quick ones with one round, and all with ten in the long run."""
    long = [pytest.param(way, 10, marks=pytest.mark.slow) for way in ways]
    return pytest.mark.parametrize(("way", "rounds"), [*((way, 1) for way in quick.split()), *long])


def each_of(ways, quick):
    marks = {way: () if way in quick.split() else pytest.mark.slow for way in ways}
    return pytest.mark.parametrize("way", [pytest.param(way, marks=marks[way]) for way in ways])


class Runs:
    """All their processes are known by the folder for temporary files in their environment."""

    def __init__(self, folder):
        self.folder, self._temporary, self._started = folder, folder / "temporary", []
        self._temporary.mkdir()
        (folder / "emitting.py").write_text(EMITTING)
        (folder / "emitting_tool.py").write_text(EMITTING_TOOL)

    def start(self, way, *command, out="results", **options):
        """What the run prints, unless that is sent elsewhere, is added to `said`."""
        words = WAYS.get(way, way).replace("OUT", str(out)).split()
        with open(self.folder / "said", "a") as said:
            options = {"stdin": subprocess.PIPE, "stdout": said, "stderr": said, "text": True, **options}
            environment = {**os.environ, "TMPDIR": str(self._temporary), **options.pop("env", {})}
            command = [SCRIPTS / "underglass", *words, *map(str, command)]
            self._started.append(subprocess.Popen(command, cwd=self.folder, env=environment, **options))
        return self._started[-1]

    @property
    def said(self):
        return (self.folder / "said").read_text(errors="replace")

    def processes(self):
        """The name of the program of each, by pid."""
        found = {}
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"TMPDIR={self._temporary}\0".encode() in (path / "environ").read_bytes():
                    found[int(path.name)] = (path / "exe").readlink().name
        return found

    def finish(self):
        """Ends their input, waits for every process, checks for litter, and gives what was printed."""
        for process in self._started:
            with suppress(BrokenPipeError):
                process.stdin.close()
        wait_until(lambda: all(each.poll() is not None for each in self._started) and not self.processes())
        said = self.said
        (self.folder / "said").unlink()
        assert "Traceback" not in said, said[said.index("Traceback") :]
        assert not [*self._temporary.iterdir(), *self.folder.glob("cache/underglass/*/*.part")]
        return said

    def kill(self):
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for process in self._started:
            with suppress(BrokenPipeError), process:
                process.kill()
