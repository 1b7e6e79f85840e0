"""A small tool on the shared heap layer. `python heap_checker.py OPTION... PROGRAM` runs it."""

import sys

import underglass as ug
from underglass.analysis.heap.heap import Heap
from underglass.analysis.leaks.leaks import Leaks
from underglass.analysis.leaks.options import LeakOptions
from underglass.cli import engine


class Checker(ug.HeapTool):
    """Reports misuse of the heap, and leaks. It does not know which words are defined."""

    name = "memcheck"
    helper_events = Leaks.helper_events

    def __init__(self, options, friendly=False):
        self.heap = Heap(options, friendly)
        self.leaks = Leaks(self.heap, options)

    @property
    def cache_key(self):
        return self.heap.cache_key

    def instrument(self, block):
        self.leaks.instrument(block)
        super().instrument(block)

    def start(self, process, parent):
        super().start(process, parent)
        self.leaks.start(process, parent)

    def on_message(self, thread, *numbers):
        return self.leaks.on_message(thread, *numbers) or super().on_message(thread, *numbers)

    def finish(self, process):
        self.leaks.finish(process)
        super().finish(process)
        process.report.error_summary()


def check(program, *words, friendly=False):
    """Gives a ug.Run. `words` are options of the heap, of the leak check or of all tools."""
    options = LeakOptions()
    rest = [word for word in words if not options.take(word)]
    return ug.run(program, Checker(options, friendly), options=["--log-fd=-1", *rest])


if __name__ == "__main__":
    options = LeakOptions()
    rest = [word for word in sys.argv[1:] if not options.take(word)]
    sys.exit(engine.main(["--tool=none", *rest], own_tool=Checker(options)))
