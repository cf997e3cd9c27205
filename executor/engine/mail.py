"""Handing jobs to an event loop from other threads. Waking a loop is dear, so the jobs of one batch share a wake-up."""

import os
import threading
from asyncio import AbstractEventLoop
from collections.abc import Callable

from executor.engine.runtime.threads import guarded

_undelivered: dict[AbstractEventLoop, list[Callable[[], object]]] = {}
_lock = threading.RLock()


def call_on(loop: AbstractEventLoop, job: Callable[[], object]) -> None:
    """Raises `RuntimeError` if the loop has closed."""
    with _lock:
        if not loop.is_closed() and (jobs := _undelivered.get(loop)):
            jobs.append(job)
            return
        for closed in [other for other in _undelivered if other.is_closed()]:
            del _undelivered[closed]
        _undelivered[loop] = [job]
    loop.call_soon_threadsafe(_deliver, loop)


def _deliver(loop: AbstractEventLoop) -> None:
    with _lock:
        jobs = _undelivered.pop(loop, [])
    for job in jobs:
        guarded(job)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _undelivered.clear()


os.register_at_fork(after_in_child=_after_fork)
