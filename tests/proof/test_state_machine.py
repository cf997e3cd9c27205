"""Random histories on the real ledger and engine, checked against the model after every step."""

import secrets
from collections import Counter
from concurrent.futures import Future
from queue import SimpleQueue
from typing import NamedTuple

import psycopg
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import text

from executor import Client, Retry, Status, ToolContext, ToolError
from executor.calls import OVERTAKEN
from executor.engine import lifecycle
from executor.engine.process.call import Origin
from executor.engine.runtime.callers import Caller
from executor.engine.worker import rescuer
from executor.errors import WrongState
from executor.ledger.calls import lookups
from tests.proof.model import MOST_ATTEMPTS, OPEN, Call, Model
from tests.support.proposals import chat
from tests.support.servers import wait_until

JOBS = st.sampled_from([1, 1, 1, 2, 2, 4])  # job 2 needs approval
ENDINGS = st.sampled_from(["returns", "refuses", "postpones", "breaks after its effect"])
WHO = {"actor": "operator", "reason": "a test"}
PICK = st.integers(0, 5)
FURTHER = st.sampled_from([2, 1, 3, 0, 4])  # claims and expiries at once, or few histories would get that far


class Attempt(NamedTuple):
    reference: str
    number: int
    ending: Future


class World:
    """Processes' worth of engines whose tools wait to be told how to end. Nothing happens in the background."""

    def __init__(self, make_app, database_url, effect, repeatable):
        self.effect, self.repeatable = effect, repeatable
        self.started = SimpleQueue()
        self.done = []  # the far side: (reference, job) for each effect
        self.database = psycopg.connect(database_url, autocommit=True)
        self.database.execute("CREATE TABLE done (ref text, job int)")
        calm = {"lease_seconds": 3600, "max_attempts": MOST_ATTEMPTS, "broker_url": ""}
        self.holders = [make_app(**calm) for _ in range(4)]
        self.client = make_app(Client, **calm)
        self.client.policy.add(principal="*", tool="*", decision="allow")
        self.client.policy.add(principal="*", tool="*", decision="approve", when="args.job == 2")
        for app in self.holders:
            app.tool(effect=effect, repeatable=repeatable, name="act")(self._tool())

    def _tool(self):
        def act(ctx: ToolContext, job: int):
            """Wait for the test's word."""
            self.started.put(attempt := Attempt(ctx.reference, ctx.attempt, Future()))
            ending = attempt.ending.result(60)
            if ending in ("refuses", "postpones"):
                raise ToolError("no") if ending == "refuses" else Retry
            deed = ctx.reference, job
            if self.effect == "transactional":
                ctx.db.execute(text("INSERT INTO done VALUES (:ref, :job)"), {"ref": ctx.reference, "job": job})
            elif self.effect == "external" or (self.effect == "idempotent" and deed not in self.done):
                self.done.append(deed)
            if ending != "returns":
                raise OSError
            return {"attempt": ctx.attempt}

        return act

    def effects(self):
        return self.done + self.database.execute("SELECT ref, job FROM done").fetchall()


def having(*statuses):
    return precondition(lambda self: self.among(statuses))


