"""A wake-up that any thread can send, and that a thread or a coroutine can wait for."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from executor.engine.mail import call_on


class Signal:
    """For one waiter. Sending it twice before a wait wakes that wait only."""

    __slots__ = ("_lock", "_waker")

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()
        self._waker: Callable[[], None] | None = None

    def send(self) -> None:
        try:
            self._lock.release()
        except RuntimeError:  # already sent
            return
        if waker := self._waker:
            waker()

    def wait(self, seconds: float | None = None) -> bool:
        return self._lock.acquire(timeout=-1 if seconds is None else max(seconds, 0))

    async def async_wait(self, seconds: float | None = None) -> bool:
        loop = asyncio.get_running_loop()
        woken = loop.create_future()
        self._waker = partial(_wake, loop, woken)
        timer = None if seconds is None else loop.call_later(seconds, _settle, woken)
        try:
            if self._lock.acquire(blocking=False):
                return True
            await woken
            return self._lock.acquire(blocking=False)
        finally:
            self._waker = None
            if timer:
                timer.cancel()


def _wake(loop: asyncio.AbstractEventLoop, woken: asyncio.Future[Any]) -> None:
    with suppress(RuntimeError):  # the waiter's loop has closed
        call_on(loop, partial(_settle, woken))


def _settle(woken: asyncio.Future[Any]) -> None:
    if not woken.done():
        woken.set_result(None)
