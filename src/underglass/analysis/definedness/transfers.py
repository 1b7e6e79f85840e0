"""Encodes the steps that move shadow to and from memory."""

from underglass.analysis.definedness import layouts
from underglass.analysis.definedness.layouts import ShadowOperand, TransferStep
from underglass.x86 import accesses as kinds
from underglass.x86.accesses import Access
from underglass.x86.dataflow import Place
from underglass.x86.dataflow.addressing import index_place, mask_place

_KINDS = {
    kinds.MASKED: layouts.LANES_MASKED,
    kinds.PACKED: layouts.LANES_PACKED,
    kinds.GATHERED: layouts.LANES_GATHERED,
    kinds.BIT_STRING: layouts.LANES_BIT_STRING,
    kinds.TABLE: layouts.LANES_TABLE,
    kinds.LINE: layouts.LANES_LINE,
    kinds.STATE: layouts.LANES_STATE,
}
_SEGMENTS = {"": 0, "fs": layouts.FORM_FS, "gs": layouts.FORM_GS}
# Where each part of the legacy area and the header ends, and the components that it belongs to.
_LEGACY_PARTS = ((24, 0b001), (32, 0b110), (160, 0b001), (512, 0b010), (576, 0))


def transfer(access: Access, piece: Place, buffer: int, form: int, length: int) -> bytes:
    """For a piece of an access by an instruction of `length` bytes."""
    step = TransferStep(
        layouts.STEP_STORE if form & layouts.FORM_STORES else layouts.STEP_LOAD,
        form
        | _SEGMENTS[access.segment]
        | access.relative * layouts.FORM_RELATIVE
        | access.narrow * layouts.FORM_NARROW,
        layouts.NO_REGISTER if access.base is None else access.base,
        layouts.NO_REGISTER if access.index is None else access.index,
        access.scale.bit_length() - 1,
        piece.size,
        buffer,
        access.displacement + length * access.relative,
    )
    lanes = access.lanes
    if not lanes or lanes.kind == kinds.REPEATED:
        step.displacement += piece.offset
        return bytes(step)[: TransferStep.offset("lanes_kind")]
    step.kind, step.lanes_kind = layouts.STEP_IRREGULAR, _KINDS[lanes.kind]
    if lanes.kind == kinds.STATE:
        step.within = piece.offset
        step.components, step.component_start = _component(piece.offset)
        return bytes(step)
    step.lane_size, step.mask_bits = lanes.size, lanes.mask_bits
    step.lane_index = ShadowOperand(index_place(lanes).offset, lanes.index_size, lanes.index_size)
    if mask := mask_place(lanes):
        by_bits = lanes.mask_file == kinds.OPMASK
        step.mask = ShadowOperand(mask.offset, *((8, 0) if by_bits else (lanes.size, lanes.size)))
    return bytes(step)


def _component(offset: int) -> tuple[int, int]:
    from underglass.x86.extended_state import components

    for end, bits in _LEGACY_PARTS:
        if offset < end:
            return bits, 0
    return next(
        (1 << bit, each.offset) for bit, each in components().items() if 0 <= offset - each.offset < each.size
    )
