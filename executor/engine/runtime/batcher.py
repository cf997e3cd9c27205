"""Group commit: while one statement is on its way, the work that arrives joins the next."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from executor.engine.runtime.threads import Threads, guarded
from executor.errors import DatabaseUnavailable

Item = TypeVar("Item")
Result = TypeVar("Result")

# About how many bytes one statement carries. An item weighs its payloads and ITEM_WEIGHT, so 1,000 small ones fit.
MOST_WEIGHT = 4_000_000
ITEM_WEIGHT = 4_000


class _Job(NamedTuple, Generic[Item, Result]):
    items: Sequence[Item]
    done: Callable[[Sequence[Result] | Exception], object]


class Batcher(Generic[Item, Result]):
    """`work` gives one result an item. `after` sees each batch's results, once their owners have."""

    def __init__(
        self,
        threads: Threads,
        work: Callable[[list[Item]], Sequence[Result]],
        *,
        weigh: Callable[[Item], int] = lambda _: ITEM_WEIGHT,
        after: Callable[[Sequence[Result]], None] | None = None,
    ) -> None:
        self._threads = threads
        self._work = work
        self._weigh = weigh
        self._after = after
        self._lock = threading.Lock()
        self._waiting: deque[_Job[Item, Result]] = deque()
        self._busy = False

    def post(
        self, items: Sequence[Item], done: Callable[[Sequence[Result] | Exception], object], *, may_block: bool
    ) -> None:
        """Have `done` called with the results or the error. A caller that may block spares a lone job a thread."""
        job = _Job(items, done)
        with self._lock:
            leads, self._busy = not self._busy, True
            if not (leads and may_block):
                self._waiting.append(job)
        if leads and may_block:
            self._run([job])
        elif leads:
            self._threads.run(self._run_waiting)

    def _run_waiting(self) -> None:
        jobs, weight = [], 0
        while self._waiting and weight < MOST_WEIGHT:
            jobs.append(self._waiting.popleft())
            weight += sum(map(self._weigh, jobs[-1].items))
        self._run(jobs)

    def _run(self, jobs: list[_Job[Item, Result]]) -> None:
        try:
            answers = self._answer(jobs)
        finally:
            with self._lock:
                more = self._busy = bool(self._waiting)
            if more:
                self._threads.run(self._run_waiting)
        for job, answer in zip(jobs, answers, strict=True):
            guarded(job.done, answer)
        if self._after:
            guarded(self._after, [one for answer in answers if not isinstance(answer, Exception) for one in answer])

    def _answer(self, jobs: list[_Job[Item, Result]]) -> list[Sequence[Result] | Exception]:
        try:
            results = self._work([item for job in jobs for item in job.items])
        except Exception as error:
            if len(jobs) == 1 or isinstance(error, DatabaseUnavailable):
                return [error] * len(jobs)
            return [self._answer([job])[0] for job in jobs]  # one caller's fault must not fail the others
        answers: list[Sequence[Result] | Exception] = []
        start = 0
        for job in jobs:
            answers.append(results[start : (start := start + len(job.items))])
        return answers
