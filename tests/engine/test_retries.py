"""A provider's outage: `Retry` that outlasts it, and `unknown` calls that workers go on with."""

import threading
import time

import pytest

from executor import Retry, ToolContext, ToolError
from executor.errors import WrongState
from tests.support.proposals import chat
from tests.support.servers import wait_until

WHO = {"request_id": "req", "principal": "bot"}
OPS = {"actor": "ops", "reason": "looked it up"}
REFUND = chat(("refund", {"password": "planted secret"}))


class Provider:
    def __init__(self):
        self.trouble = OSError
        self.keys = []
        self.paid = set()

    def refund(self, ctx: ToolContext, password: str):
        self.keys.append(ctx.idempotency_key)
        if self.trouble:
            raise self.trouble
        self.paid.add(ctx.idempotency_key)
        return len(password)


@pytest.fixture
def provider():
    return Provider()


def kinds(app, reference):
    return [event.kind for event in app.audit(reference)]


def await_end_of_retries(app, reference):
    return wait_until(lambda: [event.code for event in app.audit(reference) if event.kind == "retries_ended"])


def raw(app):
    return app.engine.database.run("SELECT raw FROM executor.jobs")[0][0]


def test_workers_go_on_with_the_same_key_until_it_settles(app, start_worker, provider):
    app.tool(effect="idempotent")(provider.refund)
    [first] = app.execute(REFUND, **WHO).outcomes
    assert (first.status, first.attempts) == ("unknown", 3)
    start_worker(app)
    wait_until(lambda: len(provider.keys) >= 5)
    assert app.outcome(first.reference).status == "unknown"
    provider.trouble = None

    wait_until(lambda: app.outcome(first.reference).status == "succeeded")

    [outcome] = app.execute(REFUND, **WHO).outcomes
    assert (outcome.result, outcome.attempts) == (len("planted secret"), len(provider.keys))
    assert set(provider.keys) == provider.paid and len(provider.paid) == 1


def test_many_calls_heal_sooner_than_a_few_a_second(app, start_worker, provider):
    app.tool(effect="idempotent", attempts=1)(provider.refund)
    start_worker(app)
    turns = app.submit_many({"response": REFUND, "request_id": str(n), "principal": "bot"} for n in range(300))
    assert {turn.wait(30).outcomes[0].status for turn in turns} == {"unknown"}
    provider.trouble = None
    wait_until(lambda: len(provider.paid) == 300, 30)


def test_a_person_ends_the_retries(app, start_worker, provider):
    app.tool(effect="idempotent")(provider.refund)
    [reference] = app.execute(REFUND, **WHO).references
    start_worker(app)
    wait_until(lambda: len(provider.keys) > 3)
    app.resolve(reference, status="failed", **OPS)
    provider.trouble = None
    time.sleep(2.5)
    assert (app.outcome(reference).status, provider.paid) == ("failed", set())


def test_a_call_cannot_be_resolved_as_failed_under_a_retry(app, start_worker, monkeypatch):
    monkeypatch.setattr("executor.engine.admin.decisions._RETRY_SECONDS", 0.2)
    inside, gate = threading.Event(), threading.Event()

    @app.tool(effect="idempotent", attempts=1, timeout=0.2)
    def refund(ctx: ToolContext, password: str):
        if ctx.attempt == 1:
            raise OSError
        inside.set()
        return gate.wait(30)

    [reference] = app.execute(REFUND, **WHO).references
    start_worker(app)
    assert inside.wait(10)
    time.sleep(2.5)  # past its timeout, and past a lease
    with pytest.raises(WrongState, match="may yet happen"):
        app.resolve(reference, status="failed", **OPS)
    gate.set()
    assert wait_until(lambda: app.outcome(reference).result) is True
    assert kinds(app, reference).count("retried") == 1


@pytest.mark.parametrize("obstacle", ["deny", "approve", "hook", "refusal", "key", "retry_for"])
def test_what_ends_the_retries_also_erases_the_secrets(app, start_worker, provider, obstacle):
    options = {"key": {"key_ttl": 2}, "retry_for": {"retry_for": 2}}.get(obstacle, {})
    tool, allowed = app.tool(effect="idempotent", **options)(provider.refund), [True]
    tool.authorize(lambda password: allowed[0])
    [reference] = app.execute(REFUND, **WHO).references
    assert "planted secret" in raw(app)
    if obstacle in ("deny", "approve"):
        app.policy.add(principal="*", tool="refund", decision=obstacle)
    allowed[0], provider.trouble = obstacle != "hook", ToolError if obstacle == "refusal" else OSError
    start_worker(app)

    [code] = await_end_of_retries(app, reference)

    codes = {"hook": "not_authorized", "refusal": "tool_error", "key": "key_expired", "retry_for": "tried_enough"}
    assert code == codes.get(obstacle, "not_allowed")
    assert (app.outcome(reference).status, raw(app)) == ("unknown", None)
    trail = app.audit(reference)
    assert all((event.at - trail[1].at).total_seconds() < 2.5 for event in trail if options and event.kind == "retried")
    assert options or len(provider.keys) == 3 + (obstacle == "refusal")


