"""The events that `underglass scope` writes."""

from typing import TextIO

from underglass.reports.activity import Activity
from underglass.reports.readers.files import json_lines, members


def read_scope(path: str, file: TextIO) -> list[Activity]:
    activity = Activity()
    for line, record in json_lines(path, file):
        with members(path, line):
            activity.add(record)
    return [activity]
