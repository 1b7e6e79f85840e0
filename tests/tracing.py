"""What the tests of the tracer share."""

import re
import subprocess
import time
from pathlib import Path

from conftest import SCRIPTS

HEADERS = "dlfcn errno fcntl math pthread setjmp signal stdio stdlib string unistd sys/wait"
PRELUDE = "#define _GNU_SOURCE\n" + "".join(f"#include <{name}.h>\n" for name in HEADERS.split())


class Traced:
    """A finished run of `underglass trace -o FILE`. Padding before a result is squeezed to one space."""

    def __init__(self, cli, folder, *arguments, **options):
        path = Path(folder) / "trace.log"
        done = cli("trace", "-o", path, *arguments, **options)
        self.status, self.stdout, self.stderr = done.returncode, done.stdout, done.stderr
        self.text = path.read_text()
        self.lines = [re.sub(r"\) +=", ") =", line) for line in self.text.splitlines()]

    def matching(self, pattern):
        return [line for line in self.lines if re.search(pattern, line)]

    def counts(self):
        """Of a -c table."""
        return {line.split()[4]: int(line.split()[3]) for line in self.lines[2:-2]}


def start_tracer(*arguments, **options):
    return subprocess.Popen([SCRIPTS / "underglass", "trace", *map(str, arguments)], **options)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def code_of(pid):
    """The bytes of each executable mapping of a file."""
    found = {}
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, permissions, _, _, inode, *_ = line.split()
            if "x" in permissions and inode != "0":
                start, end = (int(each, 16) for each in span.split("-"))
                memory.seek(start)
                found[start] = memory.read(end - start)
    return found
