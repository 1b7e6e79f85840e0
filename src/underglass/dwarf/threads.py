"""Spreading work that releases the GIL over threads, and sharing results without a lock."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class lazy(Generic[Result]):
    """Like cached_property, whose Python 3.11 version locks. Threads may each compute; one result is kept."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self.compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Result:
        result: Any = self
        if instance is not None:
            result = vars(instance).setdefault(self.compute.__name__, self.compute(instance))
        return result  # type: ignore[no-any-return]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def parallel_map(work: Callable[[Item], Result], items: Sequence[Item], jobs: int) -> list[Result]:
    """Items are started in order, so put the largest first. The caller is one of the `jobs` threads."""
    if min(jobs, len(items)) <= 1:
        return [work(item) for item in items]
    from threading import Thread  # concurrent.futures takes longer to import than most look-ups take

    results: dict[int, Result] = {}
    failures: list[BaseException] = []
    unclaimed = iter(list(enumerate(items)))

    def serve() -> None:
        try:
            for position, item in unclaimed:
                if failures:
                    return
                results[position] = work(item)
        except BaseException as error:
            failures.append(error)

    threads = []
    for _ in range(min(jobs, len(items)) - 1):
        try:
            (thread := Thread(target=serve)).start()
        except RuntimeError:  # A limit on threads or memory, as in a container: those started do it all.
            break
        threads.append(thread)
    serve()
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]
    return [results[position] for position in range(len(items))]
