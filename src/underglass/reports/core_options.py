"""The options that all of the engine's tools share, under Valgrind's names."""

from __future__ import annotations

from underglass.errors import InputError
from underglass.reports.options import Options, Row, choice, integer, number, option, repeated, switch
from underglass.reports.wildcards import matches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import ClassVar

    from underglass.reports.channels import Place

_LISTENER_PORT = 1500  # that of valgrind-listener


def _name(text: str) -> str:
    if not text:
        raise ValueError("give a name")
    return text


def _descriptor(_: object, text: str) -> Place:
    return "fd", str(integer(text, -1, 2**31 - 1))


def _file(_: object, text: str) -> Place:
    return "file", _name(text)


def _socket(_: object, text: str) -> Place:
    host, colon, port = text.partition(":")
    parts = host.split(".")
    if len(parts) != 4 or not all(part.isascii() and part.isdecimal() and int(part) < 256 for part in parts):
        raise ValueError("give an IPv4 address and a port, as in 127.0.0.1:1500")
    return "socket", f"{host}:{integer(port, 1, 65535) if colon else _LISTENER_PORT}"


def _markers(text: str) -> tuple[str, str]:
    begin, _, end = text.partition(",")
    return begin, end


def _patterns(text: str) -> list[str]:
    return text.split(",")


