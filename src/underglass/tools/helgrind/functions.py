"""The functions of the C library that helgrind understands. C11's and C++'s lead to these."""

from underglass import Tool, Wrappers
from underglass.tools.helgrind import layouts

_SHARED, _MAY_FAIL, _MUTEX = layouts.LOCK_SHARED, layouts.LOCK_MAY_FAIL, layouts.LOCK_MUTEX
_SPINS = _NO_RESULT = 1

# The hooks at the entry and at the return, their tag, and the names.
_THREADING: list[tuple[str | None, str | None, int, str]] = [
    ("locking", "locked", _MUTEX, "pthread_mutex_lock"),
    ("locking", "locked", 0, "pthread_rwlock_wrlock pthread_spin_lock"),
    ("locking", "locked", _SHARED, "pthread_rwlock_rdlock"),
    (
        "locking",
        "locked",
        _MAY_FAIL,
        "pthread_mutex_trylock pthread_mutex_timedlock pthread_mutex_clocklock pthread_spin_trylock "
        "pthread_rwlock_trywrlock pthread_rwlock_timedwrlock pthread_rwlock_clockwrlock",
    ),
    (
        "locking",
        "locked",
        _MAY_FAIL | _SHARED,
        "pthread_rwlock_tryrdlock pthread_rwlock_timedrdlock pthread_rwlock_clockrdlock",
    ),
    ("unlocking", "check_result", 0, "pthread_mutex_unlock pthread_rwlock_unlock"),
    ("renewing", None, _SPINS, "pthread_spin_init"),
    ("unlocking", None, _SPINS, "pthread_spin_unlock"),
    ("renewing", "check_result", 0, "pthread_mutex_init pthread_rwlock_init pthread_cond_init"),
    ("renewing", "check_result", 0, "pthread_cond_destroy pthread_barrier_destroy"),
    ("renewing", None, 0, "sem_init sem_destroy"),
    ("destroying", "check_result", 0, "pthread_mutex_destroy pthread_rwlock_destroy pthread_spin_destroy"),
    ("waiting", "waited", _MAY_FAIL, "pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait"),
    ("signalling", None, 0, "pthread_cond_signal pthread_cond_broadcast"),
    ("posting", None, 0, "sem_post funlockfile"),
    (None, "passed", 0, "sem_wait sem_trywait sem_timedwait sem_clockwait ftrylockfile"),
    (None, "passed", _NO_RESULT, "flockfile"),
    (None, "barrier_made", 0, "pthread_barrier_init"),
    ("arriving", "departing", 0, "pthread_barrier_wait"),
    ("once_starting", "once_ended", 0, "pthread_once"),
    ("creating", "check_result", 0, "pthread_create"),
    ("joining", "joined", 0, "pthread_join"),
    ("joining", "joined", _MAY_FAIL, "pthread_tryjoin_np pthread_timedjoin_np pthread_clockjoin_np"),
    (None, "check_result", 0, "pthread_detach"),
]

_COPIES, _COMPARES = layouts.FIRST_WRITTEN | layouts.SECOND_READ, layouts.COMPARES | layouts.SECOND_READ
_COUNTED, _ENDED = layouts.COUNTED, layouts.ENDED
_STRINGS = {
    _COPIES | _COUNTED: "memcpy memmove mempcpy __memcpy_chk __memmove_chk __mempcpy_chk",
    layouts.FIRST_WRITTEN | _COUNTED: "memset __memset_chk",
    _COPIES | _ENDED: "strcpy stpcpy",
    _COPIES | _ENDED | _COUNTED: "strncpy stpncpy",
    _COPIES | _ENDED | layouts.APPENDS: "strcat",
    _COPIES | _ENDED | layouts.APPENDS | _COUNTED: "strncat",
    _COMPARES | _COUNTED: "memcmp __memcmpeq",
    _COMPARES | _ENDED: "strcmp",
    _COMPARES | _ENDED | _COUNTED: "strncmp",
    _ENDED: "strlen strrchr strdup puts fputs",
    _ENDED | layouts.SEARCHES: "strchr strchrnul",
    _COUNTED | layouts.SEARCHES: "memchr",
}
_FORMATTERS = {
    0: "sprintf vsprintf __sprintf_chk __vsprintf_chk",
    _COUNTED: "snprintf vsnprintf __snprintf_chk __vsnprintf_chk",
}


def library_wrappers(tool: Tool) -> Wrappers:
    wrappers = Wrappers(tool)
    for enter, leave, tag, names in _THREADING:
        if leave:
            wrappers.wrap(names.split(), enter, leave, tag=tag)
        elif enter:
            wrappers.replace(names.split(), enter, tag=tag)
    for tag, names in _STRINGS.items():
        wrappers.replace(names.split(), "string", tag=tag)
    for tag, names in _FORMATTERS.items():
        wrappers.replace(names.split(), "formatting", tag=tag)
    return wrappers


def caller_wrappers(tool: Tool) -> Wrappers:
    """For all other code. It wraps nothing there, but sees that a call was left by a cancellation."""
    wrappers = Wrappers(tool)
    wrappers.wrap("pthread_cond_wait", module="")
    return wrappers
