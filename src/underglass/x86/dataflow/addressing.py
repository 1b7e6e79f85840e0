"""The registers that form the address of an access, and those that choose its lanes."""

from underglass.x86.accesses import GATHERED, MMX, OPMASK, REPEATED, Access, Lanes
from underglass.x86.dataflow.register_file import general, opmask, vector, x87
from underglass.x86.dataflow.terms import Place


def mask_place(lanes: Lanes) -> Place | None:
    if lanes.mask_file == OPMASK:
        return opmask(lanes.mask, (lanes.mask_bits + 7) // 8)
    if not lanes.mask_file:
        return None
    return (x87 if lanes.mask_file == MMX else vector)(lanes.mask, lanes.size * lanes.count)


def index_place(lanes: Lanes) -> Place:
    """It has no bytes if there is no index."""
    if lanes.kind == GATHERED:
        return vector(lanes.index, lanes.index_size * lanes.count)
    return general(lanes.index, lanes.index_size)


def address_places(access: Access) -> tuple[Place, ...]:
    size, lanes = 4 if access.narrow else 8, access.lanes
    places = [general(number, size) for number in (access.base, access.index) if number is not None]
    if lanes and lanes.index_size and lanes.kind != REPEATED:
        places.append(index_place(lanes))
    if lanes and (mask := mask_place(lanes)):
        places.append(mask)
    return tuple(places)
