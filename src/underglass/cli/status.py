"""Ending as the target did, so that a shell or a test runner sees no difference."""

import signal
import sys


def end_as(status: int) -> int:
    """`status` is an exit status, which is returned, or minus the number of a signal, which is raised."""
    if status >= 0:
        return status
    import resource

    sys.stdout.flush()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the core file is the target's
    if -status in signal.valid_signals() - {signal.SIGKILL}:
        signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
    signal.raise_signal(-status)
    return 128 - status
