import re
from collections import Counter
from datetime import timedelta

import pytest

from executor.ledger.reporting import activity
from executor.web.console.overview import latency
from tests.web.console.desk import fill, text


@pytest.fixture
def small_bounds(monkeypatch):
    for name, bound in {"NEWEST": 200, "PROBES": 1000, "RARE": 50}.items():
        monkeypatch.setattr(activity, name, bound)


def last_hour(app, **scope):
    found = activity.recent(app.engine.database, timedelta(hours=1), timedelta(minutes=2), **scope)
    totals = Counter()
    for reading in found.readings:
        totals[reading.status] += reading.weight
    return found, totals


def test_it_counts_calls_and_the_repeats_that_were_stopped(bank, desk):
    for request_id, cents in [("a", 50), ("a", 50), ("a", 50), ("b", 50), ("c", 60)]:
        bank.refund("A-1", cents, request_id=request_id)
    bank.app.close()
    page = desk.person().get("/overview")
    assert bank.effects == ["refund A-1 50"]
    assert "Calls 3 " in text(page) and "Repeats stopped 4 2 replayed, 1 duplicate, 1 in conflict" in text(page)
    assert sorted(re.findall(r'<rect class="(\w+)"', page.text)) == ["conflict", "duplicate", "succeeded"]
    assert "≈" not in page.text


def test_a_period_leaves_out_older_calls(desk):
    fill(desk.app, 100, seconds=100 * 7 * 3600)
    person = desk.person()
    for period, calls in {"1h": 1, "24h": 4, "7d": 25, "30d": 100}.items():
        assert f"Calls {calls} " in text(person.get("/overview", params={"period": period}))


@pytest.mark.parametrize("gap", [1, 3])
def test_many_calls_are_estimated_from_a_bounded_sample_and_rare_ones_counted(desk, small_bounds, gap):
    status = """CASE WHEN n % 1000 = 1 THEN 'unknown' WHEN n = 7 THEN 'awaiting_approval'
        WHEN n % 4 = 0 THEN 'failed' ELSE 'succeeded' END"""
    fill(desk.app, 20_000, status=status, tenant="CASE WHEN n % 200 = 2 THEN 'small' ELSE 'large' END", gap=gap)
    found, totals = last_hour(desk.app)
    assert len(found.readings) < 1300 and found.estimated == {"succeeded", "failed"}
    assert (totals["unknown"], totals["awaiting_approval"]) == (20, 1)
    assert totals.total() == pytest.approx(20_000, rel=0.15) and totals["failed"] == pytest.approx(5000, rel=0.25)
    small, totals = last_hour(desk.app, tenant="small")
    assert totals == {"succeeded": 100} and not small.estimated
    assert last_hour(desk.app, principal="bot", tenant="absent")[1] == {}
    assert "estimates from a sample" in desk.person().get("/overview").text


def test_the_count_of_waiting_calls_stops_at_its_cap(desk):
    fill(desk.app, 150, status="'unknown'")
    assert "Unknown 99+" in text(desk.person().get("/"))


def test_percentiles_weigh_each_sampled_call():
    assert latency([(time, 1) for time in range(100, 0, -1)]) == (100, 50, 95, 99)
    assert latency([(1, 96), (2, 1), (9, 3)]) == (100, 1, 1, 9)
