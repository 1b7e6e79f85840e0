"""`underglass doctor`: tries what the tools need of this machine, and gives a remedy for what is lacking."""

import argparse
import os
import resource
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from functools import partial

import underglass as ug
from underglass import cache
from underglass.elf.file import ElfFile
from underglass.errors import printable
from underglass.linux import proc
from underglass.symbols.debug_files import DEBUG_DIRECTORIES, find_debug_files

FINE, NOTE, FAULT = "ok", "note", "FAULT"
Verdict = tuple[str, str]
_TRIAL = ("/bin/sh", "-c", "")  # on every machine, whatever PATH is


def _setting(name: str) -> str:
    """Empty if this kernel has none."""
    try:
        with open(f"/proc/sys/{name.replace('.', '/')}") as file:
            return file.read().strip()
    except OSError:
        return ""


def _starting() -> Verdict:
    with ug.launch(_TRIAL, stdout=subprocess.DEVNULL) as process:
        process.wait()
    return FINE, "programs can be started under ptrace"


def _attaching() -> Verdict:
    scope = _setting("kernel.yama.ptrace_scope")
    if scope in ("", "0") or (scope != "3" and os.geteuid() == 0):
        return FINE, "-p can attach to running processes"
    return (
        NOTE,
        f"Yama's ptrace_scope is {scope}, so -p is refused; run as root, or set kernel.yama.ptrace_scope=0",
    )


class _NeedsShadow(ug.Tool):
    shadow = True


def _engine() -> Verdict:
    ug.run(_TRIAL)
    return FINE, "the engine runs"


def _address_space() -> Verdict:
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return (
            FAULT,
            "memcheck and helgrind reserve far more than they use; lift the limit with `ulimit -v unlimited`",
        )
    if _setting("vm.overcommit_memory") == "2":
        return FAULT, "overcommit is off, so memcheck cannot reserve its shadow; set vm.overcommit_memory=0"
    ug.run(_TRIAL, _NeedsShadow())
    return FINE, "shadow memory can be reserved"


def _cache() -> Verdict:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cache.store("doctor", "trial", b"")
    if caught:
        return NOTE, str(caught[0].message)
    shutil.rmtree(os.path.join(cache.directory(), "doctor"), ignore_errors=True)
    return FINE, f"{cache.directory()} can be written"


def _debug_information(path: str, remedy: str) -> Verdict:
    if find_debug_files(ElfFile.open(path), DEBUG_DIRECTORIES):
        return FINE, f"{path} has it"
    return NOTE, f"{path} has none, so its frames have no lines; {remedy}, or set DEBUGINFOD_URLS"


def _verdicts(files: list[str]) -> Iterator[tuple[str, Verdict]]:
    libraries = {each.path for each in proc.mappings(os.getpid()) if "/libc.so" in each.path}
    paths = [each if os.path.exists(each) else shutil.which(each) or each for each in files]
    remedies = dict.fromkeys(libraries, "install libc6-dbg or its like")
    remedies |= dict.fromkeys(paths, "build it with -g")
    checks = [("ptrace", _starting), ("ptrace", _attaching), ("engine", _engine)]
    checks += [("address space", _address_space), ("cache", _cache)]
    checks += [("debug info", partial(_debug_information, *each)) for each in remedies.items()]
    for subject, check in checks:
        try:
            with warnings.catch_warnings(action="ignore"):
                verdict = check()
        except ug.UnderglassError as error:
            verdict = FAULT, str(error)
        yield subject, verdict


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="underglass doctor",
        description="Check ptrace, address space, the cache and debug information. A fault gives status 1.",
    )
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="programs whose debug information to look for"
    )
    status = 0
    for subject, (mark, text) in _verdicts(parser.parse_args(arguments).files):
        print(f"{mark:<7}{subject:<15}{printable(text)}", flush=True)
        status |= mark == FAULT
    return status
