"""Daemon threads, made on demand. The standard pool's threads would let one stuck tool keep a process from ending."""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from executor.engine.runtime.continuations import suspend
from executor.telemetry.logs import describe_exception, log

_IDLE_SECONDS = 60
# Jobs count as quick if so many of them end in so many seconds.
_WORTH_DRAINING, _DRAIN_SECONDS = 4, 0.001

_draining = threading.local()


class Threads:
    def __init__(self, name: str, most: float = math.inf) -> None:
        self._name = name
        self._most = most
        self._jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._lock = threading.Lock()
        self._count = 0
        self._spare = 0  # idle threads, less the jobs that wait

    def run(self, job: Callable[[], object]) -> None:
        with self._lock:
            self._spare -= 1
            if self._spare < 0 and self._count < self._most:
                with suppress(RuntimeError):  # the system has no thread to give, so the job waits for one of ours
                    threading.Thread(target=self._work, name=self._name, daemon=True).start()
                    self._count += 1
                    self._spare += 1
        self._jobs.put(job)

    def run_all(self, jobs: Sequence[Callable[[], object]]) -> None:
        """Quick jobs run one after another, since waking a thread for each costs more. Slow ones get one each."""
        if len(jobs) < _WORTH_DRAINING:
            for job in jobs:
                self.run(job)
            return
        waiting = deque(jobs)

        def drain() -> None:
            _draining.jobs = waiting
            for job in _take_all(waiting):
                guarded(job)

        def spread_if_slow() -> None:
            while left := len(waiting):
                time.sleep(_DRAIN_SECONDS)
                if left - len(waiting) < _WORTH_DRAINING:
                    for job in _take_all(waiting):
                        self.run(job)

        self.run(drain)
        self.run(spread_if_slow)

    async def switch(self) -> None:
        """Go on in a thread of its own, where blocking holds up nobody. For a coroutine under `spawn`."""
        await suspend(self.run)

    def _work(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=_IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if self._spare > 0:
                        self._spare -= 1
                        self._count -= 1
                        return
                continue
            guarded(job)
            del job
            with self._lock:
                self._spare += 1


def guarded(job: Callable[..., object], *arguments: object) -> None:
    """Run background work. Python's own report of a failure would print the exception's text, and so a payload."""
    try:
        job(*arguments)
    except Exception as error:
        log().error("background_work_failed", **describe_exception(error))


def _take_all(jobs: deque[Callable[[], object]]) -> Iterator[Callable[[], object]]:
    """Another thread may be taking them too."""
    with suppress(IndexError):
        while True:
            yield jobs.popleft()


def has_others_waiting() -> bool:
    """Whether to block this thread would hold up other work."""
    return bool(getattr(_draining, "jobs", None)) or on_event_loop()


def on_event_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def start_loop() -> asyncio.AbstractEventLoop:
    """An event loop on a thread of its own, for `async` tools whose caller has none."""
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # from a task that a tool left behind
                loop.run_forever()
                return loop.close()

    threading.Thread(target=serve, name="executor-loop", daemon=True).start()
    return loop
