"""The stacked bar chart's geometry, in percentages: the SVG fits any width, and its text keeps its size."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from executor.calls import Status
from executor.ledger.reporting.activity import Reading

# Successes make the base of each bar, and what needs a person sits on top.
_STACK = sorted(Status, key=lambda status: (status is not Status.SUCCEEDED, status is Status.UNKNOWN))
_THINNEST = 1.0  # so that one failure among a million successes still shows
_TIME_LABELS = 5


class Block(NamedTuple):
    status: Status
    calls: int
    top: float
    height: float


class Bar(NamedTuple):
    start: datetime
    end: datetime
    left: float
    width: float
    blocks: list[Block]
    label: str | None


class Chart(NamedTuple):
    bars: list[Bar]
    lines: list[tuple[float, str]]  # each grid line's distance from the top, and its label


def draw(readings: Iterable[Reading], since: datetime, step: timedelta, count: int) -> Chart:
    counts = [Counter[Status]() for _ in range(count)]
    for reading in readings:
        counts[min((reading.created_at - since) // step, count - 1)][reading.status] += reading.weight
    tallest = max(max(bar.total() for bar in counts), 1)
    tick = next(tick for power in range(19) for first in (1, 2, 5) if (tick := first * 10**power) * 5 >= tallest)
    ticks = -(-tallest // tick)
    every, form = count // _TIME_LABELS, "%H:%M" if step <= timedelta(hours=1) else "%b %d"
    bars = []
    for number, calls in enumerate(counts):
        start, slot = since + number * step, 100 / count
        label = f"{start:{form}}" if number % every == every // 2 else None
        bars.append(Bar(start, start + step, (number + 0.12) * slot, 0.76 * slot, _stack(calls, tick * ticks), label))
    return Chart(bars, [(100 - 100 * line / ticks, _short(line * tick)) for line in range(ticks + 1)])


def _stack(calls: Counter[Status], scale: int) -> list[Block]:
    blocks, top = [], 100.0
    for status in filter(calls.get, _STACK):
        height = max(100 * calls[status] / scale, _THINNEST)
        top -= height
        blocks.append(Block(status, calls[status], top, height))
    return blocks


def _short(number: int) -> str:
    return next((f"{number / size:g}{unit}" for unit, size in (("M", 1e6), ("k", 1e3)) if number >= size), str(number))
