"""The options that leaks has from memcheck."""

from underglass.analysis.leaks.layouts import KINDS
from underglass.analysis.leaks.options import LeakOptions
from underglass.analysis.ledger.layouts import MOST_FRAMES
from underglass.reports.core_options import CoreOptions
from underglass.reports.options import number, subset


class Settings(LeakOptions):
    """A running program knows many blocks only by a pointer into their middle, so those are no errors."""

    show_leak_kinds = subset("definite", KINDS, "the leaks to show")
    errors_for_leak_kinds = subset("definite", KINDS, "those that count as errors")


class Output(CoreOptions):
    num_callers = number(12, "the most callers in a stack", 1, MOST_FRAMES)


OFFERED = {
    Settings: "--show-leak-kinds --errors-for-leak-kinds --show-reachable --leak-check-heuristics",
    Output: "--num-callers --demangle --show-below-main --fullpath-after --quiet --error-exitcode "
    "--suppressions --gen-suppressions "
    "--log-fd --log-file --json-file --xml --xml-fd --xml-file --xml-socket",
}
