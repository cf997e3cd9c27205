"""Paused tools, and calls that do not start in time."""

import time
import tracemalloc

import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from executor import Client, Status
from executor.engine.worker import rescuer
from executor.errors import NotFound, WrongState
from executor.ledger.access import pauses
from tests.support.proposals import chat
from tests.support.servers import wait_until


def call(tool="refund", name="req", **arguments):
    return {"response": chat((tool, arguments)), "request_id": name, "principal": "bot"}


@pytest.fixture
def paid(app):
    paid = []
    app.tool(effect="external", name="refund")(lambda: paid.append(1))
    app.tool(effect="external", name="email")(lambda: None)
    return paid


def test_a_pause_holds_in_every_process_from_its_commit(app, make_app, paid):
    app.execute(**call(name="first"))
    operator = make_app(Client)
    assert [one.tool for one in operator.pause("ref*", actor="ops", reason="incident")] == ["ref*"]

    assert app.execute(**call()).outcomes[0].status == "pending"
    assert app.execute(**call("email", "other")).outcomes[0].status == "succeeded"
    with pytest.raises(NotFound, match=r"ref\*"):
        operator.resume("refund")
    operator.resume("ref*", actor="ops", reason="over")

    assert (app.execute(**call()).outcomes[0].status, len(paid)) == ("succeeded", 2)
    trail = [(one.kind, one.actor, one.code, one.reason) for one in app.events() if one.kind in ("paused", "resumed")]
    assert trail == [("paused", "ops", "ref*", "incident"), ("resumed", "ops", "ref*", "over")]


def test_later_calls_of_a_turn_wait_behind_a_paused_one(app, start_worker, paid):
    start_worker(app)
    app.pause("refund")
    turn = app.submit(chat(("refund", {}), ("email", {})), request_id="req", principal="bot").wait()
    assert [outcome.status for outcome in turn.outcomes] == ["pending"] * 2
    app.resume("*")
    assert [outcome.status for outcome in turn.wait(10).outcomes] == ["succeeded"] * 2


def test_a_call_under_two_pauses_waits_for_both(app, start_worker, paid):
    start_worker(app)
    app.pause("refund")
    app.pause("*")
    turn = app.submit(**call()).wait()
    app.resume("refund")
    assert not turn.wait(5).settled and not paid
    app.resume("*")
    assert turn.wait(10).settled and paid


@pytest.mark.parametrize("looked_at", ["by a worker", "by the rescuer", "never"])
def test_the_time_to_start_does_not_run_in_a_pause(app, start_worker, paid, looked_at):
    app.configure(start_within_seconds=2)
    app.pause("refund")
    turn = app.submit(**call())
    if looked_at == "by a worker":
        start_worker(app)
    time.sleep(2.5)
    if looked_at == "by the rescuer":
        rescuer.sweep(app.engine, Status.PENDING)
    app.resume("refund")
    if looked_at != "by a worker":
        start_worker(app)
    assert turn.wait(10).outcomes[0].status == "succeeded"


def test_a_backlog_is_warned_of_before_and_when_it_expires(app, start_worker):
    app.configure(start_within_seconds=3)
    app.tool(effect="external", name="refund", queue="unserved")(lambda: None)
    counted = REGISTRY.get_sample_value("executor_expired_calls_total")
    with capture_logs() as logs:
        turn = app.submit(**call())
        start_worker(app)
        assert turn.wait(20).outcomes[0].error.code == "start_expired"
        wait_until(lambda: any(line["event"] == "call_skipped" for line in logs))
    warnings = [line for line in logs if line["log_level"] == "warning"]
    assert [line["event"] for line in warnings] == ["calls_near_expiry", "call_skipped"]
    assert warnings[0]["by_queue"] == {"unserved": 1}
    assert REGISTRY.get_sample_value("executor_expired_calls_total") == counted + 1


def test_large_calls_expire_a_few_at_a_time(app):
    app.configure(start_within_seconds=0.01)

    @app.tool(effect="external")
    def upload(text: str): ...

    for number in range(100):
        app.submit(**call("upload", str(number), text="word " * 200_000))
    time.sleep(0.02)
    tracemalloc.start()
    try:
        rescuer.sweep(app.engine, Status.PENDING)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert app.engine.database.run("SELECT count(*) FROM executor.calls WHERE code = 'start_expired'") == [(100,)]
    assert peak < 40_000_000


@pytest.mark.parametrize("filters", [{}, {"status": ["succeeded", "pending"]}, {"newest_first": True}], ids=str)
def test_large_calls_are_listed_a_few_at_a_time(app, filters):
    @app.tool(effect="external")
    def upload(text: str): ...

    for number in range(24):
        (app.submit if number % 2 else app.execute)(**call("upload", str(number), text="word " * 200_000))
    assert len(app.page(**filters).items) < 20
    listed = [(int(one.request_id), len(one.arguments["text"])) for one in app.outcomes(**filters)]
    assert listed == sorted([(number, 1_000_000) for number in range(24)], reverse="newest_first" in filters)


def test_a_paused_call_that_has_happened_is_resolved_once_its_repeats_would_be_known(app, start_worker, paid):
    app.pause("*")
    turn, found = app.submit(**call()), {"status": "succeeded", "actor": "ops", "reason": "paid before the restore"}
    with pytest.raises(WrongState, match="have a worker running"):
        app.resolve(turn.references[0], **found)
    app.configure(start_within_seconds=0.01)
    time.sleep(0.02)
    rescuer.sweep(app.engine, Status.PENDING)  # as after a restore to an old moment
    app.configure(start_within_seconds=60)
    start_worker(app)
    wait_until(lambda: app.engine.database.run("SELECT 1 FROM executor.jobs WHERE arguments_digest IS NOT NULL"))
    app.resolve(turn.references[0], **found)
    app.resume("*")
    again = app.execute(chat(("refund", {}, "call_1")), request_id="req", principal="bot")
    assert (again.outcomes[0].status, paid) == ("duplicate", [])


def test_nothing_ends_a_held_call_as_one_that_had_no_effect(app, make_app, paid):
    app.configure(approve_within_seconds=2)
    app.policy.add(principal="*", tool="refund", decision="approve")
    turn = chat(("refund", {}), ("email", {}))
    first, second = app.execute(turn, request_id="req", principal="bot").references
    [other] = app.execute(**call(name="other")).references
    operator = make_app(Client)
    operator.deny(first, actor="ops", reason="no")
    pauses.hold(operator.engine.database.run)  # of which the app's copy of the policy knows nothing
    time.sleep(2)

    app.execute(turn, request_id="req", principal="bot")
    rescuer.sweep(app.engine, Status.AWAITING_APPROVAL)
    with pytest.raises(WrongState, match="may have run"):
        operator.deny(other, actor="ops", reason="no")
    assert [app.outcome(one).status for one in (second, other)] == ["pending", "awaiting_approval"]
