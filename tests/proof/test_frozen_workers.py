"""A worker is frozen past its lease, another takes the call back, and the first wakes."""

import signal

import pytest

from tests.proof.expected import AFTER_A_KILL, KILLS
from tests.proof.stage import INSIDE, await_freeze, freeze, request, work, work_once

# Where waking changes what a kill would have left.
AFTER_WAKING = {
    ("claimed", "external"): ("failed", 0, 0),  # it sees that its lease has gone, and says that it never started
    (INSIDE, "external"): ("succeeded", 1, 1),
    ("returned", "external"): ("succeeded", 1, 1),
}


@pytest.mark.parametrize(
    ("point", "effect"), [kill for kill in KILLS if kill[0] in ("claimed", INSIDE, "returned", "written")]
)
def test_a_woken_worker_repeats_nothing_and_says_what_it_knows(stage, point, effect):
    stage.settings["lease_seconds"] = 1.5
    turn = stage.client.submit(**request(effect))
    sleeper = stage.spawn(work_once, at=point, then=freeze)
    await_freeze(sleeper)
    stage.spawn(work)

    [meanwhile] = turn.wait(30).outcomes
    assert stage.story(meanwhile) == AFTER_A_KILL[point][effect]
    sleeper.signal(signal.SIGCONT)
    assert sleeper.wait() == 0

    outcome = stage.client.outcome(meanwhile.reference)
    assert stage.story(outcome) == AFTER_WAKING.get((point, effect), AFTER_A_KILL[point][effect])
    assert meanwhile.status == "unknown" or outcome.result == meanwhile.result


def test_a_worker_that_wakes_before_its_claim_loses_it(stage):
    turn = stage.client.submit(**request("external"))
    sleeper = stage.spawn(work, at="authorized", then=freeze)
    await_freeze(sleeper)
    with stage.spawn(work):
        [outcome] = turn.wait(30).outcomes

    sleeper.signal(signal.SIGCONT)

    assert stage.client.submit(**request("external", job=2)).wait(30).outcomes[0].status == "succeeded"
    assert stage.story(outcome) == ("succeeded", 1, 1)
