"""Holding back what one thread hands over, so that each receiver is woken once for all of it."""

import asyncio
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from executor.engine.runtime.threads import guarded

T = TypeVar("T")
_Receiver = tuple[Callable[[list[Any]], None], bool]  # and whether it may block


class _Held(threading.local):
    items: dict[_Receiver, list[Any]] | None = None


_held = _Held()


class Gathering:
    """What this thread hands over inside the block is delivered at its end, so it must not wait for any of that."""

    def __enter__(self) -> None:
        self._outer, _held.items = _held.items, {}

    def __exit__(self, *error: object) -> None:
        held, _held.items = _held.items, self._outer
        if held:
            _deliver_all(sorted(held.items(), key=lambda pair: pair[0][1]))


def _deliver_all(deliveries: list[tuple[_Receiver, list[Any]]]) -> None:
    """One that is interrupted must not cost the others theirs."""
    (deliver, _), items = deliveries[0]
    try:
        deliver(items)
    finally:
        if deliveries[1:]:
            _deliver_all(deliveries[1:])


def hand_over(deliver: Callable[[list[T]], None], item: T, *, blocks: bool = False) -> None:
    """Receivers that may block come last."""
    if (held := _held.items) is None:
        deliver([item])
    else:
        held.setdefault((deliver, blocks), []).append(item)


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
