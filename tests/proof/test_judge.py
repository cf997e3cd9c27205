"""The judge names each kind of broken promise, and only those."""

import pytest

from benchmarks.chaos.judge import Doubt, Evidence, Word

HOLDER, OTHER = 100, 200


def word(status, ref="a", tool="send", **more):
    return Word(ref, tool, 1, status, **more)


PAID = word("succeeded", result={"receipt": 1})


def broken(ledger, *, effects=(), told=(), faults=(), doubts=()):
    evidence = Evidence()
    evidence.took("a", HOLDER)
    for ref in effects:
        evidence.act(next((word.job for word in ledger if word.ref == ref), 1), ref, HOLDER)
        evidence.began(ref, HOLDER, 0)
    evidence.told(told)
    for fault in faults:
        evidence.fault(*fault)
    verdict = evidence.verdict(ledger, doubts, [[word.ref for word in ledger]])
    return {name for name, count in verdict["violations"].items() if count}


def test_a_true_story_passes():
    again = word("duplicate", "b", related_status="succeeded")
    assert not broken([PAID, again], effects=["a"], told=[word("pending"), word("unknown"), PAID])


@pytest.mark.parametrize(
    ("violation", "ledger", "facts"),
    [
        ("repeated_effects", [PAID], {"effects": ["a", "a"]}),
        ("repeated_effects", [PAID, word("succeeded", "b", result={"receipt": 2})], {"effects": ["a", "b"]}),
        ("lost_calls", [], {"told": [word("pending")]}),
        ("lost_calls", [word("skipped", code="start_expired")], {}),
        ("false_succeeded", [PAID], {}),
        ("false_succeeded", [word("succeeded", result={"receipt": 9})], {"effects": ["a"]}),
        ("false_succeeded", [word("duplicate", related_status="succeeded")], {}),
        ("false_failed", [word("failed")], {"effects": ["a"]}),
        ("false_failed", [PAID], {"effects": ["a"], "told": [word("failed")]}),
        ("changed_answers", [word("duplicate", result={"receipt": 1})], {"told": [word("duplicate")]}),
        ("stuck_calls", [word("running")], {}),
        ("stuck_calls", [word("unknown", tool="refund")], {"effects": ["a"]}),
    ],
)
def test_a_broken_promise_is_named(violation, ledger, facts):
    assert broken(ledger, **facts) == {violation}


REPEAT = word("duplicate", "b", code="duplicate", related_status="succeeded")
OVERTAKEN = REPEAT._replace(code="overtaken")
BETWEEN = Word("c", "send", 2, "succeeded", result={"receipt": 2})


@pytest.mark.parametrize(
    ("others", "excused"),
    [
        ([], False),
        ([Word("b", "send", 2, "failed")], True),
        ([REPEAT, BETWEEN], False),
        ([OVERTAKEN, BETWEEN], True),
        ([OVERTAKEN], False),  # by nothing
        ([REPEAT._replace(related_status="unknown")], True),
    ],
)
def test_a_skipped_call_is_lost_unless_another_stopped_its_turn(others, excused):
    skipped = Word("z", "send", 3, "skipped", "earlier_call_failed")
    ledger = [PAID, *others, skipped]
    found = broken(ledger, effects=[word.ref for word in ledger if word.status == "succeeded"])
    assert found == (set() if excused else {"lost_calls"})


@pytest.mark.parametrize(
    ("fault", "excused"),
    [
        (("kill", HOLDER, 11, 11), True),
        (("kill", OTHER, 11, 11), False),
        (("kill", HOLDER, 5, 5), False),  # before the claim
        (("freeze", HOLDER, 11, 14), False),  # a holder that wakes must settle its call
        (("failover", None, 11, 13), False),  # and so must one that finds a new primary
        (("broker", None, 11, 11), False),
    ],
)
def test_only_its_holders_death_excuses_a_lasting_unknown(fault, excused):
    found = broken([word("unknown")], faults=[fault], doubts=[Doubt("a", claimed=10, declared=13)])
    assert found == (set() if excused else {"unexplained_unknowns"})


@pytest.mark.parametrize(
    ("fault", "excused"),
    [
        (("freeze", HOLDER, 11, 14), True),
        (("database", None, 11, 12), True),
        (("failover", None, 11, 13), True),
        (("freeze", HOLDER, 15, 18), False),  # too late to be the cause
        (("broker", None, 11, 11), False),
    ],
)
def test_a_passing_unknown_needs_a_cause_too(fault, excused):
    found = broken([PAID], effects=["a"], faults=[fault], doubts=[Doubt("a", claimed=10, declared=13)])
    assert found == (set() if excused else {"unexplained_unknowns"})