class CoreOptions(Options):
    """`verbosity` is 0 when quiet. `log`, `xml_place` and `json_place` say where each output goes."""

    verbosity = 1
    log: Place = ("fd", "2")
    xml_place: Place | None = None
    json_place: Place | None = None

    tool = option("memcheck", _name, "NAME", "the tool to run [memcheck]")
    quiet = Row(lambda level, _: level - 1, None, "show only errors", setting="verbosity")
    verbose = Row(lambda level, _: level + 1, None, "show more", setting="verbosity")
    command_line_only = switch(False, "read neither .valgrindrc nor VALGRIND_OPTS")

    trace_children = switch(False, "go on checking a process after exec")
    trace_children_skip = repeated(_patterns, "PATTERN,...", "but not these programs")
    trace_children_skip_by_arg = repeated(_patterns, "PATTERN,...", "nor those with such an argument")
    child_silent_after_fork = switch(False, "say nothing of a child between fork and exec")

    log_fd = Row(_descriptor, "N", "send messages to a descriptor [2]", setting="log")
    log_file = Row(_file, "FILE", "or to a file; %p is the pid, %q{VAR} a variable", setting="log")
    log_socket = Row(_socket, "ADDRESS:PORT", "or to a TCP socket", setting="log")
    time_stamp = switch(False, "start each message with the time since the start")
    xml = switch(False, "report in XML, protocol 4")
    xml_fd = Row(_descriptor, "N", "send the XML to a descriptor", setting="xml_place")
    xml_file = Row(_file, "FILE", "or to a file", setting="xml_place")
    xml_socket = Row(_socket, "ADDRESS:PORT", "or to a TCP socket", setting="xml_place")
    xml_user_comment = option("", str, "TEXT", "put a comment in the XML")
    json_file = Row(_file, "FILE", "also report in JSON", setting="json_place")

    num_callers = number(12, "the most frames in a stack", 1, 500)
    demangle = switch(True, "show C++ and Rust names as they were written")
    read_inline_info = switch(True, "give inlined calls frames of their own")
    show_below_main = switch(False, "continue stacks below main")
    fullpath_after = repeated(lambda text: [text], "TEXT", "show source paths, from after this text")
    enable_debuginfod = switch(True, "ask the servers in DEBUGINFOD_URLS for debug information")

    error_exitcode = number(0, "if not 0, the exit status after an error", -(2**31), 2**31 - 1)
    exit_on_first_error = switch(False, "end the process at its first error")
    break_on_error = switch(False, "stop the process at each new error, for gdb")
    track_fds = choice(
        "no", {it: it for it in ("no", "yes", "all", "bad")}, "report descriptors misused or left open"
    )
    error_limit = switch(True, "show no more than 1000 different errors")
    error_markers = option(("", ""), _markers, "BEGIN,END", "put these lines around each error")
    show_error_list = choice(
        "no", {it: it for it in ("no", "yes", "all")}, "end with the errors and suppressions; -s is yes"
    )
    suppressions = repeated(lambda text: [_name(text)], "FILE", "hide the errors that this file describes")
    default_suppressions = switch(True, "use the tool's own suppressions")
    gen_suppressions = choice(
        "no", {"no": False, "yes": True, "all": True}, "follow each error with a suppression for it"
    )

    max_stackframe = number(2_000_000, "a larger move of the stack pointer is a switch of stacks")
    main_stacksize = number(0, "if not 0, the bytes in the main thread's stack")
    run_libc_freeres = switch(True, "have libc free its own memory before a leak check")
    run_cxx_freeres = switch(True, "and the C++ library")

    ALIASES: ClassVar[Mapping[str, str]] = {
        "-q": "--quiet",
        "-v": "--verbose",
        "--break-on-error": "--break-on-error=yes",
        "-s": "--show-error-list=yes",
    }
    IGNORED = (
        # These tune Valgrind's own translator, scheduler and address space.
        *("--smc-check", "--fair-sched", "--scheduling-quantum", "--max-threads", "--max-guard-pages"),
        *("--num-transtab-sectors", "--avg-transtab-entry-size", "--aspace-minaddr", "--valgrind-stacksize"),
        *("--sim-hints", "--kernel-variant", "--show-emwarns", "--sigill-diagnostics", "--sanity-level"),
        *("--vex-iropt-register-updates", "--px-default", "--px-file-backed", "--vex-iropt-level"),
        *("--vex-guest-max-insns", "--vex-guest-chase", "--vex-iropt-unroll-thresh", "--core-redzone-size"),
        "--redzone-size",  # under a tool that leaves the heap alone
        # These steer its search for names.
        *("--read-var-info", "--keep-debuginfo", "--soname-synonyms", "--allow-mismatched-debuginfo=no"),
        # These are for other systems.
        *("--dsymutil", "--resync-filter", "--unw-stack-scan-thresh", "--unw-stack-scan-frames"),
        # These serve a debugger or a prompt that nothing here waits for.
        *("--vgdb", "--vgdb-poll", "--vgdb-prefix", "--vgdb-shadow-registers", "--input-fd"),
        # These turn off what is refused below.
        *("--vgdb-stop-at=none", "--vgdb-error=999999999", "--modify-fds=no", "--xtree-memory=none"),
        *("--xtree-memory-file", "--merge-recursive-frames=0", "--sym-offsets=no", "--stats=no"),
        "--trace-syscalls=no",
    )
    REFUSED: ClassVar[Mapping[str, str]] = {
        "--vgdb-error": "there is no gdbserver to wait for; use --break-on-error",
        "--vgdb-stop-at": "there is no gdbserver to wait for; leave it out",
        "--modify-fds": "descriptors keep the numbers that the kernel gives; leave it out",
        "--xtree-memory": "execution trees are not written; leave it out",
        "--merge-recursive-frames": "stacks are kept whole; use --num-callers to shorten them",
        "--sym-offsets": "frames show addresses and lines; leave it out",
        "--stats": "Valgrind's internal figures have no equal here; leave it out",
        "--trace-syscalls": "use `underglass trace -S`",
        "--extra-debuginfo-path": "put debug files beside the program or under /usr/lib/debug",
        "--debuginfo-server": "name a debuginfod server in DEBUGINFOD_URLS",
        "--allow-mismatched-debuginfo": "install the debug file of this very build",
        "--require-text-symbol": "check for the symbol with `underglass inspect`",
        "--soname-synonyms=somalloc=nouserintercepts": "a program's own allocator is watched; leave it out",
    }

    def settle(self, core: CoreOptions) -> None:
        if self.xml and not self.xml_place:
            raise InputError("--xml=yes has nowhere to write; add --xml-file, --xml-fd or --xml-socket")
        if self.exit_on_first_error and not self.error_exitcode:
            raise InputError("--exit-on-first-error=yes needs a status to exit with; add --error-exitcode=1")

    def follows(self, program: str, arguments: Sequence[str]) -> bool:
        """Whether to stay with a process that executes `program`. `arguments` leaves out argv[0]."""
        return self.trace_children and not (
            any(matches(pattern, program) for pattern in self.trace_children_skip)
            or any(matches(pattern, it) for pattern in self.trace_children_skip_by_arg for it in arguments)
        )
