"""Calls by status over time, their latency, and the repeats that were stopped."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta
from itertools import accumulate
from typing import NamedTuple

from fastapi import Response

from executor.calls import Status
from executor.ledger.reporting import activity
from executor.web.console import chart
from executor.web.console.visits import Visit


class Period(NamedTuple):
    name: str
    length: timedelta
    step: timedelta


class Latency(NamedTuple):
    calls: int
    median: float
    p95: float
    p99: float


PERIODS = {
    "1h": Period("Hour", timedelta(hours=1), timedelta(minutes=2)),
    "24h": Period("Day", timedelta(days=1), timedelta(hours=1)),
    "7d": Period("Week", timedelta(days=7), timedelta(hours=6)),
    "30d": Period("Month", timedelta(days=30), timedelta(days=1)),
}

_MOST_TOOLS = 10


def page(visit: Visit) -> Response:
    period = PERIODS.get(visit.asked("period"), PERIODS["1h"])
    found = activity.recent(visit.app.engine.database, period.length, period.step, **visit.scope)
    totals = Counter[Status]()
    ran: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for reading in found.readings:
        totals[reading.status] += reading.weight
        if reading.ran is not None:
            ran[reading.tool].append((reading.ran, reading.weight))
    by_tool = sorted(((tool, latency(times)) for tool, times in ran.items()), key=lambda row: -row[1].calls)
    all_ran = [time for times in ran.values() for time in times]
    waited = [(reading.waited, reading.weight) for reading in found.readings if reading.waited is not None]
    return visit.page(
        "overview",
        periods=PERIODS,
        period=period,
        activity=found,
        totals=totals,
        chart=chart.draw(found.readings, found.since, period.step, period.length // period.step + 1),
        ran=latency(all_ran) if all_ran else None,
        waited=latency(waited) if waited else None,
        by_tool=by_tool[:_MOST_TOOLS],
    )


def latency(times: Sequence[tuple[float, int]]) -> Latency:
    """Nearest-rank percentiles of times that each stand for so many calls."""
    ordered = sorted(times)
    ranks = list(accumulate(weight for _, weight in ordered))
    median, p95, p99 = (ordered[bisect_left(ranks, ranks[-1] * percent / 100)][0] for percent in (50, 95, 99))
    return Latency(ranks[-1], median, p95, p99)
