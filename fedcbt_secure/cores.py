"""One budget of threads for the process, so that nested work never oversubscribes the machine."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# Work is spread over cores by batch, hospital and run. Threads inside BLAS would only fight with that.
ONE_BLAS_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

_this_thread = threading.local()


def available_cores() -> int:
    """The cores that this process may use; FEDCBT_THREADS overrides the count."""
    if (chosen := os.environ.get("FEDCBT_THREADS", "")).isdigit():
        return max(1, int(chosen))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def keep_to_one_core() -> None:
    """Mark this thread as one of several workers: what it starts runs in it, not beside it."""
    _this_thread.is_worker = True


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, initializer=keep_to_one_core)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork


def spread(work: Callable[[Item], Outcome], items: Sequence[Item]) -> Iterator[Outcome]:
    """`map` over all cores, in order, holding only a few unread outcomes at a time."""
    threads = available_cores()
    if threads == 1 or len(items) < 2 or getattr(_this_thread, "is_worker", False):
        yield from map(work, items)
        return
    running: deque[Future[Outcome]] = deque()
    for item in items:
        running.append(_pool(threads).submit(work, item))
        if len(running) > 2 * threads:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
