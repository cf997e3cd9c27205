"""Holding back what one thread hands over, so that each receiver is woken once for all of it."""

import asyncio
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from executor.engine.runtime.threads import guarded

T = TypeVar("T")


class _Held(threading.local):
    items: dict[Callable[[list[Any]], None], list[Any]] | None = None


_held = _Held()


class Gathering:
    """What this thread hands over inside the block is delivered at its end, so it must not wait for any of that."""

    def __enter__(self) -> None:
        self._outer, _held.items = _held.items, {}

    def __exit__(self, *error: object) -> None:
        held, _held.items = _held.items, self._outer
        for deliver, items in (held or {}).items():
            deliver(items)


def hand_over(deliver: Callable[[list[T]], None], item: T) -> None:
    if (held := _held.items) is None:
        deliver([item])
    else:
        held.setdefault(deliver, []).append(item)


@dataclass(frozen=True, slots=True)
class OnLoop:
    """Delivers jobs to an event loop. Each is a pair of functions: the second is for a loop that has closed."""

    loop: asyncio.AbstractEventLoop

    def __call__(self, jobs: list[Any]) -> None:
        def run() -> None:
            for job, _ in jobs:
                guarded(job)

        try:
            self.loop.call_soon_threadsafe(run)
        except RuntimeError:
            for _, instead in jobs:
                instead()
