"""Callgrind's options."""

from underglass.analysis.caches.options import SimulationOptions
from underglass.reports.core_options import CoreOptions
from underglass.reports.file_names import FileNames
from underglass.reports.options import YES_OR_NO, option, pick, repeated, switch


def _functions(help: str) -> tuple[str, ...]:
    return repeated(lambda pattern: [pattern], "PATTERN", help)


class Settings(SimulationOptions):
    callgrind_out_file = option("callgrind.out.%p", str, "FILE", "where the profile goes [callgrind.out.%p]")
    instr_atstart = switch(True, "follow the program from the start, and not only once it asks")
    collect_atstart: bool | None = option(
        None,
        lambda text: pick(YES_OR_NO, text),
        "no|yes",
        "count from the start of each thread [yes, unless a function toggles]",
    )
    toggle_collect = _functions("toggle the counting on entering and leaving these functions")
    zero_before = _functions("forget the counts on entering these functions")
    dump_before = _functions("write a profile on entering these functions")
    dump_after = _functions("write a profile on leaving these functions")
    separate_threads = switch(False, "write a profile for each thread")
    dump_instr = switch(False, "give the costs of each instruction")
    dump_line = switch(True, "give the costs of each source line")
    compress_strings = switch(True, "write each name once, and then its number")

    IGNORED = (
        *("--compress-pos", "--separate-recs", "--skip-direct-rec", "--skip-plt=yes", "--combine-dumps=no"),
        *("--collect-jumps=no", "--collect-bus=no", "--collect-systime=no", "--dump-every-bb=0"),
        *("--separate-callers=0", "--simulate-wb=no", "--simulate-hwpref=no", "--cacheuse=no"),
    )
    REFUSED = {  # noqa: RUF012
        "--skip-plt": "a call through the PLT always counts as one of the function; leave it out",
        "--combine-dumps": "each dump has a file of its own; leave it out",
        "--collect-jumps": "for the counts of branches, use --branch-sim=yes",
        "--collect-systime": "for the time in system calls, use `underglass trace -S -c`",
        "--dump-every-bb": "use --dump-before or --dump-after",
        **dict.fromkeys(["--collect-bus", "--separate-callers", "--fn-skip"], "leave it out"),
        **dict.fromkeys(["--simulate-wb", "--simulate-hwpref", "--cacheuse"], "use --cache-sim=yes alone"),
    }

    def settle(self, core: CoreOptions) -> None:
        FileNames(0).expand(self.callgrind_out_file)
