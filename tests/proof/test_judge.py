"""The judge names each kind of broken promise, and only those."""

import pytest

from benchmarks.chaos.bystanders import Life
from benchmarks.chaos.judge import Doubt, Evidence, Word

HOLDER, OTHER = 100, 200
LEASE = 2


def word(status, ref="a", tool="send", **more):
    return Word(ref, tool, 1, status, **more)


PAID = word("succeeded", result={"receipt": 1})


def broken(ledger, *, effects=(), told=(), faults=(), doubts=(), turned_away=(), locks=()):
    evidence = Evidence()
    evidence.took("a", HOLDER, 10)
    evidence.turned_away = dict(turned_away)
    for lock in locks:
        evidence.lock(*lock)
    for ref in effects:
        evidence.act(next((word.job for word in ledger if word.ref == ref), 1), ref, HOLDER)
        evidence.began(ref, HOLDER, 0)
    evidence.told(told)
    for fault in faults:
        evidence.fault(*fault)
    verdict = evidence.verdict(ledger, doubts, [[word.ref for word in ledger]], [], LEASE)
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
        ("stuck_calls", [word("unknown", tool="charge")], {"turned_away": {"a": 11}}),
        ("lost_calls", [word("failed", tool="ship", code="tool_busy")], {"turned_away": {"a": 11}}),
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
        (("read_only", None, 11, 13), True),
        (("silence", HOLDER, 11, 11), True),
        (("silence", OTHER, 11, 11), False),
        (("full", HOLDER, 11, 16), False),  # unless it was refused a connection
        (("lock", None, 11, 17), False),  # on another call
        (("provider", None, 11, 16), False),  # which it did not meet
        (("freeze", HOLDER, 15, 18), False),  # too late to be the cause
        (("broker", None, 11, 11), False),
    ],
)
def test_a_passing_unknown_needs_a_cause_too(fault, excused):
    found = broken([PAID], effects=["a"], faults=[fault], doubts=[Doubt("a", claimed=10, declared=13)])
    assert found == (set() if excused else {"unexplained_unknowns"})


@pytest.mark.parametrize(
    ("tool", "facts", "excused"),
    [
        ("charge", {"turned_away": {"a": 11}}, True),
        ("charge", {"turned_away": {"a": 14}}, False),  # too late to be the cause
        ("ship", {"turned_away": {"a": 11}}, False),  # it was plainly refused
        ("send", {"locks": [("a", 11, 17)]}, True),
        ("send", {"locks": [("b", 11, 17)]}, False),
    ],
)
def test_an_outage_or_a_lock_explains_only_its_own_calls_unknown(tool, facts, excused):
    found = broken([PAID._replace(tool=tool)], effects=["a"], doubts=[Doubt("a", claimed=10, declared=13)], **facts)
    assert found == (set() if excused else {"unexplained_unknowns"})


def test_a_provider_that_is_down_answers_nobody_and_pays_some_keyed_requests_once():
    evidence = Evidence()
    evidence.go_down(float("inf"))

    answers = {evidence.provide(job, f"ref {job}", HOLDER, f"key {job}") for job in [*range(40)] * 2}
    answers |= {evidence.provide(job, f"ref {job}", HOLDER, None) for job in range(40, 80)}

    assert answers == {None}
    assert set(evidence.effects.values()) == {1}
    assert set(evidence.effects) < set(range(40))


def life(ref="a", stored=10, ended=15, **more):
    """By default it takes five seconds, which is one too many."""
    return Life(ref, stored, ended, **{"settled": ended} | more)


def bystanders(lives, *testimony):
    evidence = Evidence()
    for method, *arguments in testimony:
        getattr(evidence, method)(*arguments)
    ledger = [word("failed", one.ref) for one in lives]
    verdict = evidence.verdict(ledger, [], [], lives, LEASE)
    assert verdict["violations"]["bystanders"] == len(verdict["cited"])
    return set(verdict["cited"])


TOOK = "took", "a", HOLDER, 10


