"""What a checking tool finds, as immutable data. What is not known is None or 0.

Text that comes from the target is kept as it is: each writer escapes it in its own way.
"""

import os
from collections.abc import Callable, Mapping
from typing import NamedTuple

BELOW_MAIN = "(below main)"
LEAK_KINDS = {  # as options and suppressions name them, and as messages do
    "definite": "definitely lost",
    "indirect": "indirectly lost",
    "possible": "possibly lost",
    "reachable": "still reachable",
}
LEAK_ERRORS = {kind: "Leak_" + state.title().replace(" ", "") for kind, state in LEAK_KINDS.items()}  # in XML
_SYSTEM_FOLDERS = ("/usr/include/", "/usr/local/include/", "/usr/lib/", "/lib/", "/lib64/", "/rustc/")


class StackFrame(NamedTuple):
    """A call in progress.

    `address` is a runtime address inside the current instruction, which in a caller is the call.
    `object` is the path of the program or library. `function` is the readable form of the symbol
    `mangled`, or "(below main)" for start-up code. `file` is a base name, found in `directory`.
    An `inlined` frame was compiled into the next one, and has the same address.
    """

    address: int
    object: str | None = None
    function: str | None = None
    mangled: str | None = None
    directory: str | None = None
    file: str | None = None
    line: int = 0
    inlined: bool = False

    @property
    def path(self) -> str | None:
        """That of the source file."""
        return self.file and os.path.join(self.directory or "", self.file)

    @property
    def place(self) -> str:
        """What follows the function's name: " (a.c:7)", " (in /lib/libc.so.6)" or nothing."""
        if self.file:
            return f" ({self.file}:{self.line})"
        return f" (in {self.object})" if self.object else ""


Stack = tuple[StackFrame, ...]  # innermost first


class Note(NamedTuple):
    """More about a finding, such as "Block was alloc'd at", and the stack that the text leads to.

    `cites` is the number of an announced thread that the text names as "thread #N".
    """

    text: str
    stack: Stack = ()
    cites: int | None = None


class Leak(NamedTuple):
    """Blocks with one allocation stack and one `kind`: "definite", "indirect", "possible" or "reachable".

    `indirect_bytes` counts other blocks, which only these lead to.
    """

    kind: str
    bytes: int
    blocks: int
    indirect_bytes: int = 0

    @property
    def all_bytes(self) -> int:
        return self.bytes + self.indirect_bytes


class Finding(NamedTuple):
    """One error, which happened `count` times.

    `kind` is its name in Valgrind's XML, such as "InvalidRead", and `headline` says it in a line.
    `thread` counts from 1, the main thread. `stack` is where it happened, or where leaked blocks
    were allocated. `remark` is a line between the two, such as "Locks held: none". `cites` is as in Note.
    `suppression_kind`, such as "Addr4", and `suppression_extra`, such as "write(buf)", are the
    lines that a suppression needs to hide it; with no such kind, none can.
    """

    kind: str
    headline: str
    thread: int
    stack: Stack
    notes: tuple[Note, ...] = ()
    suppression_kind: str | None = None
    suppression_extra: str | None = None
    leak: Leak | None = None
    remark: str | None = None
    thread_name: str | None = None
    cites: int | None = None
    count: int = 1  # type: ignore[assignment]  # hides tuple.count, which has no use here

    @classmethod
    def of_leak(
        cls, leak: Leak, stack: Stack, record: int, records: int, thread: int = 1, earlier: Leak | None = None
    ) -> "Finding":
        """Loss record number `record`, from 1, of the `records` that one leak check made.

        With `earlier`, which has no blocks if the record is new, the headline shows what has changed.
        """

        def shown(figure: Callable[[Leak], int]) -> str:
            return with_change(figure(leak), figure(earlier) if earlier else None)

        size = shown(lambda it: it.all_bytes)
        if leak.indirect_bytes or (earlier and earlier.indirect_bytes):
            size += f" ({shown(lambda it: it.bytes)} direct, {shown(lambda it: it.indirect_bytes)} indirect)"
        state, blocks = LEAK_KINDS[leak.kind], shown(lambda it: it.blocks)
        name = "new loss record" if earlier and not earlier.blocks else "loss record"
        return cls(
            LEAK_ERRORS[leak.kind],
            f"{size} bytes in {blocks} blocks are {state} in {name} {record:,} of {records:,}",
            thread,
            stack,
            suppression_kind="Leak",
            suppression_extra=f"match-leak-kinds: {leak.kind}",
            leak=leak,
        )


class Announcement(NamedTuple):
    """Introduces the "thread #N" of later findings. `stack` created it, and is empty for the first thread."""

    number: int
    stack: Stack = ()


class FatalSignal(NamedTuple):
    """The signal that ended a process. `code` and `address` are si_code and, for a fault, si_addr.

    `overflowed_stack` is the size of the main thread's stack, if the fault looks like its overflow.
    """

    number: int
    code: int
    thread: int
    stack: Stack
    address: int | None = None
    overflowed_stack: int = 0


class Amount(NamedTuple):
    """Of heap memory."""

    bytes: int = 0
    blocks: int = 0


class HeapSummary(NamedTuple):
    """What was `in_use` at exit, and what the whole run did."""

    in_use: Amount
    allocations: int
    frees: int
    bytes_allocated: int


class LeakSummary(NamedTuple):
    """The totals of one leak check. Each block is in one of them."""

    definite: Amount = Amount()
    indirect: Amount = Amount()
    possible: Amount = Amount()
    reachable: Amount = Amount()
    suppressed: Amount = Amount()


class LeakDetails(NamedTuple):
    """What the text of a summary adds.

    `heuristics` has the reachable blocks that only each of them has found. `earlier` has the figures of the
    last check, by kind or heuristic, if changes are to be shown. `minds_possible` is whether a block that is
    possibly lost is worth a person's attention.
    """

    heuristics: Mapping[str, Amount]
    earlier: Mapping[str, Amount] | None = None
    minds_possible: bool = True


def is_system_path(path: str) -> bool:
    """Whether a source file or a module is the system's or a tool's, and so not the user's."""
    return path.startswith(_SYSTEM_FOLDERS) or "/vgpreload_" in path


def with_change(now: int, earlier: int | None) -> str:
    """Such as "1,024 (+24)"."""
    return f"{now:,}" if earlier is None else f"{now:,} ({now - earlier:+,})"
