"""Finds an instruction's row, and adds what every instruction has: the places that form its addresses."""

import re
from functools import cache

from iced_x86 import Decoder

from underglass.x86.accesses import accesses, mnemonic_names
from underglass.x86.dataflow import control, fallback, integer, shuffles, vectors, x87
from underglass.x86.dataflow.addressing import address_places
from underglass.x86.dataflow.description import Description, Row
from underglass.x86.dataflow.terms import NOWHERE, Flow, Rule

# The size of an element, by how a mnemonic ends.
_ENDINGS = {"b": 1, "w": 2, "d": 4, "q": 8, "ph": 2, "sh": 2, "ps": 4, "ss": 4, "pd": 8, "sd": 8}
_ENDINGS |= {"8": 1, "16": 2, "32": 4, "64": 8}


def _expand(pattern: str) -> list[str]:
    """As a shell expands braces."""
    names = [""]
    for part in pattern.replace("}", "{").split("{"):
        names = [name + choice for name in names for choice in part.split(",")]
    return names


ROWS: dict[str, Row] = {
    name: row
    for module in (integer, control, vectors, shuffles, x87)
    for row, patterns in module.ROWS.items()
    for pattern in patterns.split()
    for name in _expand(pattern)
}


@cache
def _find(mnemonic: int) -> tuple[Row, str, int]:
    name = mnemonic_names()[mnemonic].lower()
    row = ROWS.get(name) or ROWS.get(name.removeprefix("v")) or fallback.mix
    return row, name, _lane(name)


def _lane(name: str) -> int:
    """An instruction that has no elements, as pxor, gets the widest."""
    if name.endswith(("pand", "128")):
        return 8
    stem = re.sub(r"(?<=\d)x\d$", "", name)
    integers = name.startswith(("p", "vp")) and not name.startswith("vperm")  # pminsd has no doubles
    return (not integers and _ENDINGS.get(stem[-2:])) or _ENDINGS.get(stem[-1], 8)


def describe(code: bytes) -> tuple[Flow, ...]:
    instruction = Decoder(64, code).decode()
    row, name, lane = _find(instruction.mnemonic)
    if instruction.is_invalid:
        return ()
    d = Description(instruction, accesses(code), name, lane)
    for number, access in enumerate(d.accesses):
        if places := address_places(access):
            d.flows.append(Flow(Rule.ADDRESS, NOWHERE, places, 1, number))
    (control.string if instruction.is_string_instruction else row)(d)
    return tuple(d.flows)
