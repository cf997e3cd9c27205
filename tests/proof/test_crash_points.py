"""A real process is killed at each named point, for each effect class, in process and through a worker."""

import signal

import pytest

from executor.engine.runtime.faults import POINTS
from tests.proof.expected import AFTER_A_KILL, KILLS, UNHARMED
from tests.proof.stage import INSIDE, TOOLS, execute, request, submit, work


def test_every_point_is_tried():
    assert [point for point in AFTER_A_KILL if point != INSIDE] == list(POINTS)


@pytest.mark.parametrize(("point", "effect"), KILLS)
def test_a_kill_in_process(stage, point, effect):
    if point in ("accepted", "authorized"):
        # With a budget, a call is stored first and claimed in a step of its own.
        stage.client.policy.add(principal="*", tool="*", decision="allow", limit=100, per="1h")
    assert stage.spawn(execute, request(effect), at=point).wait() == -signal.SIGKILL
    stage.pass_a_lease()

    app = stage.app()
    turn = app.execute(**request(effect), timeout=30)

    assert stage.story(turn.outcomes[0]) == AFTER_A_KILL[point][effect]
    assert turn.outcomes[0].replayed == (point != "received")
    assert_repeats_change_nothing(stage, effect, turn, lambda keywords: app.execute(**keywords, timeout=30))


@pytest.mark.parametrize("effect", TOOLS)
def test_a_call_that_was_claimed_as_it_was_stored_counts_as_claimed(stage, effect):
    assert stage.spawn(execute, request(effect), at="accepted").wait() == -signal.SIGKILL
    stage.pass_a_lease()
    stage.spawn(work)  # the caller never comes back

    turn = stage.client.turn(request_id="request-1", principal="bot").wait(30)

    assert stage.story(turn.outcomes[0]) == AFTER_A_KILL["claimed"][effect]


@pytest.mark.parametrize(("point", "effect"), KILLS)
def test_a_kill_through_a_worker(stage, point, effect):
    if point in ("received", "accepted"):
        doomed = stage.spawn(submit, request(effect), at=point)
    else:
        stage.client.submit(**request(effect))
        doomed = stage.spawn(work, at=point)
    assert doomed.wait() == -signal.SIGKILL
    if point == "received":
        assert not list(stage.client.outcomes())
        stage.client.submit(**request(effect))
    stage.pass_a_lease()
    stage.spawn(work)

    turn = stage.client.turn(request_id="request-1", principal="bot").wait(30)

    assert stage.story(turn.outcomes[0]) == AFTER_A_KILL[point][effect]
    assert_repeats_change_nothing(stage, effect, turn, lambda keywords: stage.client.submit(**keywords).wait(30))


def test_a_reconciler_settles_a_kill_after_the_effect(stage):
    [reference] = stage.client.submit(**request("refund")).references
    assert stage.spawn(work, at="returned").wait() == -signal.SIGKILL
    stage.pass_a_lease()
    stage.spawn(work)

    outcome = stage.await_status(reference, "succeeded")

    assert stage.story(outcome) == UNHARMED["external"]
    assert outcome.result == {"receipt": stage.far.ask("receipt", reference)}
    assert "unknown" in [event.status for event in stage.client.audit(reference)]


def assert_repeats_change_nothing(stage, effect, turn, ask):
    [outcome] = turn.outcomes
    before = stage.story(outcome)
    assert ask(request(effect)).results == turn.results
    if effect != "read":
        [again] = ask(request(effect, call_id="call_1")).outcomes
        assert (again.status, again.related, again.related_status) == ("duplicate", outcome.reference, outcome.status)
    assert stage.story(outcome) == before
