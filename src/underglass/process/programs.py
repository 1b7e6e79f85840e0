"""Checks that a program or a process can be controlled, so that a refusal can give the reason."""

import errno
import os
import stat

from underglass.elf.file import ElfFile
from underglass.errors import ElfError, ProcessError
from underglass.linux import proc

_MOST_INTERPRETERS = 4  # execve(2)
_CAP_SYS_PTRACE = 19


def find(name: str, search_path: str) -> str:
    """The file that a shell would run for a name."""
    if "/" in name:
        return name
    present = [
        path for folder in search_path.split(":") if os.path.isfile(path := os.path.join(folder, name))
    ]
    if not present:
        remedy = (
            f"write ./{name} to run the one here"
            if os.path.isfile(name)
            else "check the name or give its path"
        )
        raise ProcessError(f"{name}: no such program on PATH; {remedy}")
    return next((path for path in present if os.access(path, os.X_OK)), present[0])


def check(path: str, depth: int = 0) -> None:
    """Raises unless the kernel will run the file, or its interpreter, just as it would without us."""
    if not os.path.exists(path):
        raise ProcessError(f"{path}: no such file; check the path")
    if os.path.isfile(path) and (interpreter := _script_interpreter(path)) is not None:
        if not os.path.exists(interpreter) or depth == _MOST_INTERPRETERS:
            raise ProcessError(f"{path}: its interpreter {interpreter!r} cannot be run; mend its #! line")
        check(interpreter, depth + 1)
    else:
        if lost := privileges_lost(path):
            raise ProcessError(lost)
        _check_elf(ElfFile.open(path))
    if not os.access(path, os.X_OK):
        raise ProcessError(f"{path}: not executable; allow it with chmod +x")


def _script_interpreter(path: str) -> str | None:
    if not os.access(path, os.R_OK):
        return None
    with open(path, "rb") as file:
        line = file.readline(256)
    if not line.startswith(b"#!"):
        return None
    return os.fsdecode(line[2:].replace(b"\t", b" ").strip(b" \n").partition(b" ")[0])


def _check_elf(file: ElfFile) -> None:
    for segment in file.loads:
        file.segment_data(segment)
    if not file.loads or not file.header.entry:
        raise ElfError(f"{file.path}: a library or an object file; give a program that uses it")
    if file.interpreter and not os.path.exists(file.interpreter):
        raise ProcessError(f"{file.path}: its dynamic linker {file.interpreter} is missing; install it")


def privileges_lost(path: str, name: str | None = None) -> str | None:
    """The message for a file whose privileges the kernel withholds under our ptrace, if it is one."""
    status = os.stat(path)
    raises_ids = (status.st_mode & stat.S_ISUID and status.st_uid != os.geteuid()) or (
        status.st_mode & stat.S_ISGID and status.st_gid != os.getegid()
    )
    if not raises_ids or int(proc.fields(os.getpid())["CapEff"], 16) >> _CAP_SYS_PTRACE & 1:
        return None
    return (
        f"{name or path}: setuid or setgid, and it loses that under ptrace; run as root, or use a plain copy"
    )


def executable(pid: int) -> ElfFile:
    path = f"/proc/{pid}/exe"
    try:
        return ElfFile.open(path, os.readlink(path))
    except PermissionError:
        raise ProcessError(f"process {pid}: its program cannot be read; run as root") from None
    except FileNotFoundError:
        raise ProcessError(f"process {pid} is a kernel thread or has ended; pick another") from None


def refusal(pid: int, error: OSError) -> ProcessError:
    """Why PTRACE_SEIZE failed."""
    try:
        status = proc.fields(pid)
    except ProcessLookupError:
        status = None
    if status is None or error.errno == errno.ESRCH or status["State"][0] in "ZX":
        return ProcessError(f"there is no running process {pid}; check its id with ps")
    if status["TracerPid"] != "0":
        reason = f"process {status['TracerPid']} traces it already; detach that one first"
    elif int(status["Uid"].split()[0]) != os.geteuid() and os.geteuid():
        reason = "it belongs to another user; run as that user or as root"
    else:
        reason = (
            "the system forbids it; run as root, set kernel.yama.ptrace_scope to 0, "
            "or give the container CAP_SYS_PTRACE"
        )
    return ProcessError(f"ptrace of process {pid} was refused: {reason}")
