"""What becomes of a call that equals an earlier one under another ID. docs/python.md has the table."""

from collections.abc import Sequence

from executor import keys
from executor.calls import OPEN, OVERTAKEN, Effect, JsonObject, Status
from executor.engine.answering import answers
from executor.engine.claim import steps
from executor.engine.claim.overtaking import is_overtaken
from executor.engine.process.call import Call
from executor.engine.process.engine import Engine
from executor.ledger.calls import lookups, repeats, scheduling
from executor.ledger.calls.records import Record
from executor.ledger.calls.repeats import Equals
from executor.ledger.calls.scheduling import Delay
from executor.ledger.calls.transitions import Transition
from executor.ledger.connection.database import Run


def lock_names(call: Call) -> list[str]:
    """Equal calls that may each be put before a person take turns, so that the second finds the first."""
    if not _may_ask(call):
        return []
    return [f"equal {call.record.tool} {digest}" for digest in call.plan.digests]


class Repeats:
    """The earlier calls that the calls of one transaction may repeat, those calls included."""

    def __init__(self, run: Run, engine: Engine, calls: Sequence[Call]) -> None:
        self._run = run
        self._settings = engine.settings
        self._catalog = engine.catalog
        hashes = [hash_ for call in calls for hash_ in steps.intents(call)]
        self._holders = lookups.intent_holders(run, hashes) if hashes else {}
        followed = [call.record.related for call in calls if call.record.related]
        self._followed = lookups.read(run, followed) if followed else {}
        wanted = {equals for call in calls for equals in _wanted(call)}
        self._in_the_way: dict[str, list[Record]] = {}
        for record in repeats.in_the_way(run, wanted) if wanted else ():
            self._add(record)

    def step(self, call: Call) -> Transition | Delay | None:
        """How the call ends or waits, or None if it repeats nothing that stops it."""
        return self._share_ending(call) or self._meet_holder(call) or self._meet_equal(call)

    def instead_of_asking(self, call: Call) -> Delay | None:
        """A `once_per` call that is before a person stands for its equals in other requests too."""
        record, names = call.record, call.plan.tool.once_per
        for first in self._equals(call) if names and not record.approved else ():
            same_scope = all(
                getattr(first, name) == getattr(record, name) for name in ("principal", "request_id") if name in names
            )
            if first.status in OPEN and same_scope and _same(call, first):
                return self._follow(call, first)
        return None

    def note(self, transition: Transition) -> None:
        """A claim or a question that this transaction is about to write."""
        if transition.status is Status.RUNNING:
            self._holders |= dict.fromkeys(transition.changes.get("intents", ()), transition.record)
        else:
            self._add(transition.outcome(transition.record.read_at))

    def _add(self, record: Record) -> None:
        self._in_the_way.setdefault(record.explicit_digest or record.arguments_digest or "", []).append(record)

    def _equals(self, call: Call) -> list[Record]:
        record = call.record
        return [
            other
            for digest in call.plan.digests
            for other in self._in_the_way.get(digest, ())
            if (other.tool, other.tenant) == (record.tool, record.tenant) and other.ref != record.ref
        ]

    def _follow(self, call: Call, first: Record) -> Delay:
        delay = steps.wait(call.record, self._settings, first.ref)
        delay.related = first.ref
        return delay

    def _share_ending(self, call: Call) -> Transition | Delay | None:
        """A call that waited with one that was before a person ends as that one did, so nobody is asked twice."""
        first = self._followed.get(call.record.related or "")
        if first is None:
            return None
        if first.status in OPEN:
            return self._follow(call, first)
        if first.status in (Status.DENIED, Status.SKIPPED):
            return _refused_too(call, first)
        if first.status in (Status.SUCCEEDED, Status.FAILED, Status.UNKNOWN):
            return self._duplicate(call, first)
        return None

    def _meet_holder(self, call: Call) -> Transition | Delay | None:
        for hash_ in steps.intents(call):
            holder = self._holders.get(hash_)
            if holder is None:
                continue
            if holder.status in OPEN:
                return steps.wait(call.record, self._settings, holder.ref)
            once, window, _ = call.plan.intents[hash_]
            if _has_lapsed(holder, window):
                scheduling.release_intent(self._run, hash_, holder.ref)
                del self._holders[hash_]
            elif once and not _same(call, holder):
                return _conflict(call, holder)
            else:
                return self._duplicate(call, holder)
        return None

    def _meet_equal(self, call: Call) -> Transition | Delay | None:
        """These hold for every tool, though a `read` or `repeatable` one takes no intent."""
        record = call.record
        equals = [other for other in self._equals(call) if record.token is None and _in_scope(record, other)]
        if unknown := next((other for other in equals if other.status == Status.UNKNOWN), None):
            return self._duplicate(call, unknown)
        if denied := next((other for other in equals if other.status == Status.DENIED), None):
            return _refused_too(call, denied)
        return self._follow(call, equals[0]) if equals and not record.approved else None

    def _duplicate(self, call: Call, first: Record) -> Transition:
        record, tool = call.record, call.plan.tool
        held_once = bool(tool.once_per) and not _has_lapsed(first, tool.within)
        overtaken = (
            first.status == Status.SUCCEEDED
            and not (held_once or tool.effect is Effect.READ)
            and is_overtaken(self._run, self._catalog, record, first)
        )
        code = OVERTAKEN if overtaken else "duplicate"
        message, shown = answers.duplicate(
            first, code, with_result=_may_see(record, first), runs_again=tool.repeatable or tool.effect is Effect.READ
        )
        related = {"related": first.ref, "related_status": first.status}
        return steps.end(call, Status.DUPLICATE, code, message, related, shown=shown)


