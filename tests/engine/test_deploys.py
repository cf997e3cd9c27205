"""Old and new code on one ledger."""

import time

import pytest

from executor import Client, Retry
from tests.support.proposals import chat
from tests.support.servers import wait_until

WHO = {"request_id": "req", "principal": "bot"}


@pytest.fixture
def version(app, make_app):
    def make(**settings):
        made = make_app(**settings)
        made.tool(effect="read", name="ping")(lambda: "pong")
        return made

    return make


def test_a_tool_that_only_the_new_worker_has_is_left_for_it(version, make_app, start_worker):
    old, new = version(), version(concurrency=1)
    new.tool(effect="external", name="added")(lambda: time.sleep(0.02))
    start_worker(old)
    start_worker(new)
    requests = [{"response": chat(("added", {})), "request_id": str(n), "principal": "bot"} for n in range(20)]
    turns = make_app(Client).submit_many(requests)
    assert {turn.wait(20).outcomes[0].status for turn in turns} == {"succeeded"}
    assert old.execute(chat(("added", {})), timeout=20, **WHO).outcomes[0].status == "succeeded"


def test_a_removed_tool_is_rejected_once_its_last_worker_has_gone(version, start_worker):
    old, new = version(), version()
    old.tool(effect="external", name="removed")(lambda: None)
    start_worker(old).stop()
    start_worker(new)
    time.sleep(0.2)
    assert old.submit(chat(("removed", {})), **WHO).wait(20).outcomes[0].error.code == "unknown_tool"


def test_a_queue_has_its_own_workers(version, make_app, start_worker):
    general, special = version(), version()
    general.tool(effect="read", name="render", queue="gpu")(lambda: "general")
    special.tool(effect="read", name="render", queue="gpu")(lambda: "special")
    early = make_app(Client).submit(chat(("render", {})), **WHO)  # before anyone has said where it belongs
    start_worker(general)
    assert early.wait(0.5).outcomes[0].status == "pending"
    start_worker(special, "gpu")
    assert early.wait(20).outcomes[0].result == "special"


def test_calls_on_a_retired_queue_are_adopted(version, start_worker):
    old, new = version(), version(lease_seconds=1)
    old.tool(effect="read", name="render", queue="gpu")(lambda: "old")
    new.tool(effect="read", name="render")(lambda: "new")
    turn = old.submit(chat(("render", {})), **WHO)
    start_worker(new)
    assert turn.wait(20).outcomes[0].result == "new"


def plain(order: str): ...
def with_five(order: str, cents: int = 5): ...
def with_nine(order: str, cents: int = 9): ...


@pytest.mark.parametrize(
    ("before", "after", "again"),
    [(plain, with_five, {}), (with_five, with_nine, {}), (with_five, plain, {}), (with_five, with_nine, {"cents": 5})],
)
def test_a_new_default_does_not_hide_an_earlier_call(version, before, after, again):
    old, new = version(), version()
    old.tool(effect="external", name="refund")(before)
    new.tool(effect="external", name="refund")(after)
    old.execute(chat(("refund", {"order": "A"}, "first")), **WHO)
    turn = new.execute(chat(("refund", {"order": "A"} | again, "second")), **WHO)
    assert turn.outcomes[0].status == "duplicate"


def test_an_approval_does_not_cover_a_new_default(version):
    old, new = version(), version()
    old.tool(effect="external", name="refund")(with_five)
    new.tool(effect="external", name="refund")(with_nine)
    old.policy.add(principal="*", tool="refund", decision="approve")
    response = chat(("refund", {"order": "A"}))
    old.approve(old.execute(response, **WHO).references[0], actor="ops", reason="five is fine")
    assert new.execute(response, **WHO).outcomes[0].status == "awaiting_approval"


@pytest.mark.parametrize(
    ("before", "error", "after", "status"),
    [
        ("idempotent", OSError, "external", "unknown"),
        ("idempotent", OSError, "read", "unknown"),
        ("read", OSError, "external", "unknown"),
        ("idempotent", OSError, "idempotent", "succeeded"),
        ("idempotent", Retry, "external", "succeeded"),
    ],
)
def test_a_retry_under_another_effect_class(version, before, error, after, status):
    old, new = version(retry_seconds=1), version()
    ran = []

    @old.tool(effect=before)
    def act():
        raise error

    new.tool(effect=after, name="act")(lambda: ran.append(1))
    [reference] = old.execute(chat(("act", {})), timeout=0, **WHO).references
    wait_until(lambda: old.outcome(reference).status == "pending")
    assert new.execute(chat(("act", {})), **WHO).outcomes[0].status == status
    assert len(ran) == (status == "succeeded")


def test_a_client_that_knows_no_tool_stores_no_argument_for_show(version, make_app, start_worker):
    worker = version()

    @worker.tool(effect="read", redact=("note",))
    def look(note: str, order: str): ...

    turn = make_app(Client).submit(chat(("look", {"note": "planted", "order": "A"})), **WHO)
    assert turn.outcomes[0].arguments == {"note": "[REDACTED]", "order": "[REDACTED]"}
    start_worker(worker)
    assert turn.wait(20).outcomes[0].arguments == {"note": "[REDACTED]", "order": "A"}


def with_cents(order: str, cents: int): ...
def with_note(order: str, cents: int = 5, note: str = ""): ...


@pytest.mark.parametrize("tools", [(with_cents, with_note), (with_note, with_cents)])
def test_the_same_json_is_one_intent_whatever_defaults_a_deploy_adds(version, tools):
    statuses = []
    for turn, tool in enumerate(tools):
        (app := version()).tool(effect="external", name="refund")(tool)
        statuses += [app.execute(chat(("refund", {"order": "A", "cents": 5})), turn=turn, **WHO).outcomes[0].status]
    assert statuses == ["succeeded", "duplicate"]


def test_once_per_survives_a_new_argument_with_a_default(version):
    old, new = version(), version()
    old.tool(effect="external", name="refund", once_per=("order",))(plain)
    new.tool(effect="external", name="refund", once_per=("order", "cents"))(with_five)
    old.execute(chat(("refund", {"order": "A"})), **WHO)
    assert (
        new.execute(chat(("refund", {"order": "A"})), request_id="2", principal="bot").outcomes[0].status == "duplicate"
    )


def test_calls_with_a_new_argument_are_left_for_the_new_worker(version, start_worker):
    old, new = version(), version(concurrency=1)
    old.tool(effect="external", name="refund")(plain)
    new.tool(effect="external", name="refund")(with_five)
    start_worker(old)
    start_worker(new)
    response = chat(("refund", {"order": "A", "cents": 1}))
    turns = new.submit_many([{"response": response, "request_id": str(n), "principal": "bot"} for n in range(20)])
    assert {turn.wait(30).outcomes[0].status for turn in turns} == {"succeeded"}
    assert new.submit(chat(("refund", {})), **WHO).wait(30).outcomes[0].status == "rejected"


def test_a_queues_calls_wait_while_its_only_worker_restarts(version, make_app, start_worker):
    special = version()
    special.tool(effect="read", name="render", queue="gpu")(lambda: 1)
    start_worker(version())
    start_worker(special, "gpu").stop()
    wait_until(lambda: special._engine is None)
    turn = make_app(Client).submit(chat(("render", {})), **WHO)
    assert not turn.wait(1.5).settled
    start_worker(special, "gpu")
    assert turn.wait(20).outcomes[0].result == 1
