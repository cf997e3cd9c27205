"""The bridge between blocking and `async` callers.

Whatever a caller waits through is written once, as a coroutine that takes a `Caller`. A blocking caller's methods
never suspend, so `block` runs such a coroutine to its end with no event loop.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine, Sequence
from contextvars import Context, copy_context
from typing import Any, TypeVar

from executor import formats
from executor.calls import Limits
from executor.engine.runtime.batcher import Batcher, Item, Result
from executor.engine.runtime.threads import Threads
from executor.engine.signals import Signal
from executor.errors import DatabaseUnavailable

T = TypeVar("T")


class Caller:
    """Blocks its thread. The tools that it starts see its context variables."""

    loop: asyncio.AbstractEventLoop | None = None  # where its `async` tools run

    def __init__(self, context: Context | None = None) -> None:
        self.context = copy_context() if context is None else context

    async def parse(self, response: Any, limits: Limits, salt: str) -> formats.Proposal:
        return formats.parse(response, limits, salt=salt)

    async def pause(self, signal: Signal, seconds: float | None) -> bool:
        return signal.wait(seconds)

    async def offload(self, threads: Threads, work: Callable[[], T]) -> T:
        return work()

    async def batch(
        self,
        batcher: Batcher[Item, Result],
        items: Sequence[Item],
        then: Callable[[Sequence[Result] | Exception], None] | None = None,
        patience: float = math.inf,
    ) -> Sequence[Result]:
        """`then` sees the answer first, and even if this caller has been cancelled meanwhile."""
        signal, answers = Signal(), []

        def done(answer: Sequence[Result] | Exception) -> None:
            try:
                if then:
                    then(answer)
            finally:
                answers.append(answer)
                signal.send()

        batcher.post(items, done, may_block=self.loop is None and patience == math.inf)
        while not answers:
            if not await self.pause(signal, None if patience == math.inf else patience) and not answers:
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

    async def pause(self, signal: Signal, seconds: float | None) -> bool:
        return await signal.async_wait(seconds)

    async def offload(self, threads: Threads, work: Callable[[], T]) -> T:
        signal = Signal()
        results: list[T] = []
        errors: list[BaseException] = []

        def run() -> None:
            try:
                results.append(work())
            except BaseException as error:
                errors.append(error)
            signal.send()

        threads.run(run)
        await signal.async_wait()
        if errors:
            raise errors[0]
        return results[0]


def block(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise AssertionError("a blocking caller's coroutine suspended")


def batch_now(batcher: Batcher[Item, Result], items: Sequence[Item]) -> Sequence[Result]:
    return block(Caller().batch(batcher, items))