class Histories(RuleBasedStateMachine):
    def __init__(self, world, seen):
        super().__init__()
        self.world, self.seen, self.model = world, seen, Model()
        self.request_id = secrets.token_hex(8)
        self.calls, self.call_ids, self.answers, self.running = {}, {}, {}, []
        self.statuses = {}  # as they were after the last step
        self.misjudged = set()  # jobs that an operator called failed while an attempt was still under way

    def among(self, statuses):
        return [reference for reference, call in self.calls.items() if call.status in statuses]

    def pick(self, number, *statuses):
        references = self.among(statuses) if statuses else list(self.calls)
        reference = references[number % len(references)]
        return reference, self.calls[reference]

    def step(self, change, *arguments):
        change(*arguments)
        for reference, call in self.calls.items():
            if call.status in OPEN or self.statuses.get(reference) != call.status:
                self.model.note_change(call)
            self.statuses[reference] = call.status

    def send(self, call_id, job):
        response = chat(("act", {"job": job}, call_id))
        return self.world.client.submit(response, request_id=self.request_id, principal="bot")

    @initialize(job=JOBS, further=FURTHER)
    def begin(self, job, further):
        self.submit(job, further)

    @precondition(lambda self: len(self.among(OPEN)) < 3)
    @rule(job=JOBS, further=FURTHER)
    def submit(self, job, further):
        call_id = f"call_{len(self.calls)}"
        [outcome] = self.send(call_id, job).outcomes
        assert not outcome.replayed
        self.calls[outcome.reference] = Call(self.world.effect, job, job == 2, self.world.repeatable)
        self.model.calls.append(self.calls[outcome.reference])
        self.call_ids[outcome.reference] = call_id
        for _ in range(further):
            if step := {"pending": self.claim, "running": self.expire}.get(self.calls[outcome.reference].status):
                step(-1)  # the newest

    @rule(number=PICK, same=st.booleans())
    def repeat(self, number, same):
        reference, call = self.pick(number)
        turn = self.send(self.call_ids[reference], call.job if same else 3)
        [outcome] = turn.outcomes
        if not same:
            assert (outcome.status, outcome.related) == ("conflict", reference)
            return
        assert (outcome.reference, outcome.status, outcome.replayed) == (reference, call.status, True)
        if call.status not in OPEN:
            assert self.answers.setdefault((reference, call.status), turn.results) == turn.results

    @having("pending")
    @rule(number=PICK)
    def claim(self, number):
        reference, call = self.pick(number, "pending")
        idle = [app.engine for app in self.world.holders if not app.engine.slots.taken][:2]
        if not idle:
            return
        record = lookups.read_whole(idle[0].database.run, [reference])[reference]
        for engine in idle:  # all from the same copy, as workers that race would
            lifecycle.start(engine, [record], Origin(Caller()))
            wait_until(lambda engine=engine: all(slot.token for slot in list(engine.slots.taken.values())))
        self.step(self.model.claim, call)
        if call.status == "running":
            attempt = self.world.started.get(timeout=10)
            self.running.append((attempt, idle[0]))
            assert (attempt.reference, attempt.number) == (reference, call.attempts)

    @having("running")
    @rule(number=PICK)
    def expire(self, number):
        reference, call = self.pick(number, "running")
        self.world.database.execute("UPDATE executor.jobs SET due_at = now() WHERE ref = %s", [reference])
        rescuer.sweep(self.world.client.engine, Status.RUNNING)
        self.step(self.model.expire, call)

    @precondition(lambda self: self.running)
    @rule(number=PICK, ending=ENDINGS, asked_again=st.booleans())
    def finish(self, number, ending, asked_again):
        attempt, engine = self.running.pop(number % len(self.running))
        call = self.calls[attempt.reference]
        self.seen["late"] += call.status != "running" or attempt.number != call.attempts
        attempt.ending.set_result(ending)
        wait_until(lambda: attempt.reference not in engine.slots.taken)
        self.step(self.model.finish, call, attempt.number, ending)
        if asked_again:
            self.submit(call.job, further=1)

    @having("succeeded")
    @rule(number=PICK, in_between=st.booleans())
    def ask_again(self, number, in_between):
        _, call = self.pick(number, "succeeded")
        if in_between:
            self.submit(5, further=1)
        self.submit(call.job, further=1)

    @having("awaiting_approval")
    @rule(number=PICK, decision=st.sampled_from(["deny", "approve"]), asked_again=st.booleans())
    def decide(self, number, decision, asked_again):
        reference, call = self.pick(number, "awaiting_approval")
        if asked_again:
            self.submit(call.job, further=1)
        getattr(self.world.client, decision)(reference, **WHO)
        self.step(getattr(self.model, decision), call)
        if asked_again and self.among(["pending"]):
            self.claim(-1)

    @precondition(lambda self: len(self.among(["skipped"])) < 2)
    @having("pending", "awaiting_approval")
    @rule(number=PICK)
    def cancel(self, number):
        reference, call = self.pick(number, "pending", "awaiting_approval")
        self.world.client.cancel(reference, **WHO)
        self.step(self.model.cancel, call)

    @having("unknown")
    @rule(number=PICK)
    def resolve(self, number):
        """The operator reports truly what the far side has seen so far."""
        reference, call = self.pick(number, "unknown")
        status = "succeeded" if (reference, call.job) in self.world.effects() else "failed"
        if status == "failed" and any(attempt.reference == reference for attempt, _ in self.running):
            self.misjudged.add(call.job)
        self.world.client.resolve(reference, status=status, **WHO)
        self.step(self.model.resolve, call, status)

    @rule(number=PICK)
    def decide_out_of_turn(self, number):
        (reference, call), client = self.pick(number), self.world.client
        for decide, fits, more in [
            (client.approve, ["awaiting_approval"], {}),
            (client.deny, ["awaiting_approval"], {}),
            (client.cancel, ["pending", "awaiting_approval"], {}),
            (client.resolve, ["unknown"], {"status": "failed"}),
        ]:
            if call.status not in fits:
                with pytest.raises(WrongState):
                    decide(reference, **WHO, **more)

    @invariant()
    def the_ledger_agrees_with_the_model(self):
        stored = lookups.read(self.world.client.engine.database.run, list(self.calls))
        assert {ref: (one.status, one.attempts, one.code == OVERTAKEN) for ref, one in stored.items()} == {
            ref: (call.status, call.attempts, call.overtaken) for ref, call in self.calls.items()
        }
        assert self.world.started.empty()
        self.seen.update(call.status for call in self.calls.values())
        self.seen["overtaken"] += any(call.overtaken for call in self.calls.values())
        self.seen["shared"] += any(call.follows and call.status not in OPEN for call in self.calls.values())

    @invariant()
    def one_person_is_asked_at_a_time(self):
        assert len(self.among(["awaiting_approval"])) <= 1  # only one job needs approval

    @invariant()
    def statuses_are_true_and_nothing_is_repeated(self):
        effects = [deed for deed in self.world.effects() if deed[0] in self.calls]
        assert len(effects) == len(set(effects))
        repeated = {job for job, times in Counter(job for _, job in effects).items() if times > 1}
        assert self.world.repeatable or repeated <= self.misjudged
        for reference, call in self.calls.items():
            if call.status not in (*OPEN, "unknown") and call.effect != "read" and call.job not in self.misjudged:
                assert ((reference, call.job) in effects) == (call.status == "succeeded")

    def teardown(self):
        for attempt, _ in self.running:
            attempt.ending.set_result("refuses")
        wait_until(lambda: not any(app.engine.slots.taken for app in self.world.holders))


@pytest.mark.parametrize("kind", ["read", "transactional", "idempotent", "external", "external repeatable"])
def test_the_engine_follows_the_model(make_app, database_url, kind):
    effect, repeatable = kind.split()[0], "repeatable" in kind
    world, seen = World(make_app, database_url, effect, repeatable), Counter()
    # No shrinking: the histories are short already, and each try costs real commits.
    quick = settings(max_examples=150, stateful_step_count=15, phases=[Phase.generate], report_multiple_bugs=False)
    with world.database:
        run_state_machine_as_test(lambda: Histories(world, seen), settings=quick)

    reached = {"succeeded", "failed", "skipped", "denied", "awaiting_approval", "late", "shared"}
    reached |= {"duplicate"} if effect != "read" else set()
    reached |= {"overtaken"} if effect != "read" and not repeatable else set()
    reached |= {"unknown"} if effect in ("idempotent", "external") else set()
    assert reached <= set(+seen)
