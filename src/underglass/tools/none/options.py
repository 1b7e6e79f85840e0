"""It has no options of its own."""

from underglass.reports.options import Options


class Settings(Options):
    pass
