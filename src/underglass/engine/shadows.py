"""Brings the shadow of an instruction's memory into the thread's block and back, so that probes can treat all
Places alike. Lanes lie side by side there, as in a Place."""

from functools import lru_cache

from underglass.engine import access_layouts as layouts
from underglass.engine.probes import Probe, ProbeCode, just_call, pieces, probe
from underglass.x86 import accesses as kinds
from underglass.x86.accesses import Access, Lanes
from underglass.x86.dataflow import Place

# The x87 registers and xmm0 to xmm15, which lie alike in all formats of xsave (Intel SDM vol. 1, 13.4).
_LEGACY_STATE = 416
_WHOLE_STATE = 2688
_KINDS = {
    kinds.MASKED: layouts.ACCESS_MASKED,
    kinds.PACKED: layouts.ACCESS_PACKED,
    kinds.GATHERED: layouts.ACCESS_GATHERED,
    kinds.BIT_STRING: layouts.ACCESS_BIT_STRING,
    kinds.TABLE: layouts.ACCESS_TABLE,
    kinds.LINE: layouts.ACCESS_LINE,
}
_MASKS = {
    kinds.OPMASK: layouts.ACCESS_MASK_OPMASK,
    kinds.VECTOR: layouts.ACCESS_MASK_VECTOR,
    kinds.MMX: layouts.ACCESS_MASK_MMX,
}


@lru_cache(maxsize=1 << 12)
def describe(access: Access, number: int) -> bytes:
    lanes = access.lanes or Lanes("", access.size)
    kind = _KINDS.get(lanes.kind, layouts.ACCESS_PLAIN)
    mask = _MASKS.get(lanes.mask_file, layouts.ACCESS_MASK_NONE), lanes.mask, lanes.mask_bits
    index = lanes.index, lanes.index_size, access.scale
    described = layouts.Access(
        lanes.size, lanes.count, access.reads, access.writes, number, kind, *mask, *index
    )
    return bytes(described)


def transfer(access: Access, number: int, inward: bool) -> tuple[Probe, bytes]:
    """A probe that takes the access's address, and its data."""
    kind = access.lanes and access.lanes.kind
    if kind in _KINDS:
        return just_call("fetch_lanes" if inward else "return_lanes"), describe(access, number)
    if kind == kinds.STATE:
        return _copy(number, _LEGACY_STATE, inward, _WHOLE_STATE), b""
    return _copy(number, access.size, inward), b""


@probe
def _copy(code: ProbeCode, number: int, size: int, inward: bool, cleared_to: int = 0) -> None:
    shadow = code.shadow(code.input)
    for done, piece in pieces(size):
        if inward:
            code.store_shadow(Place(number, done, piece), code.load(shadow + done, piece))
        else:
            code.store(shadow + done, code.load_shadow(Place(number, done, piece)), piece)
    if inward and cleared_to:
        code.store_shadow(Place(number, size, cleared_to - size), 0)
