"""MPI's buffers, which another rank or a network card may fill directly. mpi.c makes them defined."""

import os
from itertools import groupby
from typing import TYPE_CHECKING

from underglass.tools.memcheck.layouts import MOST_MPI_RANGES, MpiCode

if TYPE_CHECKING:
    from underglass import GuestBlock, GuestModule, GuestProcess, Tool

# Which arguments are the buffer, the count and the datatype. A 0 for the last two is a size that depends on
# the other ranks, and for the datatype alone a count in bytes. Each function may have an I or a _init form.
_BUFFERS = {
    (0, 1, 2): "Recv Mrecv Sendrecv_replace Bcast Get Rget",
    (1, 2, 3): "Allreduce Reduce Reduce_scatter_block Scan Exscan",
    (3, 4, 5): "Scatter Get_accumulate Rget_accumulate",
    (4, 5, 6): "Scatterv",
    (5, 6, 7): "Sendrecv",
    (0, 0, 0): "Precv",
    (1, 0, 0): "Reduce_scatter Fetch_and_op",
    (2, 0, 0): "Compare_and_swap",
    (3, 0, 0): "Gather Gatherv Allgather Allgatherv Alltoall"
    " Neighbor_allgather Neighbor_allgatherv Neighbor_alltoall",
    (4, 0, 0): "Alltoallv Alltoallw Neighbor_alltoallv Neighbor_alltoallw",
    (0, 1, 0): "Win_create",
    (1, 2, 0): "Win_attach",
}
# How the names start of MPI's libraries, and of those that carry its messages.
_LIBRARIES = (
    "libmpi",
    "libopen-",
    "mca_",
    "libmca_",
    "libpmix",
    "libucp.",
    "libuct",
    "libucs.",
    "libfabric.",
)


class RemoteWrites:
    def __init__(self, tool: "Tool") -> None:
        from underglass import Wrappers

        self._wrappers = Wrappers(tool)
        for indexes, names in _BUFFERS.items():
            forms = [form for name in names.split() for form in (name, f"I{name.lower()}", f"{name}_init")]
            tag = int.from_bytes(indexes, "little")
            self._wrappers.replace([f"PMPI_{form}" for form in forms], "filled_from_afar", tag=tag)

    def instrument(self, block: "GuestBlock") -> None:
        if block.module and block.module.name.startswith("libmpi"):
            self._wrappers.instrument(block)


def is_mpis(module: "GuestModule") -> bool:
    return os.path.basename(module.path).startswith(_LIBRARIES)


def mark_code(process: "GuestProcess") -> None:
    """Tells the helpers where MPI's code is now. Neighbours share a range."""
    modules = sorted(process.modules, key=lambda each: each.start)
    runs = [list(run) for wanted, run in groupby(modules, is_mpis) if wanted][:MOST_MPI_RANGES]
    code = MpiCode(len(runs))
    code.edges[: 2 * len(runs)] = [edge for run in runs for edge in (run[0].start, run[-1].end)]
    process.write(process.symbol("ug_mpi_code"), bytes(code))
