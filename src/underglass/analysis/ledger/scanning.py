"""One scan of a process that stands still."""

import struct
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from underglass.analysis.leaks.checks import Scan
from underglass.analysis.leaks.layouts import LeakResult, LossRecord
from underglass.analysis.ledger import _reader, allocators, layouts
from underglass.analysis.ledger.layouts import Ledger, ScanSettings, Stacks
from underglass.analysis.ledger.names import Calls, Names
from underglass.analysis.ledger.roots import Roots, Thread, areas_of
from underglass.errors import ProcessError, warn
from underglass.linux import proc
from underglass.linux.proc import Memory
from underglass.symbols.module import Module

_LEAST_ROOM = 1 << 25


class Halted(NamedTuple):
    """A process whose threads are all stopped."""

    memory: Memory
    mappings: list[proc.Mapping]
    modules: Sequence[Module]
    threads: Sequence[Thread]
    ledger: int  # its address
    hooks: range  # their code and variables
    hooked: Collection[str]
    is_ours: Callable[[int], bool]  # of an address in code
    resume: Callable[[], None] = lambda: None
    attached: bool = False
    is_preloaded: bool = False


def read_ledger(memory: Memory, address: int) -> Ledger:
    return Ledger.from_buffer_copy(memory.read(address, Ledger.SIZE))


def has_own_blocks(memory: Memory, ledger: Ledger) -> bool:
    """False if nothing was allocated since the last fork or exec."""
    own_page = ledger.stacks and memory.read_word(ledger.stacks + Stacks.offset("own_page"))
    return bool(own_page and memory.read_word(own_page))


def is_moving(memory: Memory, ledger: Ledger) -> bool:
    return any(area.is_moving for area in areas_of(memory, ledger).values())


def _sees_every_call(process: Halted, ledger: Ledger) -> bool:
    """Raises ProcessError if even a release may be missed, as the block would then seem lost."""
    unseen = next(allocators.unseen_functions(process.modules, process.hooked), None)
    has_own = any(each.is_main and each.file.dynamic_symbols.find("malloc") for each in process.modules)
    if process.is_preloaded and (has_own or unseen):
        cause = "has a malloc of its own" if has_own else f"calls {unseen}"
        raise ProcessError(f"it {cause}, which preload does not see; use --via patch")
    if unseen:
        warn(f"blocks from {unseen} are not checked, and freed memory may hide other leaks")
    if ledger.gaps:
        warn("some blocks are not checked: they are not aligned to 8 bytes, or a limit on memory was met")
    if (
        ledger.stacks
        and process.memory.read_word(ledger.stacks + Stacks.offset("used")) > layouts.STACK_UNITS
    ):
        warn("some blocks are not checked: there are too many different stacks; lower --num-callers")
    return not (unseen or ledger.gaps or is_moving(process.memory, ledger))


def room_for_copy(pid: int) -> int:
    """Half of what is free, on the machine and in a container, so that the process is not killed."""
    limits = [int(proc.fields(pid).get("VmSize", "0").split()[0]) << 11]
    with suppress(OSError, KeyError), open("/proc/meminfo") as file:
        limits.append(int(dict(line.split()[:2] for line in file)["MemAvailable:"]) << 10)
    with suppress(OSError, ValueError):  # with no limit, the file says "max"
        most, used = (int(Path(f"/sys/fs/cgroup/memory.{name}").read_text()) for name in ("max", "current"))
        limits.append(most - used)
    return max(min(limits) // 2, _LEAST_ROOM)


def _size_in_use(pid: int) -> int:
    status = proc.fields(pid)
    return sum(int(status.get(name, "0").split()[0]) for name in ("VmRSS", "VmSwap")) << 10


def scan(process: Halted, names: Names, heuristics: int, is_last: bool) -> Scan[Calls]:
    memory, modules = process.memory, process.modules
    ledger = read_ledger(memory, process.ledger)
    is_complete = _sees_every_call(process, ledger)
    if not has_own_blocks(memory, ledger):
        return Scan(LeakResult(), [])
    areas = areas_of(memory, ledger)
    leaves = {address: area.base for address, area in areas.items() if area.kind == layouts.AREA_LEAF}
    settings = ScanSettings(
        ledger.stacks, ledger.floor, heuristics=heuristics, room=room_for_copy(memory.pid)
    )
    settings.copies_first = not is_last and _size_in_use(memory.pid) < settings.room
    if linker := next((each for each in modules if each.name.startswith("ld-linux")), None):
        settings.linker_start, settings.linker_end = linker.start, linker.end
    if library := allocators.allocator_library(modules):
        settings.allocator_start, settings.allocator_end = library.start, library.end

    roots = Roots(memory, process.mappings, process.threads, range(ledger.inner_start, ledger.inner_end))
    roots.distrust_bins(modules)
    roots.leave_out(process.hooks.start, process.hooks.stop)
    for address, area in areas.items():
        roots.leave_out(address, address + area.size)
    if is_complete:
        settings.skips_freed = not process.is_preloaded  # which sees no mmap or munmap inside the C library
        roots.leave_out_allocators_maps(leaves)
        if not process.attached:
            roots.leave_out_heaps(ledger, leaves)
            roots.leave_out(settings.allocator_start, settings.allocator_end)
        elif any(each.file.symbol("mallocx") for each in modules):
            roots.leave_out_thread_caches()

    pairs = b"".join(struct.pack("<2Q", *pair) for pair in sorted((base, at) for at, base in leaves.items()))
    regions = b"".join(map(bytes, roots.regions()))
    with proc.open_file(memory.pid, "pagemap") as page_map:
        head, data = _reader.scan(
            memory.fileno(),
            page_map.fileno(),
            bytes(settings),
            pairs,
            regions,
            bytes(roots.values),
            process.resume,
        )
    result = LeakResult.from_buffer_copy(head)
    rows = (LossRecord * result.count).from_buffer_copy(data)
    memory.read_word(process.ledger)  # raises if the process was killed meanwhile, and so seemed empty
    process.resume()  # a stack never changes
    stacks = {
        id: names.read(memory, ledger.stacks, id, process.is_ours) for id in {row.stack for row in rows}
    }
    return Scan(result, [(row, stacks[row.stack]) for row in rows])
