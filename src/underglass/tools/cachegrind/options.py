"""Cachegrind's options."""

from underglass.analysis.caches.options import SimulationOptions
from underglass.reports.core_options import CoreOptions
from underglass.reports.file_names import FileNames
from underglass.reports.options import option, switch


class Settings(SimulationOptions):
    cachegrind_out_file = option(
        "cachegrind.out.%p", str, "FILE", "where the profile goes [cachegrind.out.%p]"
    )
    instr_at_start = switch(True, "count from the start, and not only once the program asks")

    def settle(self, core: CoreOptions) -> None:
        FileNames(0).expand(self.cachegrind_out_file)
