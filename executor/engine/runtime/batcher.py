"""Group commit: while one statement is on its way, the work that arrives joins the next."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from executor.engine.runtime.continuations import suspend
from executor.engine.runtime.gathering import Gathering, hand_over
from executor.engine.runtime.threads import Threads, guarded, has_others_waiting
from executor.errors import DatabaseUnavailable

Item = TypeVar("Item")
Result = TypeVar("Result")

# About how many bytes one statement carries. An item weighs its payloads and ITEM_WEIGHT, so 1,000 small ones fit.
MOST_WEIGHT = 4_000_000
ITEM_WEIGHT = 4_000


class _Job(NamedTuple):
    items: Sequence[Any]
    done: Callable[[Any], object]


class Batcher(Generic[Item, Result]):
    """`work` gives each item a result, or an error that is its alone.

    `before` and `after` see a batch's results before and after their owners do.
    """

    def __init__(
        self,
        threads: Threads,
        work: Callable[[list[Item]], Sequence[Result | Exception]],
        *,
        weigh: Callable[[Item], int] = lambda _: ITEM_WEIGHT,
        before: Callable[[Sequence[Result]], None] | None = None,
        after: Callable[[Sequence[Result]], None] | None = None,
        waits_for_locks: bool = False,
    ) -> None:
        self._threads = threads
        self._work = work
        self._weigh = weigh
        self._before, self._after = before, after
        self._waits_for_locks = waits_for_locks  # so it never borrows a thread that has other things to do
        self._lock = threading.Lock()
        self._waiting: deque[_Job] = deque()
        self._busy = False

    def post(
        self, items: Sequence[Item], done: Callable[[Sequence[Result] | Exception], object], *, may_block: bool = True
    ) -> None:
        """Have `done` called with the results or the error. If nothing is under way, this thread does the work."""
        if may_block:
            hand_over(self._add, _Job(items, done), blocks=not self._waits_for_locks)
        else:
            self._add([_Job(items, done)], may_block=False)

    async def submit(self, item: Item) -> Result:
        """`post`, for a coroutine that was started with `spawn`."""
        answer: Sequence[Result] | Exception = await suspend(lambda resume: self.post([item], resume))
        if isinstance(answer, Exception):
            raise answer
        return answer[0]

    def _add(self, jobs: list[_Job], may_block: bool = True) -> None:
        with self._lock:
            was_idle, self._busy = not self._busy, True
            self._waiting += jobs
        if was_idle and may_block and not (self._waits_for_locks or has_others_waiting()):
            self._run(len(jobs))  # only its own jobs, since it is only borrowed
        elif was_idle:
            self._threads.run(self._run)

    def _run(self, most: int = -1) -> None:
        jobs: list[_Job] = []
        try:
            weight = 0
            while self._waiting and weight < MOST_WEIGHT and len(jobs) != most:
                jobs.append(self._waiting.popleft())
                weight += sum(map(self._weigh, jobs[-1].items)) if self._waiting else 0
            answers = self._answer(jobs)
        except BaseException:  # such as Ctrl-C. Whether the statement committed is not known, as in an outage
            self._threads.run(partial(self._deliver, jobs, [DatabaseUnavailable("It was interrupted.")] * len(jobs)))
            raise
        finally:
            with self._lock:
                more = self._busy = bool(self._waiting)
            if more:
                self._threads.run(self._run)
        self._deliver(jobs, answers)

    def _deliver(self, jobs: list[_Job], answers: Sequence[Sequence[Result] | Exception]) -> None:
        results = [one for answer in answers if not isinstance(answer, Exception) for one in answer]
        with Gathering():
            if self._before:
                guarded(self._before, results)
            for job, answer in zip(jobs, answers, strict=True):
                guarded(job.done, answer)
        if self._after:
            guarded(self._after, results)

    def _answer(self, jobs: list[_Job]) -> list[Sequence[Result] | Exception]:
        try:
            results = self._work([item for job in jobs for item in job.items])
        except Exception as error:
            if len(jobs) == 1 or type(error) is DatabaseUnavailable:
                return [error] * len(jobs)
            return [self._answer([job])[0] for job in jobs]  # one caller's fault must not fail the others
        start = 0
        answers: list[Any] = [results[start : (start := start + len(job.items))] for job in jobs]
        return [answer[0] if answer and isinstance(answer[0], Exception) else answer for answer in answers]
