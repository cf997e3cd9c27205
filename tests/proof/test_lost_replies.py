"""A commit reaches the disk, and its reply never comes back."""

import threading

import pytest

from executor import Status
from executor.engine.worker import rescuer
from executor.errors import DatabaseUnavailable
from executor.ledger.connection import database
from tests.proof.expected import UNHARMED
from tests.proof.stage import TOOLS, request

# Bytes that only one statement carries. A transactional tool's result is committed with its writes.
ADMISSION, CLAIM, RESULT = b'"fingerprint":', b'"kind":"started"', b'"kind":"succeeded"'


@pytest.fixture
def app(proxy, stage):
    return stage.app(database_url=proxy.url)


@pytest.mark.parametrize("effect", TOOLS)
@pytest.mark.parametrize("marker", [ADMISSION, RESULT], ids=["admission", "result"])
def test_execute_finds_its_own_commit(stage, proxy, app, marker, effect):
    proxy.lose_reply(marker)

    [outcome] = app.execute(**request(effect), timeout=30).outcomes

    assert proxy.lost.is_set()
    assert stage.story(outcome) == UNHARMED[effect]
    assert not outcome.replayed
    assert outcome.result == stage.client.outcome(outcome.reference).result
    assert kinds(stage, outcome) == ["accepted", "started", "succeeded"]


@pytest.mark.parametrize("effect", TOOLS)
@pytest.mark.parametrize("marker", [ADMISSION, CLAIM, RESULT], ids=["admission", "claim", "result"])
def test_submit_and_a_worker_find_their_own_commits(stage, proxy, app, start_worker, marker, effect):
    proxy.lose_reply(marker)
    start_worker(app)

    [outcome] = app.submit(**request(effect)).wait(20).outcomes

    assert proxy.lost.is_set()
    assert stage.story(outcome) == UNHARMED[effect]
    assert kinds(stage, outcome) == ["accepted", "started", "succeeded"]


def test_a_claim_under_a_budget_is_charged_once(stage, proxy, app):
    stage.client.policy.add(principal="*", tool="*", decision="allow", limit=2, per="1h")
    proxy.lose_reply(CLAIM)

    outcomes = [app.execute(**request("external", job), timeout=20).outcomes[0] for job in (1, 2, 3)]

    assert proxy.lost.is_set()
    assert list(map(stage.story, outcomes)) == [("succeeded", 1, 1), ("succeeded", 1, 1), ("denied", 0, 0)]


def test_a_duplicate_whose_reply_was_lost_still_has_its_answer(stage, proxy, app):
    [first] = app.execute(**request("external")).outcomes
    proxy.lose_reply(b'"kind":"duplicate"')

    [again] = app.execute(**request("external", call_id="call_1"), timeout=20).outcomes

    assert proxy.lost.is_set()
    assert (again.status, again.result, again.arguments) == ("duplicate", first.result, first.arguments)


@pytest.mark.parametrize("effect", TOOLS)
@pytest.mark.parametrize("marker", [CLAIM, RESULT], ids=["claim", "result"])
def test_a_worker_that_cannot_ask_again_for_a_while(stage, proxy, app, start_worker, monkeypatch, marker, effect):
    monkeypatch.setattr(database, "_RETRY_SECONDS", 0.05)
    start_worker(app)
    proxy.lose_reply(marker, then_away=True)
    turn = stage.client.submit(**request(effect))
    assert proxy.lost.wait(20)
    back = threading.Timer(0.5, setattr, [proxy, "away", False])
    back.start()

    [outcome] = turn.wait(20).outcomes
    back.join()

    assert stage.story(outcome) == UNHARMED[effect]
    assert outcome.attempts == 1
    assert ("released" in kinds(stage, outcome)) == (marker == CLAIM)


@pytest.mark.parametrize("effect", TOOLS)
def test_execute_that_cannot_learn_of_its_admission_is_safe_to_repeat(stage, proxy, app, monkeypatch, effect):
    monkeypatch.setattr(database, "_RETRY_SECONDS", 0.05)
    proxy.lose_reply(ADMISSION, then_away=True)
    with pytest.raises(DatabaseUnavailable):
        app.execute(**request(effect))
    proxy.away = False

    [outcome] = app.execute(**request(effect), timeout=20).outcomes

    assert stage.story(outcome) == UNHARMED[effect]


@pytest.mark.parametrize("budget", [False, True], ids=["plain", "under a budget"])
def test_a_claim_that_was_taken_back_meanwhile_is_known_not_to_have_started(
    stage, proxy, app, start_worker, monkeypatch, budget
):
    if budget:
        stage.client.policy.add(principal="*", tool="*", decision="allow", limit=2, per="1h")
    monkeypatch.setattr(database, "_RETRY_SECONDS", 30)
    start_worker(app)
    proxy.lose_reply(CLAIM, then_away=True)
    [reference] = stage.client.submit(**request("external")).references
    assert proxy.lost.wait(20)
    stage.pass_a_lease()
    rescuer.sweep(stage.client.engine, Status.RUNNING)
    assert stage.client.outcome(reference).status == "unknown"

    proxy.away = False

    assert stage.story(stage.await_status(reference, "failed", seconds=10)) == ("failed", 0, 0)


def kinds(stage, outcome):
    return [event.kind for event in stage.client.audit(outcome.reference)]
