"""Count the blocks and the instructions that a program runs.

    underglass run --tool examples/block_counter.py -- ls

Each step of a repeated string instruction counts as a block.
"""

import underglass as ug


@ug.probe
def count(code):
    code.count()


class BlockCounter(ug.Tool):
    cache_key = ()  # `instrument` depends on nothing but the block, so translations can be kept

    def instrument(self, block):
        block.before(count(), counters=block.counters(label=len(block.instructions)))

    def finish(self, process):
        runs = [(each.values[0], each.label) for each in process.counts()]
        print(f"{sum(n for n, _ in runs):,} blocks, {sum(n * size for n, size in runs):,} instructions")
