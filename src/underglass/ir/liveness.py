"""Which temporaries hold a value that may still be read. A set is the sum of its members' `bit`."""

from typing import NamedTuple

from underglass.ir.code import Code, Temp
from underglass.ir.operations import ENDS_FLOW


class Liveness(NamedTuple):
    at_start: int
    at_label: dict[int, int]
    after: list[int]  # for each instruction, when control falls through it


def liveness(code: Code) -> Liveness:
    at_label: dict[int, int] = {}
    after = [0] * len(code)
    while True:
        live = 0
        assumed = set()  # labels whose sets this sweep has relied on
        settled = True
        for index in range(len(code) - 1, -1, -1):
            op, result, arguments, _, label = code[index]
            if op in ENDS_FLOW:
                live = 0
            after[index] = live
            if result is not None:
                live &= ~result.bit
            if op == "label":
                if label in assumed and at_label.get(label, 0) != live:
                    settled = False
                at_label[label] = live
            elif label:
                live |= at_label.get(label, 0)
                assumed.add(label)
            for argument in arguments:
                if type(argument) is Temp:
                    live |= argument.bit
        if settled:
            return Liveness(live, at_label, after)
