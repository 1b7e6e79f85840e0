"""Python raises KeyboardInterrupt as a function starts or a built-in one returns. Try each such moment."""

import sys
from itertools import count

from underglass.process.bell import Bell


def test_a_wait_can_be_interrupted_at_any_moment():
    bell = Bell()
    for moment in count():
        passed = count()

        def interrupt(frame, event, argument, moment=moment, passed=passed):
            if event in ("call", "c_return") and next(passed) == moment:
                raise KeyboardInterrupt

        answers = iter([False, False, True])
        try:
            sys.setprofile(interrupt)
            assert bell.wait_for(lambda answers=answers: bell.ring() or next(answers))
            sys.setprofile(None)
            break
        except KeyboardInterrupt:
            assert not bell.wait_for(lambda: False, 0)
    assert moment > 10
