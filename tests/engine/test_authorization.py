"""The policy, approvals and budgets as the engine applies them."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from executor import Client, ExecutorError, Retry, ToolContext, ToolError
from tests.support.proposals import chat
from tests.support.servers import wait_until

_ids = count()


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(make_app, paid):
    def make(**settings):
        app = make_app(**settings)

        @app.tool(effect="external")
        def refund(cents: int, ending: str = "paid"):
            if ending != "paid":
                raise ToolError("no") if ending == "refused" else OSError()
            paid.append(cents)

        return app

    return make


def ask(app, cents=1, request_id=None, principal="bot", ending="paid", **options):
    response = chat(("refund", {"cents": cents, "ending": ending}))
    return app.execute(response, request_id=request_id or str(next(_ids)), principal=principal, **options).outcomes[0]


def allow(app, **fields):
    return app.policy.add(**{"principal": "*", "tool": "refund", "decision": "allow"} | fields)


def test_a_change_holds_from_its_commit_whatever_is_cached(shop, make_app, paid):
    app, admin = shop(), make_app(Client)
    for _ in range(2):
        assert ask(app).status == "denied"
        rule = allow(admin)
        outcome = ask(app)
        assert (outcome.status, outcome.rule_id) == ("succeeded", rule.id)
        admin.policy.remove(rule.id)
    assert (ask(app).status, len(paid)) == ("denied", 2)
    assert app.audit(outcome.reference)[1].rule == "allow * to call refund"


def test_a_revocation_stops_queued_and_approved_calls(shop, paid, start_worker):
    app = shop()
    allow(app, decision="approve")
    approved = ask(app)
    app.approve(approved.reference, actor="ops", reason="fine")
    queued = app.submit(chat(("refund", {"cents": 2})), request_id="q", principal="bot")
    allow(app, decision="deny")
    start_worker(app)
    assert queued.wait(10).outcomes[0].status == "denied"
    wait_until(lambda: app.outcome(approved.reference).status == "denied", 10)
    assert paid == []


def test_an_approved_call_runs_once(shop, paid):
    app = shop()
    allow(app, decision="approve")
    waiting = ask(app, request_id="r")
    assert (waiting.status, ask(app, request_id="r").status, paid) == ("awaiting_approval", "awaiting_approval", [])
    with pytest.raises(ExecutorError, match="its own call"):
        app.approve(waiting.reference, actor="bot", reason="mine")
    app.approve(waiting.reference, actor="ops", reason="called them; password=planted")
    with pytest.raises(ExecutorError, match="is pending now"):
        app.deny(waiting.reference, actor="ops", reason="no")
    assert [ask(app, request_id="r").status for _ in "12"] == ["succeeded"] * 2
    assert paid == [1]
    [approval] = [event for event in app.audit(waiting.reference) if event.kind == "approved"]
    assert (approval.actor, approval.reason) == ("ops", "called them; password=[REDACTED]")


@pytest.mark.parametrize(("decision", "status"), [("deny", "denied"), ("cancel", "skipped")])
def test_a_person_can_stop_a_waiting_call(shop, paid, decision, status):
    app = shop()
    allow(app, decision="approve")
    getattr(app, decision)(ask(app, request_id="r").reference, actor="ops", reason="fraud")
    outcome = ask(app, request_id="r")
    assert (outcome.status, paid) == (status, [])
    assert "fraud" in outcome.error.message


@pytest.mark.parametrize("found_by", ["person", "repeat", "worker"])
def test_an_approval_expires(shop, start_worker, found_by):
    app = shop(approve_within_seconds=0.2)
    allow(app, decision="approve")
    reference = ask(app, request_id="r").reference
    time.sleep(0.25)
    if found_by == "person":
        with pytest.raises(ExecutorError, match="is skipped now"):
            app.approve(reference, actor="ops", reason="late")
    elif found_by == "repeat":
        ask(app, request_id="r")
    else:
        start_worker(app)
    assert wait_until(lambda: app.outcome(reference).error, 10).code == "approval_expired"


def test_a_call_that_did_not_start_in_time_is_skipped(shop, start_worker, paid):
    app = shop(start_within_seconds=0.2)
    allow(app)
    turn = app.submit(chat(("refund", {"cents": 1})), request_id="r", principal="bot")
    time.sleep(0.3)
    start_worker(app)
    assert (turn.wait(10).outcomes[0].error.code, paid) == ("start_expired", [])


def test_time_spent_waiting_for_a_person_does_not_count_against_the_start(shop, paid):
    app = shop(start_within_seconds=1)
    allow(app)
    allow(app, decision="approve", when="args.cents > 5")
    response = chat(("refund", {"cents": 9}), ("refund", {"cents": 1}))
    turn = app.execute(response, request_id="r", principal="bot")
    time.sleep(1.1)
    app.approve(turn.references[0], actor="ops", reason="fine")
    app.execute(response, request_id="r", principal="bot")
    assert paid == [9, 1]


@pytest.mark.parametrize("answer", [True, False, None, 1, "yes", OSError(), "hangs"])
def test_the_tools_own_check_must_say_true(app, answer):
    ran = []

    @app.tool(effect="external", timeout=0.5)
    def send(to: list[str]):
        ran.append(to)

    @send.authorize
    async def check(ctx: ToolContext, to: list[str]):
        to.append("someone else")
        if isinstance(answer, Exception):
            raise answer
        return time.sleep(0.7) or True if answer == "hangs" else answer

    [outcome] = app.execute(chat(("send", {"to": ["a"]})), request_id="r", principal="bot").outcomes
    assert (outcome.status, ran) == (("succeeded", [["a"]]) if answer is True else ("denied", []))


def test_racing_callers_never_overspend(shop, paid):
    apps = [shop(), shop(), shop()]
    allow(apps[0], limit=100, per="1h", sum="cents")
    with ThreadPoolExecutor(12) as pool:
        outcomes = list(pool.map(lambda n: ask(apps[n % 3], 7), range(40)))
    assert sum(paid) == 98
    assert {outcome.error.code for outcome in outcomes if outcome.error} == {"over_budget"}
    assert [ask(apps[0], 2).status, ask(apps[0], 7, principal="other").status] == ["succeeded"] * 2


def test_racing_workers_spend_exactly_the_budget(shop, paid, start_worker):
    app = shop()
    allow(app, limit=25, per="1h")
    requests = [{"response": chat(("refund", {"cents": 1})), "request_id": str(n), "principal": "b"} for n in range(80)]
    start_worker(shop(concurrency=7))
    start_worker(shop(concurrency=5))
    assert all(turn.wait(30).settled for turn in app.submit_many(requests))
    assert len(paid) == 25


def test_only_what_may_have_happened_counts(shop):
    app = shop()
    allow(app, limit=10, per="1h", sum="cents")
    assert ask(app, 10, ending="refused").status == "failed"
    lost = ask(app, 10, ending="lost")
    assert (ask(app, 1).error.code, ask(app, -1).error.code) == ("over_budget", "bad_amount")
    app.resolve(lost.reference, status="failed", actor="ops", reason="not there")
    assert ask(app, 10).status == "succeeded"


def test_the_window_rolls(shop):
    app = shop()
    allow(app, limit=1, per="1s")
    assert [ask(app).status for _ in "12"] == ["succeeded", "denied"]
    time.sleep(1)
    assert ask(app).status == "succeeded"


def test_a_budget_for_each_customer_survives_an_edit_and_a_prune(shop):
    app = shop()
    fields = {"per": "1h", "sum": "cents", "by": "context.customer", "when": "context.customer > 0"}
    rule = allow(app, limit=10, **fields)
    assert [ask(app, 8, context={"customer": n}).status for n in (1, 1, 2)] == ["succeeded", "denied", "succeeded"]
    app.prune(principal="bot", actor="ops")
    app.policy.remove(rule.id)
    allow(app, limit=12, **fields)
    assert [ask(app, cents, context={"customer": 1}).status for cents in (5, 4)] == ["denied", "succeeded"]


def test_a_new_budget_counts_the_calls_before_it(shop):
    app = shop()
    allow(app)
    ask(app, 8)
    allow(app, limit=10, per="1h", sum="cents")
    assert [ask(app, cents).status for cents in (3, 2)] == ["denied", "succeeded"]


def test_over_the_budget_a_person_decides(shop, paid):
    app = shop()
    allow(app, limit=10, per="1h", sum="cents", over="approve")
    ask(app, 8)
    waiting = ask(app, 8, request_id="r")
    assert (waiting.status, paid) == ("awaiting_approval", [8])
    app.approve(waiting.reference, actor="ops", reason="fine")
    assert (ask(app, 8, request_id="r").status, ask(app, 1).status) == ("succeeded", "awaiting_approval")


def test_nobody_is_asked_to_approve_a_duplicate(shop):
    app = shop()
    allow(app, decision="approve")
    app.approve(ask(app, request_id="r").reference, actor="ops", reason="fine")
    assert (ask(app, request_id="r").status, ask(app, request_id="r", turn=2).status) == ("succeeded", "duplicate")


def test_a_retry_after_its_window_is_charged_again(make_app):
    app = make_app()
    allow(app, limit=1, per="1s")

    @app.tool(effect="external")
    def refund(ctx: ToolContext, cents: int, ending: str):
        if ending == "later" and ctx.attempt == 1:
            raise Retry(after=1.1)

    assert [ask(app, ending=ending).status for ending in ("later", "paid")] == ["succeeded", "denied"]


def test_an_edit_counts_calls_whose_condition_or_amount_is_no_longer_stored(make_app):
    app = make_app()

    @app.tool(effect="external", redact=("ending",))
    def refund(ending: str, cents: int, fee: int = 8): ...

    rule = allow(app, when="args.ending == 'paid'")
    ask(app)
    app.policy.remove(rule.id)
    allow(app, when="args.ending in ['paid', 'other']", limit=10, per="1h", sum="fee")
    assert ask(app).error.code == "over_budget"
