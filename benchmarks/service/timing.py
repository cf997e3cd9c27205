"""Timing two things in turn, so that whatever else the machine does slows both alike."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from math import inf
from typing import Any

from benchmarks.speed import work

Step = Callable[[], Any]


def in_turns(name: str, sides: Mapping[str, Iterable[Step]], patience: float = inf) -> Iterator[Step]:
    """Yields each step, and times the loop's body. Making a step is not counted, nor is the first tenth of them.

    Steps that are left after `patience` seconds are dropped, so give it only with steps that have no effect.
    """
    stop_at = time.monotonic() + patience
    times: dict[str, list[float]] = {side: [] for side in sides}
    for number, steps in enumerate(zip(*sides.values(), strict=True)):
        for side, step in list(zip(sides, steps, strict=True))[:: -1 if number % 2 else 1]:
            began = time.perf_counter()
            yield step
            times[side].append((time.perf_counter() - began) * 1000)
        if time.monotonic() > stop_at:
            break
    for side, found in times.items():
        work.report(name, side=side, ms=found[len(found) // 10 :])


def compare(name: str, sides: Mapping[str, Iterable[Step]], patience: float = inf) -> None:
    for step in in_turns(name, sides, patience):
        step()


def each(call: Callable[[Any], Any], inputs: Iterable[Any]) -> Iterator[Step]:
    return (lambda one=one: call(one) for one in inputs)
