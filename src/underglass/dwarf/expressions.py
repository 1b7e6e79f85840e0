"""The location expressions that need no running program: fixed addresses and fixed offsets."""

from underglass.dwarf import constants as dw
from underglass.dwarf.entries import Entry, packed

_TLS_OPERATIONS = (bytes([dw.DW_OP_form_tls_address]), bytes([dw.DW_OP_GNU_push_tls_address]))
_OPERAND_SIZES = {dw.DW_OP_addr: 8, dw.DW_OP_const8u: 8, dw.DW_OP_const4u: 4}
_INDEXED = (dw.DW_OP_addrx, dw.DW_OP_constx, dw.DW_OP_GNU_addr_index, dw.DW_OP_GNU_const_index)


def _uleb(data: bytes) -> tuple[int, bytes]:
    """A number, and the bytes after it."""
    size = next((position + 1 for position, byte in enumerate(data[:10]) if byte < 0x80), 0)
    number = sum((byte & 0x7F) << 7 * position for position, byte in enumerate(data[:size]))
    return number % 2**64, data[size:]


def variable_place(entry: Entry) -> tuple[int | None, int | None]:
    """A variable's link address, and its offset in the module's thread-local block. It has at most one."""
    expression = entry.value(dw.DW_AT_location)
    if not isinstance(expression, bytes) or not expression:
        return None, None
    operation, operand = expression[0], expression[1:]
    if (size := _OPERAND_SIZES.get(operation)) and len(operand) >= size:
        number, rest = int.from_bytes(operand[:size], "little"), operand[size:]
    elif operation in _INDEXED:
        index, rest = _uleb(operand)
        [number] = entry.unit.part.reader.addresses(entry.offset, packed([index]))
    else:
        return None, None
    if rest in _TLS_OPERATIONS:
        return None, number
    is_kept = 0 < number < 2**64 - 2  # by the linker
    return number if is_kept and not rest else None, None


def frame_offset(entry: Entry) -> int | None:
    """Of a variable that is always in one place, from its function's DW_AT_frame_base."""
    expression = entry.value(dw.DW_AT_location)
    if not isinstance(expression, bytes) or expression[:1] != bytes([dw.DW_OP_fbreg]):
        return None
    number, rest = _uleb(expression[1:])
    bits = 7 * (len(expression) - 1)
    if rest or not bits:
        return None
    return number - (number >> bits - 1 << bits)  # its top bit is the sign


def member_offset(entry: Entry) -> int | None:
    """In bytes. None for a virtual base, whose place is read from the object."""
    location = entry.value(dw.DW_AT_data_member_location)
    if not isinstance(location, bytes):
        return entry.number(dw.DW_AT_data_member_location) or 0
    offset, rest = _uleb(location[1:])
    return offset if location[:1] == bytes([dw.DW_OP_plus_uconst]) and not rest else None