def _may_ask(call: Call) -> bool:
    """Whether a rule or a budget could put it before a person."""
    budgets = call.plan.verdict.budgets
    return steps.needs_approval(call) or any(rule.budget and rule.budget.over == "approve" for rule in budgets)


def _wanted(call: Call) -> list[Equals]:
    record, plan = call.record, call.plan
    if record.token is not None:
        return []
    across_requests = record.intent_window or (plan.tool.once_per and _may_ask(call))
    prefix = "" if across_requests else keys.request_prefix(record.request_id)
    return [Equals(record.tool, digest, prefix) for digest in plan.digests]


def _in_scope(record: Record, other: Record) -> bool:
    """Of the same request. With a window, the principal's calls within it stand for the request."""
    if other.principal != record.principal:
        return False
    if other.request_id == record.request_id:
        return True
    if record.intent_window is None:
        return False
    if other.status != Status.DENIED:
        return True
    # The window runs from the person's decision, however often the model has asked since.
    return other.related is None and _age(other) < record.intent_window


def _age(record: Record) -> float:
    return (record.read_at - (record.finished_at or record.read_at)).total_seconds()


def _has_lapsed(holder: Record, window: float | None) -> bool:
    """An `unknown` call holds its intent whatever its age."""
    return window is not None and holder.status == Status.SUCCEEDED and _age(holder) >= window


def _same(call: Call, other: Record) -> bool:
    terms = call.plan.terms
    digests = {terms["arguments_digest"], terms["explicit_digest"]} - {None}
    equal = not digests.isdisjoint({other.arguments_digest, other.explicit_digest})
    return equal and other.context_digest == call.record.context_digest


def _may_see(record: Record, first: Record) -> bool:
    return (first.principal, first.context_digest) == (record.principal, record.context_digest)


def _refused_too(call: Call, first: Record) -> Transition:
    """`related_status` is set so that erasing the first call also erases this copy of its reason."""
    assert first.code
    error = answers.outcome(first).error
    reason = error.message if error and _may_see(call.record, first) else ""
    message = f"It repeats operation {first.ref}, which was {first.status}. {reason}".rstrip()
    related: JsonObject = {"related": first.ref, "related_status": first.status}
    return steps.end(call, Status(first.status), first.code, message, related)


def _conflict(call: Call, holder: Record) -> Transition:
    tool = call.plan.tool
    message = (
        f"{tool.name} runs once for each {', '.join(tool.once_per)}, "
        f"and operation {holder.ref} used this one with other arguments or context."
    )
    return steps.end(call, Status.CONFLICT, "once_per_conflict", message, {"related": holder.ref})