@pytest.mark.parametrize(
    ("call", "testimony", "counted"),
    [
        (life(), [], True),
        (life(ended=14), [], False),
        (life(ended=11, settled=15), [], True),  # an early `unknown` does not hide a late result
        (life(), [TOOK, ("fault", "silence", HOLDER, 11, 11)], True),
        (life(), [TOOK, ("fault", "cut", HOLDER, 11, 11)], True),
        (life(), [TOOK, ("fault", "broker", None, 10, 15)], True),
        (life(), [TOOK, ("fault", "kill", HOLDER, 11, 11)], False),
        (life(), [TOOK, ("fault", "freeze", HOLDER, 11, 14)], False),
        (life(), [TOOK, ("fault", "freeze", OTHER, 11, 14)], True),
        (life(), [TOOK, ("fault", "freeze", HOLDER, 5, 9)], True),  # before it took the call
        (life(), [TOOK, ("fault", "kill", HOLDER, 16, 16)], True),  # after the call's end
        (life(), [TOOK, ("began", "a", OTHER, 11), ("fault", "kill", HOLDER, 12, 12)], True),  # no longer its call
        (life(), [TOOK, ("fault", "full", HOLDER, 10, 15)], True),
        (life(), [TOOK, ("refusal", HOLDER, 10, 15)], False),
        (life(), [TOOK, ("refusal", OTHER, 10, 15)], True),
        (life(), [("lock", "a", 10, 15)], False),
        (life(), [("lock", "b", 10, 15), ("fault", "lock", None, 10, 15)], True),
        (life(), [("go_down", float("inf")), ("provide", 1, "a", HOLDER, None)], False),
        (life(), [("fault", "provider", None, 10, 15)], True),
        (life(), [("fault", "database", None, 11, 12)], False),
        (life(), [("fault", "failover", None, 11, 12)], False),
        (life(), [("fault", "read_only", None, 11, 12)], False),
        (life(), [("fault", "read_only", None, 5, 10.5)], True),  # only the time that they share is taken off
        (life(ended=20), [("fault", "database", None, 11, 12)], True),
        (life(ended=13), [("asked", ["a"], OTHER, 8, 10.1)], True),  # slow to be stored
        (life(ended=13), [("asked", ["a"], OTHER, 6, 10.1), ("fault", "freeze", OTHER, 6.1, 10)], False),
        (life(ended=11), [("asked", ["a"], OTHER, 20, 25)], True),  # slow to be replayed
    ],
)
def test_a_slow_call_is_a_bystander_unless_a_fault_touched_it(call, testimony, counted):
    assert bystanders([call], *testimony) == ({"a"} if counted else set())


@pytest.mark.parametrize(
    ("locked", "other", "counted"),
    [
        ({}, {}, True),
        ({"turn": "t"}, {"turn": "t", "place": 1}, False),
        ({"turn": "t"}, {"turn": "u", "place": 1}, True),
        ({"turn": "t", "place": 1}, {"turn": "t"}, True),  # it is ahead of the locked call
        ({"turn": "t", "reads": True}, {"turn": "t", "place": 1, "reads": True}, True),  # reads run together
        ({"account": 0}, {"account": 0}, False),
        ({"account": 0}, {"account": 1}, True),
        ({"job": 1}, {"job": 1}, False),
        ({"job": 1}, {"job": 1, "ended": 23}, True),  # slow even after its wait
    ],
)
def test_waiting_behind_a_touched_call_is_no_delay(locked, other, counted):
    lives = [life("locked", ended=18, **locked), life(**{"ended": 19} | other)]
    assert bystanders(lives, ("lock", "locked", 10, 18)) == ({"a"} if counted else set())


def test_an_excuse_passes_down_a_line_but_only_from_a_touched_call():
    lives = [life("a", ended=18, turn="t"), life("b", ended=19, turn="t", place=1, job=1), life("c", ended=20, job=1)]

    assert bystanders(lives, ("lock", "a", 10, 18)) == set()
    assert bystanders(lives) == {"a", "b", "c"}
