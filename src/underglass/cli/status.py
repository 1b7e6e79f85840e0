"""Ending and stopping as the target does, so that a shell or a test runner sees no difference."""

import signal
import sys

ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
# While a program that we started runs, these stay blocked: its handlers need us to go on serving it.
JOB_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}


def stop_as(number: int) -> None:
    """The program has stopped. If that is job control's doing, stop too, until the shell continues both."""
    for cause in JOB_STOPS & {number, *signal.sigpending()}:
        signal.raise_signal(cause)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {cause})
        signal.pthread_sigmask(signal.SIG_BLOCK, {cause})
        return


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
