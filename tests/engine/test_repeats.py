"""Each row of the table on repeats, in process and through a worker, judged by a door and what was said about it."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import count

import pytest

from executor import Client, ToolError, Unknown
from tests.support.proposals import chat

PERSON = {"actor": "finance", "reason": "not ours to pay"}
ALWAYS_RUN = [{"repeatable": True}, {"effect": "read"}]
_ids = count()


class Agent:
    """A scripted model, the tools that it calls, and what happened at their far side."""

    def __init__(self, app, start):
        self.app, self.done, self.raises, self._start = app, [], [], start
        self.declare("lock", "unlock", "tell")
        self.declare("look", effect="read")

    def declare(self, *names, effect="external", **options):
        for name in names:
            self.app.tool(effect=effect, name=name, **options)(self._tool(name))

    def _tool(self, name):
        def tool(what: str = "door", times: int = 1):
            if self.raises:
                raise self.raises.pop(0)
            self.done.append(name)
            return {"now": name}

        return tool

    def says(self, *calls, **options):
        calls = [(call, {}) if isinstance(call, str) else call for call in calls]
        response = chat(*((name, arguments, f"call_{next(_ids)}") for name, arguments in calls))
        return self._start(response, **{"request_id": "req", "principal": "bot"} | options)

    def needs_approval(self, **options):
        self.declare("pay", **options)
        return self.app.policy.add(principal="*", tool="pay", decision="approve")

    @property
    def cards(self):
        return [outcome.reference for outcome in self.app.outcomes(status="awaiting_approval")]


@pytest.fixture(params=["execute", "queue"])
def agent(request, app, make_app, start_worker):
    if request.param == "execute":
        return Agent(app, app.execute)
    client, workers = make_app(Client), []

    def submit(response, **options):
        workers[:] = workers or [start_worker(app)]
        return client.submit(response, **options).wait(20)

    return Agent(app, submit)


def endings(turn):
    return [outcome.error.code if outcome.error else outcome.status for outcome in turn.outcomes]


def test_a_repeat_with_no_effect_since_says_when_it_was_done_and_lets_the_turn_go_on(agent):
    [first] = agent.says("lock").outcomes
    agent.raises.append(ToolError("jammed"))
    agent.says("unlock"), agent.says("look"), agent.says("unlock", request_id="another")
    turn = agent.says("lock", "tell")
    told = json.loads(turn.contents[0])
    assert (endings(turn), told["status"], told["result"]) == (["duplicate", "succeeded"], "duplicate", {"now": "lock"})
    assert datetime.fromisoformat(told["duplicate_of"]["finished_at"]) == first.finished_at.replace(microsecond=0)
    assert agent.done == ["lock", "look", "unlock", "tell"]


@pytest.mark.parametrize("together", [False, True])
def test_lock_unlock_lock_does_not_say_that_it_is_locked(agent, together):
    if together:
        turn = agent.says("lock", "unlock", "lock", "tell", "look")
    else:
        agent.says("lock"), agent.says("unlock")
        turn = agent.says("lock", "tell", "look")
    assert endings(turn)[-3:] == ["overtaken", "earlier_call_failed", "succeeded"]
    assert agent.done == ["lock", "unlock", "look"]
    assert (turn.outcomes[-3].status, turn.outcomes[-3].result) == ("duplicate", None)
    assert "undone" in turn.contents[-3] and '"now"' not in turn.contents[-3]


def test_an_unknown_effect_may_have_undone_it_too(agent):
    agent.says("lock")
    agent.raises.append(Unknown())
    agent.says("unlock")
    assert endings(agent.says("lock")) == ["overtaken"]


@pytest.mark.parametrize("again", [{}, {"times": 1, "what": "door"}])
@pytest.mark.parametrize("ordered", [True, False])
def test_a_retry_of_the_plan_goes_on_to_what_is_left(agent, again, ordered):
    agent.says("lock", "unlock", ordered=ordered)
    turn = agent.says("lock", "look", ("unlock", again), "tell")
    assert endings(turn) == ["duplicate", "succeeded", "duplicate", "succeeded"]
    assert sorted(agent.done) == ["lock", "look", "tell", "unlock"]


@pytest.mark.parametrize(
    ("plan", "ends"),
    [
        (["unlock", "lock"], ["duplicate", "overtaken"]),
        (["lock", ("unlock", {"what": "window"})], ["overtaken", "earlier_call_failed"]),
        (["lock", "tell", "unlock"], ["overtaken", "earlier_call_failed", "earlier_call_failed"]),
    ],
)
def test_another_plan_is_no_retry(agent, plan, ends):
    agent.says("lock", "unlock")
    assert (endings(agent.says(*plan)), agent.done) == (ends, ["lock", "unlock"])


def test_a_retry_does_not_run_a_repeatable_effect_outside_its_lock(agent):
    agent.declare("write", repeatable=True)
    agent.says("lock", "write", "unlock")
    assert endings(agent.says("lock", "write", "unlock"))[0] == "overtaken"
    assert agent.done == ["lock", "write", "unlock"]


def test_a_call_that_was_resolved_late_keeps_its_place(agent):
    agent.raises.append(Unknown())
    [lock] = agent.says("lock").references
    agent.says("unlock")
    agent.app.resolve(lock, status="succeeded", **PERSON)
    assert endings(agent.says("unlock", "lock", "tell"))[1:] != ["duplicate", "succeeded"]
    assert agent.done == ["unlock"]


def test_an_effect_that_is_about_to_run_overtakes(app):
    agent = Agent(app, app.execute)
    agent.needs_approval()
    agent.says("lock")
    app.approve(agent.says("pay").references[0], **PERSON)
    assert (endings(agent.says("lock", "tell")), agent.done) == (["overtaken", "earlier_call_failed"], ["lock"])


def test_a_repeat_that_waited_is_overtaken_by_the_rest_of_the_first_plan(agent):
    agent.needs_approval()
    first, second = agent.says("pay", "unlock"), agent.says("pay", "tell")
    agent.app.approve(first.references[0], **PERSON)
    assert endings(second.wait(20)) == ["overtaken", "earlier_call_failed"]
    assert (endings(first.wait(20)), agent.done) == (["succeeded"] * 2, ["pay", "unlock"])


def test_a_once_per_duplicate_is_never_overtaken(agent):
    agent.declare("pay", once_per=("what",))
    agent.says("pay", "lock")
    assert (endings(agent.says("pay", "tell")), agent.done) == (["duplicate", "succeeded"], ["pay", "lock", "tell"])


def test_a_tool_that_sets_a_state_runs_each_time(agent):
    agent.declare("open", "close", effect="idempotent", repeatable=True)
    for name in ("open", "close", "open"):
        agent.says(name)
    assert agent.done == ["open", "close", "open"]


@pytest.mark.parametrize("options", [{}, *ALWAYS_RUN])
@pytest.mark.parametrize("decision", ["approve", "deny", "cancel"])
def test_a_repeat_waits_with_the_first_and_shares_its_decision(agent, options, decision):
    agent.needs_approval(**options)
    first, second = agent.says("pay"), agent.says(("pay", {"what": "door"}), "tell")
    assert (agent.cards, endings(second)) == (first.references, ["pending", "pending"])
    assert "person" in second.contents[0] and second.outcomes[0].related == first.references[0]

    getattr(agent.app, decision)(first.references[0], **PERSON)
    ending = {"approve": "duplicate", "deny": "denied_by_person", "cancel": "cancelled"}[decision]
    goes_on = decision == "approve" or options.get("effect") == "read"
    assert endings(second.wait(20)) == [ending, "succeeded" if goes_on else "earlier_call_failed"]
    assert (agent.done, agent.cards) == (["pay"] * (decision == "approve") + ["tell"] * goes_on, [])


def test_a_repeat_that_waited_is_told_that_the_first_failed(agent):
    agent.needs_approval()
    first, second = agent.says("pay"), agent.says("pay", "tell")
    agent.raises.append(ToolError("The card is closed."))
    agent.app.approve(first.references[0], **PERSON)
    assert (endings(second.wait(20)), agent.cards, agent.done) == (["duplicate", "earlier_call_failed"], [], [])
    assert "The card is closed." in second.contents[0] and "make it again" in second.contents[0]


def test_racing_equal_calls_ask_one_person(agent):
    agent.needs_approval()
    agent.says("look")
    for what in "abcd":
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda call: agent.says(call, call, ordered=False), [("pay", {"what": what})] * 6))
    assert len(agent.cards) == 4


def test_a_budgets_question_is_asked_once_too(agent):
    agent.declare("pay")
    agent.app.policy.add(principal="*", tool="pay", decision="allow", limit=1, per="1h", over="approve")
    agent.says(("pay", {"what": "other"})), agent.says("pay"), agent.says("pay")
    assert (len(agent.cards), agent.done) == (1, ["pay"])


def test_a_once_per_call_is_one_question_across_requests(agent):
    agent.needs_approval(once_per=("what",))
    first, second = agent.says("pay"), agent.says("pay", request_id="another", principal="other")
    assert agent.cards == first.references
    agent.app.deny(first.references[0], **PERSON)
    assert (endings(second.wait(20)), agent.cards, agent.done) == (["denied_by_person"], [], [])
    assert PERSON["reason"] not in second.contents[0]


@pytest.mark.parametrize("options", [{}, *ALWAYS_RUN])
@pytest.mark.parametrize("rule_removed", [False, True])
def test_a_persons_denial_holds_for_its_request(agent, options, rule_removed):
    rule = agent.needs_approval(**options)
    agent.app.deny(agent.says("pay").references[0], **PERSON)
    if rule_removed:
        agent.app.policy.remove(rule.id)
    again = agent.says("pay")
    assert (endings(again), agent.cards, agent.done) == (["denied_by_person"], [], [])
    assert PERSON["reason"] in again.contents[0]
    for other in ({"request_id": "another"}, {"principal": "other"}, {"tenant": "other"}):
        assert endings(agent.says("pay", **other)) == ["succeeded" if rule_removed else "awaiting_approval"]


def test_erasing_a_denied_call_erases_the_copy_of_its_reason(agent):
    agent.needs_approval()
    agent.app.deny(first := agent.says("pay").references[0], **PERSON)
    [again] = agent.says("pay").references
    agent.app.prune(reference=first, actor="ops")
    assert PERSON["reason"] not in agent.app.outcome(again).error.message


def test_a_cancelled_call_may_be_asked_for_afresh(agent):
    agent.needs_approval()
    agent.app.cancel(agent.says("pay").references[0], **PERSON)
    assert endings(agent.says("pay")) == ["awaiting_approval"]


@pytest.mark.parametrize("options", [{}, {"max_concurrency": 2}])
def test_a_repeatable_tool_does_not_run_while_an_equal_call_is_unknown(agent, options):
    agent.declare("pay", repeatable=True, **options)
    agent.raises.append(Unknown())
    [first] = agent.says("pay").references
    again = agent.says("pay", "tell")
    assert (endings(again), again.outcomes[0].related_status) == (["duplicate", "earlier_call_failed"], "unknown")
    assert agent.done == []
    assert endings(agent.says(("pay", {"times": 2}))) == endings(agent.says("pay", request_id="b")) == ["succeeded"]
    agent.app.resolve(first, status="succeeded", **PERSON)
    assert (endings(agent.says("pay")), agent.done) == (["succeeded"], ["pay"] * 3)


@pytest.mark.parametrize("worker", [False, True])
def test_an_approval_outlasts_the_time_to_start(make_app, start_worker, worker):
    app = make_app(start_within_seconds=0.3)
    app.policy.add(principal="*", tool="*", decision="allow")
    agent = Agent(app, app.execute)
    agent.needs_approval()
    first, second = agent.says("pay", "tell"), agent.says("pay", "tell")
    app.approve(first.references[0], **PERSON)
    time.sleep(0.6)
    if worker:
        start_worker(app)
        first = make_app(Client).turn(request_id="req", principal="bot")
    first.wait(20), second.wait(20)
    assert agent.done == ["pay", "tell"]
    assert {outcome.status for outcome in app.outcomes()} <= {"succeeded", "duplicate"}


def test_an_approval_does_not_outlast_its_own_limit(make_app):
    app = make_app(start_within_seconds=0.1, approve_within_seconds=1)
    app.policy.add(principal="*", tool="*", decision="allow")
    agent = Agent(app, app.execute)
    agent.needs_approval()
    turn = agent.says("pay")
    app.approve(turn.references[0], **PERSON)
    time.sleep(1.1)
    assert (endings(turn.wait(20)), agent.done) == (["start_expired"], [])
