"""What each instruction does with data, in terms that name no opcode. See docs/data-flow.md.

Importing this needs no decoder: the tables are built when the first instruction is described.
"""

from collections.abc import Callable
from functools import cache, lru_cache

from underglass.x86.dataflow.register_file import REGISTER_FILE_SIZE
from underglass.x86.dataflow.simplify import simplify
from underglass.x86.dataflow.terms import CONSTANT, NOWHERE, REGISTERS, Flow, Place, Rule

__all__ = [
    "CONSTANT",
    "NOWHERE",
    "REGISTERS",
    "REGISTER_FILE_SIZE",
    "Flow",
    "Place",
    "Rule",
    "flows",
    "simple_flows",
]


@cache
def _describer() -> Callable[[bytes], tuple[Flow, ...]]:
    from underglass.x86.dataflow.table import describe

    return describe


@lru_cache(maxsize=1 << 16)
def flows(code: bytes) -> tuple[Flow, ...]:
    """The flows of one instruction, in the order in which they happen. An invalid one has none."""
    return _describer()(code)


@lru_cache(maxsize=1 << 16)
def simple_flows(code: bytes) -> tuple[Flow, ...]:
    """As `flows`, for a tool that follows whole bytes.

    The only rules are CONSTANT, COPY between places of one size, ALL, and the three decisions. Each flow
    has one lane, and no source is a constant.
    """
    return tuple(part for flow in flows(code) for part in simplify(flow))