@pytest.mark.parametrize("repeatable", [False, True])
def test_a_tool_that_sets_a_state_is_not_run_after_a_later_call(app, start_worker, repeatable):
    door = []

    def lock():
        door.append("locked")
        raise OSError

    def lock_with_context(ctx: ToolContext):
        lock()

    app.tool(effect="idempotent", name="lock", attempts=1, repeatable=repeatable)(
        lock_with_context if repeatable else lock
    )
    app.tool(effect="idempotent", name="unlock", repeatable=True)(lambda: door.append("open"))
    assert app.execute(chat(("lock", {})), **WHO).outcomes[0].status == "unknown"
    app.execute(chat(("unlock", {})), turn=2, **WHO)
    start_worker(app)
    time.sleep(2)
    assert door == ["locked", "open"]


def test_a_reconciler_is_asked_before_each_retry_and_a_pause_stops_only_the_retry(app, start_worker, provider):
    asked = []
    app.tool(effect="idempotent")(provider.refund).reconcile(lambda password: asked.append(len(provider.keys)))
    [reference] = app.execute(REFUND, **WHO).references
    app.pause("refund")
    provider.trouble = None
    start_worker(app)
    wait_until(lambda: len(asked) > 1)
    assert not provider.paid
    app.resume("refund")
    wait_until(lambda: app.outcome(reference).status == "succeeded")
    assert kinds(app, reference)[-3:] == ["reconciler_asked", "retried", "succeeded"]


def test_only_the_workers_of_its_queue_retry_a_call(app, make_app, start_worker, provider):
    app.tool(effect="idempotent", queue="payments")(provider.refund)
    (special := make_app()).tool(effect="idempotent", queue="payments")(provider.refund)
    app.execute(REFUND, **WHO)
    provider.trouble = None
    start_worker(app)
    time.sleep(2)
    assert not provider.paid
    start_worker(special, "payments")
    wait_until(lambda: provider.paid)


def test_a_retry_waits_for_as_long_as_the_provider_asks(app, start_worker, provider):
    app.tool(effect="idempotent")(provider.refund)
    app.execute(REFUND, **WHO)
    provider.trouble = Retry(after=60)
    start_worker(app)
    wait_until(lambda: len(provider.keys) == 4)
    time.sleep(2)
    assert len(provider.keys) == 4


@pytest.mark.parametrize("effect", ["read", "transactional", "idempotent", "external"])
def test_retry_for_outlasts_an_outage(app, effect):
    @app.tool(effect=effect, retry_for="30s")
    def act(ctx: ToolContext):
        if ctx.attempt < 6:
            raise Retry

    [outcome] = app.execute(chat(("act", {})), **WHO).outcomes
    assert (outcome.status, outcome.attempts) == ("succeeded", 6)


@pytest.mark.parametrize(("error", "at_least"), [(Retry, 1), (Retry(after=0), 1), (Retry(after=5), 0), (OSError, 0)])
def test_retry_for_has_an_end_and_is_only_for_retry(app, error, at_least):
    @app.tool(effect="read", retry_for=1, attempts=1)
    def act():
        raise error

    [outcome] = app.execute(chat(("act", {})), timeout=20, **WHO).outcomes
    assert outcome.status == "failed"
    assert (outcome.finished_at - outcome.started_at).total_seconds() >= at_least
    assert 1 < outcome.attempts < 60 if at_least else outcome.attempts == 1


def test_the_last_attempts_pause_is_obeyed_too(app, start_worker):
    attempts = []

    @app.tool(effect="idempotent", attempts=2)
    def refund(ctx: ToolContext, password: str):
        attempts.append(ctx.attempt)
        raise OSError if ctx.attempt == 1 else Retry(after=60)

    app.execute(REFUND, **WHO)
    start_worker(app)
    time.sleep(2)
    assert attempts == [1, 2]


def test_a_retry_keeps_its_serial_value_although_its_call_is_resolved(app, start_worker):
    prices, inside, gate = [], threading.Event(), threading.Event()

    @app.tool(effect="idempotent", repeatable=True, serialize_by=("principal",), attempts=1)
    def set_price(ctx: ToolContext, price: int):
        if ctx.attempt == 2:
            inside.set()
            gate.wait(30)
        prices.append(price)
        if (price, ctx.attempt) == (10, 1):
            raise OSError

    [reference] = app.execute(chat(("set_price", {"price": 10})), **WHO).references
    start_worker(app)
    assert inside.wait(10)
    app.resolve(reference, status="succeeded", **OPS)
    later = app.submit(chat(("set_price", {"price": 20})), turn=2, **WHO).wait(1)
    gate.set()
    assert later.wait(10).settled and prices == [10, 10, 20]


def test_a_hook_that_hangs_in_retries_is_stuck_once(app, start_worker, provider):
    gate, asked = threading.Event(), []
    tool = app.tool(effect="idempotent", attempts=1, timeout=0.1)(provider.refund)
    tool.authorize(lambda password: asked.append(1) or len(asked) == 1 or gate.wait(30))
    app.execute(REFUND, **WHO)
    start_worker(app)
    wait_until(lambda: len(asked) == 2)
    time.sleep(2)
    assert len(asked) == 2
    provider.trouble = None
    gate.set()
    wait_until(lambda: provider.paid)
