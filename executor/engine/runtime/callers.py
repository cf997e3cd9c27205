"""The bridge between blocking and `async` callers.

Whatever a caller waits through is written once, as a coroutine that takes a `Caller`. A blocking caller's methods
never suspend, so `block` runs such a coroutine to its end with no event loop.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextvars import Context, copy_context
from typing import Any, TypeVar

from executor import formats
from executor.calls import Limits
from executor.engine.runtime.batcher import Batcher, Item, Result
from executor.engine.runtime.gathering import OnLoop, hand_over
from executor.engine.runtime.threads import Threads
from executor.errors import DatabaseUnavailable

T = TypeVar("T")


class Caller:
    """Blocks its thread. The tools that it starts see its context variables."""

    loop: asyncio.AbstractEventLoop | None = None  # where its `async` tools run

    def __init__(self, context: Context | None = None) -> None:
        self.context = copy_context() if context is None else context

    async def parse(self, response: Any, limits: Limits, salt: str) -> formats.Proposal:
        return formats.parse(response, limits, salt=salt)

    async def wait(self, future: Future[Any], seconds: float | None = None) -> bool:
        """Whether the future is done in that time. It is never cancelled."""
        try:
            future.exception(seconds)
        except TimeoutError:
            return False
        return True

    async def offload(self, threads: Threads, work: Callable[[], T]) -> T:
        return work()

    async def batch(
        self,
        batcher: Batcher[Item, Result],
        items: Sequence[Item],
        then: Callable[[Sequence[Result] | Exception], None] | None = None,
        patience: float = math.inf,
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

        batcher.post(items, done, may_block=patience == math.inf)
        if not_before:
            await self.wait(*not_before)
        if not answers:
            waiting.append(Future())
            if not (answers or await self.wait(waiting[0], None if patience == math.inf else patience)):
                raise DatabaseUnavailable("The database did not answer in time.")
        if isinstance(answers[0], Exception):
            raise answers[0]
        return answers[0]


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

    async def offload(self, threads: Threads, work: Callable[[], T]) -> T:
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        threads.run(run)
        await self.wait(future)
        return future.result()


def block(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise AssertionError("a blocking caller's coroutine suspended")
