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
        evidence.act(1, ref, HOLDER)
    evidence.told(told)
    for fault in faults:
        evidence.fault(*fault)
    return {name for name, count in evidence.verdict(ledger, doubts)["violations"].items() if count}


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


@pytest.mark.parametrize(
    ("fault", "excused"),
    [
        (("kill", HOLDER, 11, 11), True),
        (("kill", OTHER, 11, 11), False),
        (("kill", HOLDER, 5, 5), False),  # before the claim
        (("freeze", HOLDER, 11, 14), False),  # a holder that wakes must settle its call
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
        (("freeze", HOLDER, 15, 18), False),  # too late to be the cause
        (("broker", None, 11, 11), False),
    ],
)
def test_a_passing_unknown_needs_a_cause_too(fault, excused):
    found = broken([PAID], effects=["a"], faults=[fault], doubts=[Doubt("a", claimed=10, declared=13)])
    assert found == (set() if excused else {"unexplained_unknowns"})
