"""A model that asks again under a new call ID."""

import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import count

import pytest

from executor import ToolError
from tests.support.proposals import chat

_ids = count()


def ask(app, arguments=None, request_id="req", principal="bot", **options):
    response = chat(("refund", arguments or {"order": "A"}, f"call_{next(_ids)}"))
    return app.execute(response, request_id=request_id, principal=principal, **options).outcomes[0]


def declare(app, paid=None, errors=(), effect="external", **options):
    paid, errors = [] if paid is None else paid, list(errors)

    @app.tool(effect=effect, **options)
    def refund(order: str, amount: Decimal = Decimal(5)):
        time.sleep(0.02)
        if errors:
            raise errors.pop(0)
        paid.append(order)
        return len(paid)

    return paid


@pytest.mark.parametrize("again", [{"order": "A"}, {"amount": "5.00", "order": "A"}, {"order": "A", "amount": None}])
def test_equal_arguments_run_once_in_a_request(app, again):
    paid = declare(app)
    first, second = ask(app), ask(app, again)
    assert (second.status, second.related, second.related_status) == ("duplicate", first.reference, "succeeded")
    assert (second.result, paid) == (1, ["A"])


@pytest.mark.parametrize(
    "other", [{"request_id": "other"}, {"principal": "other"}, {"tenant": "other"}, {"arguments": {"order": "B"}}]
)
def test_anything_else_is_another_intent(app, other):
    paid = declare(app)
    assert (ask(app).status, ask(app, **other).status, len(paid)) == ("succeeded", "succeeded", 2)


@pytest.mark.parametrize("options", [{"repeatable": True}, {"effect": "read"}])
def test_reads_and_repeatable_tools_run_again(app, options):
    paid = declare(app, **options)
    assert (ask(app).result, ask(app).result, len(paid)) == (1, 2, 2)


@pytest.mark.parametrize("ordered", [True, False])
def test_twice_in_one_response_runs_once(app, ordered):
    paid = declare(app)
    calls = [("refund", {"order": order}) for order in "AAB"]
    turn = app.execute(chat(*calls), request_id="req", principal="bot", ordered=ordered)
    assert sorted(outcome.status for outcome in turn.outcomes) == ["duplicate", "succeeded", "succeeded"]
    assert sorted(paid) == ["A", "B"]


def test_racing_contenders_wait_for_the_holder(app, make_app):
    paid, apps = [], [app, make_app()]
    for one in apps:
        declare(one, paid, once_per=("order",))
    with ThreadPoolExecutor(16) as pool:
        outcomes = list(pool.map(lambda n: ask(apps[n % 2], request_id=str(n)), range(16)))
    assert paid == ["A"]
    assert sorted(outcome.status for outcome in outcomes) == ["duplicate"] * 15 + ["succeeded"]
    assert {outcome.result for outcome in outcomes} == {1}


def test_a_failure_frees_the_intent_and_an_unknown_holds_it(app):
    paid = declare(app, errors=[ToolError("no"), OSError()], once_per=("order",), within=0.01)
    assert ask(app).status == "failed"
    unknown = ask(app)
    time.sleep(0.05)
    held = ask(app, request_id="later")
    assert (held.status, held.related, held.related_status, paid) == ("duplicate", unknown.reference, "unknown", [])
    app.resolve(unknown.reference, status="failed", actor="ops", reason="not there")
    assert (ask(app).status, paid) == ("succeeded", ["A"])


def test_once_per_spans_a_tenants_requests_and_principals(app):
    paid = declare(app, once_per=("order",))
    first = ask(app)
    stranger = ask(app, request_id="r2", principal="other")
    assert (stranger.status, stranger.result) == ("duplicate", None)
    for other in ({"arguments": {"order": "A", "amount": 6}}, {"context": {"customer": 2}}):
        conflict = ask(app, request_id="r3", **other)
        assert (conflict.status, conflict.related, conflict.result) == ("conflict", first.reference, None)
    assert (ask(app, tenant="other").status, len(paid)) == ("succeeded", 2)


def test_the_holders_result_is_not_shown_under_another_context(app):
    declare(app)
    ask(app, context={"customer": 1})
    other = ask(app, context={"customer": 2})
    assert (other.status, other.result) == ("duplicate", None)


def test_within_lets_it_run_again_later(app):
    paid = declare(app, once_per=("order", "context.customer"), within=1)
    context = {"customer": 1}
    assert [ask(app, request_id=r, context=context).status for r in "ab"] == ["succeeded", "duplicate"]
    assert ask(app, request_id="c").error.code == "missing_context"
    time.sleep(1)
    assert [ask(app, request_id=r, context=context).status for r in "de"] == ["succeeded", "duplicate"]
    assert len(paid) == 2


def test_a_denied_call_takes_no_intent(app):
    paid = declare(app, once_per=("order",))
    app.policy.add(principal="intern", tool="*", decision="deny")
    assert (ask(app, principal="intern").status, ask(app).status, paid) == ("denied", "succeeded", ["A"])


def test_a_pruned_call_still_holds_its_key_and_intent(app):
    paid = declare(app)
    response = chat(("refund", {"order": "A"}))
    app.execute(response, request_id="req", principal="bot")
    copy = ask(app)
    assert app.prune(principal="bot", actor="ops") == 2
    replay = app.execute(response, request_id="req", principal="bot")
    assert (replay.outcomes[0].status, replay.outcomes[0].pruned, replay.outcomes[0].result) == (
        "succeeded",
        True,
        None,
    )
    assert "Do not call again" in replay.contents[0]
    assert (app.outcome(copy.reference).result, ask(app).status, paid) == (None, "duplicate", ["A"])


def test_same_within_widens_the_intent_and_never_narrows_it(app):
    paid = declare(app)
    assert [ask(app, request_id=r, same_within=0.5).status for r in "ab"] == ["succeeded", "duplicate"]
    time.sleep(0.5)
    assert [ask(app, request_id="a", same_within=s).status for s in (0.5, None)] == ["duplicate"] * 2
    assert (ask(app, request_id="c", same_within=0.5).status, len(paid)) == ("succeeded", 2)
