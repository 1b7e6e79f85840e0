"""Probes of every shape at every instruction, which must change nothing that the program can see."""

import underglass as ug


@ug.probe
def look(code):
    with code.when(code.load(code.shadow(code.input), 4) != 0):
        code.switch(1)


@ug.probe
def borrow(code):
    quotient = (code.input >> (code.register("rcx") & 7)) // (code.register("r10") | 1)
    code.store(code.local + 8, quotient + code.register("rsp") + code.register("r13"))
    code.count(0, code.input & 1)


@ug.probe
def switch_at_times(code):
    code.add(code.local, 1)
    with code.when(code.load(code.local) & 7 == 0):
        code.switch(1)


class Greedy(ug.Tool):
    shadow = True
    local_size = 16
    cache_key = ()

    def instrument(self, block):
        counters = block.counters()
        if not block.variant:
            block.instructions[-1].before(switch_at_times())
        for instruction in block.instructions:
            for access in instruction.accesses:
                instruction.before(look(), access)
            if instruction.kind == "branch":
                instruction.before(borrow(), "taken", counters)
            elif instruction.kind in ("return", "indirect jump", "indirect call"):
                instruction.before(borrow(), "target", counters)
            elif instruction.kind == "plain" and instruction.address % 3 == 0:
                instruction.after(borrow(), instruction.address, counters)
