"""The bridge between blocking and `async` callers.

Whatever a caller waits through is written once, as a coroutine that takes a `Caller`. A blocking caller's methods
never suspend, so `block` runs such a coroutine to its end with no event loop.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import CancelledError, Future
from contextvars import Context, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar, cast

from executor import formats
from executor.calls import Limits
from executor.engine.runtime.batcher import Batcher, Item, Result
from executor.engine.runtime.gathering import OnLoop, hand_over
from executor.engine.runtime.threads import Threads
from executor.errors import DatabaseUnavailable

T = TypeVar("T")

_SIGNAL_SECONDS = 0.1


class Caller:
    """Blocks its thread. The tools that it starts see its context variables."""

    loop: asyncio.AbstractEventLoop | None = None  # where its `async` tools run
    _give_up_at = math.inf
    _has_left = False

    def __init__(self, context: Context | None = None) -> None:
        self.context = copy_context() if context is None else context

    async def enter(self, threads: Threads, work: Callable[[Self], Coroutine[Any, Any, T]], patience: float) -> T:
        """Do `work`. Once `patience` seconds have passed, any wait for the ledger raises `DatabaseUnavailable`.

        A signal's handler can raise between any two instructions of the main thread, where no `finally` could keep
        slots, locks and batches in order. So that thread only waits, and another does the work.
        """
        inner = object.__new__(type(self))
        vars(inner).update(vars(self), _give_up_at=time.monotonic() + patience)
        if self.loop or threading.get_ident() != threading.main_thread().ident:
            return await work(inner)
        endings: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

        def run() -> None:
            try:
                endings.put((block(work(inner)), None))
            except BaseException as error:
                endings.put((None, error))

        try:
            threads.run(partial(copy_context().run, run))
            value, error = _take(endings)
        finally:
            inner._has_left = True
        if error:
            raise error
        return cast(T, value)

    async def parse(self, response: Any, limits: Limits, salt: str) -> formats.Proposal:
        return formats.parse(response, limits, salt=salt)

    async def wait(self, future: Future[Any], seconds: float | None = None) -> bool:
        """Whether the future is done in that time. It is never cancelled."""
        self._stop_if_left()
        try:
            future.exception(seconds)
        except TimeoutError:
            return False
        return True

    async def offload(self, threads: Threads, work: Callable[[], T]) -> T:
        """For work that blocks. It goes on to its end even if this caller stops waiting."""
        self._stop_if_left()
        if self.loop is None and self._give_up_at == math.inf:
            return work()
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        threads.run(run)
        await self._wait_for_ledger(future)
        return future.result()

    async def batch(
        self,
        batcher: Batcher[Item, Result],
        items: Sequence[Item],
        then: Callable[[Sequence[Result] | Exception], None] | None = None,
        not_before: tuple[Future[Any], float] | None = None,
    ) -> Sequence[Result]:
        """`then` sees the answer first, and even if this caller has been cancelled meanwhile.

        `not_before` saves a wake-up: the caller sleeps on until that future is done or so many seconds have passed.
        """
        answers: list[Sequence[Result] | Exception] = []
        waiting: list[Future[None]] = []  # made only if the answer is not there at once, as it mostly is

        def done(answer: Sequence[Result] | Exception) -> None:
            try:
                if then:
                    then(answer)
            finally:
                answers.append(answer)
                for future in waiting:
                    future.set_result(None)

        batcher.post(items, done, may_block=self._give_up_at == math.inf)
        if not_before:
            await self.wait(*not_before)
        if not answers:
            waiting.append(Future())
            if not answers:
                await self._wait_for_ledger(waiting[0])
        if isinstance(answers[0], Exception):
            raise answers[0]
        return answers[0]

    async def _wait_for_ledger(self, future: Future[Any]) -> None:
        seconds = None if self._give_up_at == math.inf else max(self._give_up_at - time.monotonic(), 0)
        if not await self.wait(future, seconds):
            raise DatabaseUnavailable("The database did not answer within the timeout. Repeating the request is safe.")

    def _stop_if_left(self) -> None:
        if self._has_left:
            raise CancelledError


class AsyncCaller(Caller):
    """Never blocks its event loop. Cancelling it abandons no step half way: each ends on its own thread."""

    def __init__(self) -> None:
        super().__init__()
        self.loop = asyncio.get_running_loop()

    async def parse(self, response: Any, limits: Limits, salt: str) -> formats.Proposal:
        return await formats.aparse(response, limits, salt=salt)

    async def wait(self, future: Future[Any], seconds: float | None = None) -> bool:
        """Not `wrap_future`, which would pass a cancellation on."""
        loop = asyncio.get_running_loop()
        woken = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        future.add_done_callback(lambda _: hand_over(OnLoop(loop), (wake, lambda: None)))
        timer = None if seconds is None else loop.call_later(seconds, wake)
        try:
            await woken
        finally:
            if timer:
                timer.cancel()
        return future.done()


def _take(queue: SimpleQueue[T]) -> T:
    """A signal that reaches another thread, or comes just before the wait, is handled only once this one wakes."""
    while True:
        try:
            return queue.get(timeout=_SIGNAL_SECONDS)
        except Empty:
            continue


def block(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise AssertionError("a blocking caller's coroutine suspended")
