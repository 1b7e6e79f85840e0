"""Where a function returns to, when its module shows every way into it. Addresses are link addresses."""

import re
from functools import cached_property

from underglass.patch.survey import Survey
from underglass.x86.flow import Flow
from underglass.x86.references import References

_CALL = re.compile(rb"\xe8(?=(....))", re.DOTALL)


class Callers:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._kept = References(survey.file.elf, with_calls=False)

    @cached_property
    def _call_ends(self) -> dict[int, list[int]]:
        """Of what may be direct calls, by target."""
        found: dict[int, list[int]] = {}
        for segment in self._survey.file.code:
            for match in _CALL.finditer(self._survey.file.elf.segment_data(segment)):
                end = segment.link_address + match.end(1)
                found.setdefault(end + int.from_bytes(match[1], "little", signed=True), []).append(end)
        return found

    def direct_returns(self, entry: int) -> list[int]:
        """The return addresses of the direct calls to a function, which may have other ways in."""
        routines = self._survey.routines
        return [end for end in self._call_ends.get(entry, ()) if routines.may_end_branch(end, entry)]

    def calls_that_reach(self, entry: int) -> list[int] | None:
        """The calls to a function, and to those that jump to it. None if any has its address taken."""
        routines, calls, entries = self._survey.routines, [], [entry]
        for each in entries:
            if self._kept.is_taken(each):
                return None
            own = routines.at(each)
            ends = self._call_ends.get(each, []) + self._kept.long_jump_ends.get(each, [])
            for end in ends + self._kept.short_jumps_to(each, range(own.start, own.end)):
                if not routines.may_end_branch(end, each):
                    continue
                routine = routines.at(end - 1)
                if end not in routine.starts:
                    return None  # it could not be decoded
                index = routine.starts.index(end) - 1
                if routine.flows[index] == Flow.CALL:
                    calls.append(routine.starts[index])
                elif (jumper := self._survey.owner(routine.starts[index])) not in entries:
                    entries.append(jumper)
        return calls
