"""MPI's functions whose buffers another rank, or a network card, may fill directly."""

from underglass import GuestBlock, Tool, Wrappers
from underglass.tools.memcheck.layouts import IS_WINDOW

# The argument that is the buffer.
_RECEIVING = {
    0: "Recv Irecv Recv_init Mrecv Imrecv Get Rget Precv_init Bcast Ibcast",
    1: "Allreduce Iallreduce Reduce Ireduce Reduce_scatter Reduce_scatter_block Scan Exscan",
    3: "Gather Igather Gatherv Scatter Iscatter Allgather Iallgather Allgatherv Alltoall Ialltoall",
    4: "Scatterv Alltoallv Ialltoallv Alltoallw",
    5: "Sendrecv Isendrecv",
}
_WINDOWS = {0: "Win_create", 1: "Win_attach"}  # the size in bytes is the next


class RemoteWrites:
    def __init__(self, tool: Tool) -> None:
        self._wrappers = Wrappers(tool)
        for table, mark in (_RECEIVING, 0), (_WINDOWS, IS_WINDOW):
            for index, names in table.items():
                symbols = [f"PMPI_{name}" for name in names.split()]
                self._wrappers.replace(symbols, "filled_from_afar", tag=mark | index)

    def instrument(self, block: GuestBlock) -> None:
        if block.module and block.module.name.startswith("libmpi"):
            self._wrappers.instrument(block)
