"""Searching, the event feed and pruning."""

import asyncio
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from executor import ExecutorError
from tests.support.proposals import chat


@pytest.fixture
def filled(app):
    @app.tool(effect="external")
    def pay(n: int):
        return 1 / (n % 10)

    for n in range(3):
        response = chat(*[("pay", {"n": k}) for k in range(80)], ("nothing", {}))
        who = {"request_id": f"r{n}", "principal": f"p{n % 2}", "tenant": "t" if n else None}
        app.execute(response, labels={"batch": str(n), "all": "yes"}, ordered=False, **who)
    return app


@pytest.mark.parametrize("near", [20, 5000])
def test_each_filter_pages_through_all_that_match(filled, monkeypatch, near):
    monkeypatch.setattr("executor.ledger.reporting.queries._NEAR", near)
    soon = datetime.now(UTC) + timedelta(hours=1)
    for filters, count in [
        ({}, 243),
        ({"request_id": "r1"}, 81),
        ({"principal": "p0"}, 162),
        ({"tenant": "t", "principal": "p0"}, 81),
        ({"tool": "nothing"}, 3),
        ({"status": "unknown"}, 24),
        ({"status": ["succeeded", "rejected"]}, 219),
        ({"labels": {"batch": "2"}}, 81),
        ({"labels": {"all": "yes"}}, 243),
        ({"until": soon}, 243),
        ({"since": soon}, 0),
        ({"principal": "p0' OR 1=1 --"}, 0),
    ]:
        found = [outcome.reference for outcome in filled.outcomes(**filters)]
        assert len(found) == len(set(found)) == count, filters
        assert [outcome.reference for outcome in filled.outcomes(newest_first=True, **filters)] == found[::-1]
    assert len(list(filled.outcomes(limit=130))) == 130
    assert [outcome.call_id for outcome in filled.outcomes(request_id="r1")] == [f"call_{n}" for n in range(81)]

    async def count_async():
        return len([outcome async for outcome in filled.aoutcomes(principal="p0")])

    assert asyncio.run(count_async()) == 162


@pytest.mark.parametrize(
    "filters", [{"status": "done"}, {"principle": "p"}, {"since": datetime(2020, 1, 1)}, {"tool": "\0"}, {"limit": -1}]
)
def test_a_bad_filter_is_refused(app, filters):
    with pytest.raises(ExecutorError, match=next(iter(filters))):
        list(app.outcomes(**filters))


def test_the_feed_waits_for_a_transaction_that_commits_out_of_order(app, database_url):
    [first] = app.events()
    with psycopg.connect(database_url) as slow:
        slow.execute("INSERT INTO executor.events (at, kind) VALUES (now(), 'slow')")
        app.submit(chat(("look", {})), request_id="r", principal="p")
        assert list(app.events(after=first.cursor)) == []
    assert [event.kind for event in app.events(after=first.cursor)] == ["slow", "accepted"]


@pytest.mark.parametrize("few_calls", [10, 1000])
def test_a_filtered_feed_is_the_same_by_every_route(filled, monkeypatch, few_calls):
    expected = [event for event in filled.events() if event.principal == "p1"]
    monkeypatch.setattr("executor.ledger.reporting.audit._SHORT_WALK", 0)
    monkeypatch.setattr("executor.ledger.reporting.audit._FEW_CALLS", few_calls)
    assert list(filled.events(principal="p1")) == expected
    assert list(filled.events(principal="p1", after=expected[9].cursor, limit=5)) == expected[10:15]


def test_prune_erases_only_settled_calls_that_match(filled):
    with pytest.raises(ExecutorError, match="which calls"):
        filled.prune(actor="ops")
    assert filled.prune(older_than="1h", actor="ops") == 0
    assert filled.prunable(labels={"batch": "1"}) == 73
    batches = []
    assert filled.prune(labels={"batch": "1"}, actor="ops", progress=batches.append) == sum(batches) == 73
    for outcome in filled.outcomes():
        erased = outcome.request_id == "r1" and outcome.status != "unknown"
        assert (outcome.pruned, outcome.arguments is None, not outcome.labels) == (erased,) * 3
        assert not (erased and outcome.result)
