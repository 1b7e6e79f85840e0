"""memcheck's options, under Valgrind's names."""

from underglass.analysis.leaks.options import LeakOptions
from underglass.reports.options import switch


class Settings(LeakOptions):
    undef_value_errors = switch(True, "report uses of undefined values")
    partial_loads_ok = switch(True, "allow an aligned load that is only partly inside a block")

    IGNORED = (*LeakOptions.IGNORED, "--expensive-definedness-checks", "--workaround-gcc296-bugs=no")
