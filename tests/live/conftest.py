"""Programs that run by themselves, for tests to attach to."""

import subprocess
import time

import pytest


class Running(subprocess.Popen):
    def ask(self, line=""):
        self.stdin.write(f"{line}\n")
        self.stdin.flush()
        return self.stdout.readline().strip()

    def finish(self):
        """Close its input, and give the rest of its output."""
        output, _ = self.communicate(timeout=60)
        assert self.returncode == 0
        return output.strip()


@pytest.fixture
def start():
    """start(program) gives a process that has printed "ready"."""
    started = []

    def run(*command):
        started.append(Running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        assert started[-1].stdout.readline() == "ready\n"
        return started[-1]

    yield run
    for each in started:
        with each:
            each.kill()


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.001)

    return wait


@pytest.fixture
def build(compile_c):
    """As compile_c, with the usual headers, threads, optimisation and debug information."""
    headers = "dlfcn errno pthread setjmp signal stdio stdlib string time unistd sys/mman sys/time sys/wait"
    included = " ".join(f"-include {name}.h" for name in headers.split())
    kept = "-DKEPT=__attribute__((noipa)) '-DREADY=setlinebuf(stdout),puts(\"ready\")'"

    def run(source, flags="", **options):
        return compile_c(source, f"-O2 -g -pthread -D_GNU_SOURCE {included} {kept} {flags}", **options)

    return run
