"""The first commit: store a response's new calls together, and find those that were there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from executor import keys
from executor.ascii_json import encode
from executor.calls import DEFAULT_QUEUE, JsonObject, Status
from executor.engine import lifecycle
from executor.engine.answering import answers
from executor.engine.claim import checks, steps
from executor.engine.execution import completer
from executor.engine.process import order
from executor.engine.process.call import Call, Origin
from executor.engine.process.engine import Engine
from executor.engine.process.watchers import Watch
from executor.engine.requests import Request
from executor.engine.runtime import faults
from executor.engine.runtime.batcher import ITEM_WEIGHT, MOST_WEIGHT
from executor.engine.runtime.callers import Caller
from executor.engine.runtime.continuations import spawn
from executor.formats import Proposal
from executor.formats.stored import wire
from executor.ledger.calls import admission, lookups
from executor.ledger.calls.admission import Admission
from executor.ledger.calls.records import Record
from executor.ledger.calls.transitions import new_version
from executor.tools.arguments import copy_json

_KEY_CONFLICT = (
    "This call ID was already used in this request, by operation {ref}, with another tool, arguments or context. "
    "If the provider restarts its IDs in each response, the application must pass turn=."
)


@dataclass(slots=True, kw_only=True)
class Part(Proposal):
    """One call of a response whose calls come singly, as an agent framework hands them over."""

    ref: str
    members: Sequence[str] = ()  # the whole turn. Those before this call are in the ledger already


@dataclass(slots=True)
class Submission:
    """One response on its way in."""

    request: Request
    proposal: Proposal
    admission: Admission
    watch: Watch | None = None  # set if this process means to run its calls
    records: list[Record] = field(default_factory=list)
    replayed: list[bool] = field(default_factory=list)
    starting: dict[str, Call] = field(default_factory=dict)  # those that have a slot, and ask to be claimed at once


def prepare(
    engine: Engine, request: Request, proposal: Proposal, refs: Sequence[str], trace: str | None, *, here: bool
) -> Submission:
    """With `here`, this process means to run the calls, and workers leave them alone for a lease."""
    catalog = engine.catalog
    labels = request.labels and catalog.redactor.value(request.labels)
    optional = {"tenant": request.tenant, "labels": labels, "trace": trace, "intent_window": request.intent_window}
    shared: JsonObject = {name: value for name, value in optional.items() if value}
    shared |= {"principal": request.principal, "request_id": request.request_id}
    shared["context_digest"] = request.context_digest
    if request.turn is not None:
        shared["turn"] = request.turn
    rows: list[JsonObject] = []
    for ref, call in zip(refs, proposal.calls, strict=True):
        faults.reach("received", ref)
        listing = catalog.find(call.name)
        row: JsonObject = shared | {
            "ref": ref,
            "call_id": call.call_id,
            "wire": wire(proposal, call),
            "tool": call.name if listing else catalog.redactor.text(call.name),
            "fingerprint": keys.fingerprint(call, request.context_digest),
            "version": new_version(),
            "queue": listing.queue if listing else DEFAULT_QUEUE,
        }
        if listing:
            row["effect"] = listing.effect
            if call.name in catalog.tools:
                row["application"] = listing.application
        if call.arguments is None:
            assert call.error
            row |= _ended(ref, Status.REJECTED, call.error.code, catalog.redactor.text(call.error.message))
        else:
            row["status"], row["raw"] = "pending", encode([call.arguments, request.context])
            row["arguments"] = catalog.shown(call.name, call.arguments) if listing else catalog.masked(call.arguments)
            row["due_at"] = engine.settings.lease_seconds if here else 0
        rows.append(row)
    members = [*proposal.members] if isinstance(proposal, Part) else []
    if len(rows) > 1:
        members = [lookups.member(row["ref"], row["fingerprint"], row["tool"]) for row in rows]
    if len(members) < 2:
        return Submission(request, proposal, Admission(rows))
    turn = {"turn_id": keys.turn_id(members)} | ({"ordering": request.ordering} if request.ordering else {})
    return Submission(request, proposal, Admission([row | turn for row in rows], members))


def ask_for_claims(engine: Engine, submission: Submission, origin: Origin) -> None:
    """Spare a commit: make the checks before the calls are stored, for each that a plain claim could then start."""
    rows, members, now = submission.admission.rows, submission.admission.members, datetime.now(UTC)
    if members and not members[0].startswith(rows[0]["ref"]):  # the earlier calls of its turn are not at hand
        return
    records = [admission.as_record(row, now) for row in rows]
    places = order.places(records, engine.catalog) if len(records) > 1 else {}
    claims = []
    for record, proposed in zip(records, submission.proposal.calls, strict=True):
        tool = engine.catalog.tools.get(record.tool)
        if tool is None or tool.authorizer or proposed.arguments is None:
            continue
        call = Call(record, origin, places.get(record.ref, order.FIRST))
        if checks.check(engine, call, (proposed.arguments, copy_json(submission.request.context))):
            continue
        call.plan.version = record.version
        if claim := steps.plain_claim(call, engine.settings):
            claims.append((call, claim))
    for call, claim in claims:  # last, so that no error comes between a slot and the statement that answers for it
        if not checks.take_slot(engine, call):
            submission.admission.claims[call.record.ref], submission.starting[call.record.ref] = claim, call


async def accept(engine: Engine, caller: Caller, submissions: Sequence[Submission], quiet_for: float = 0) -> None:
    """Commit each response's calls together, and fill in `records` and `replayed`.

    A caller whose calls all start has nothing to do until one ends, so for `quiet_for` seconds only that wakes it.
    """
    batcher = engine.batcher(_admit, weigh=_weight)
    for chunk in _chunks([submission for submission in submissions if submission.admission.rows]):
        until = (watch.woken, quiet_for) if (watch := chunk[0].watch) and chunk[0].starting else None
        await caller.batch(
            batcher, [one.admission for one in chunk], partial(_admitted, engine, chunk), not_before=until
        )
        for submission in chunk:
            if conflicts := _conflicts(submission):
                [stored] = await caller.batch(batcher, [Admission(list(conflicts.values()))])
                for (position, row), record in zip(conflicts.items(), stored, strict=True):
                    submission.records[position] = record
                    submission.replayed[position] = _is_replay(engine, row, record)


def _abandon(engine: Engine, submission: Submission) -> None:
    """Give up the claims of a statement whose fate is not known."""
    for ref, call in submission.starting.items():
        spawn(_hand_back(engine, ref, call.plan.version, call))


def _admit(engine: Engine, admissions: list[Admission]) -> Sequence[list[Record]]:
    found = admission.admit(engine.database.run, admissions)
    return [[found[row["ref"]] for row in one.rows] for one in admissions]


def _admitted(engine: Engine, chunk: list[Submission], answer: Sequence[list[Record]] | Exception) -> None:
    """Start what was claimed, and wake workers for what was not. This runs even if the caller has gone."""
    if isinstance(answer, Exception):
        for submission in chunk:
            _abandon(engine, submission)
            if submission.watch:
                submission.watch.wake()
        return
    for submission, records in zip(chunk, answer, strict=True):
        submission.records = records
        for row, record in zip(submission.admission.rows, records, strict=True):
            faults.reach("accepted", record.ref)
            submission.replayed.append(record.fingerprint == row["fingerprint"] and _is_replay(engine, row, record))
            call = submission.starting.pop(record.ref, None)
            if call and record.version == record.token == row["version"]:
                call.record = record
                spawn(lifecycle.run_call(engine, call))
                continue
            if record.token == row["version"]:  # claimed, but the lease has been taken back
                spawn(_hand_back(engine, record.ref, row["version"], call))
            elif call:
                engine.release(call)
            if submission.watch:
                submission.watch.wake()
    queues = {
        record.queue for one in chunk if not one.watch for record in one.records if record.status == Status.PENDING
    }
    engine.notifier.wake_workers(queues)


async def _hand_back(engine: Engine, ref: str, token: int, call: Call | None) -> None:
    try:
        await completer.hand_back(engine, ref, token)
    finally:
        if call:
            engine.release(call)  # held until now, so that a long outage cannot pile these up


def _is_replay(engine: Engine, row: JsonObject, record: Record) -> bool:
    """Also counts the call."""
    if record.version != row["version"]:
        engine.replays.count(engine.catalog.label(record.tool))
        return True
    if record.finished_at:
        engine.writer.observe(record, record.status)
    return False


def _conflicts(submission: Submission) -> dict[int, JsonObject]:
    """A row of its own for each call whose key another call has."""
    found = {}
    for position, (row, stored) in enumerate(zip(submission.admission.rows, submission.records, strict=True)):
        if stored.fingerprint != row["fingerprint"]:
            ref = keys.conflict_reference(stored.ref, row["fingerprint"])
            found[position] = {name: row[name] for name in row.keys() - {"raw", "due_at"}} | {
                "ref": ref,
                "related": stored.ref,
            }
            found[position] |= _ended(ref, Status.CONFLICT, "key_conflict", _KEY_CONFLICT.format(ref=stored.ref))
    return found


def _ended(ref: str, status: Status, code: str, message: str) -> JsonObject:
    return {"status": status, "code": code, "answer": answers.refusal(ref, status, code, message)}


def _weight(one: Admission) -> int:
    return sum(ITEM_WEIGHT + 2 * len(row.get("raw", "")) for row in one.rows)


def _chunks(submissions: list[Submission]) -> Iterator[list[Submission]]:
    start, weight = 0, 0
    for end, submission in enumerate(submissions[:-1], 1):
        weight += _weight(submission.admission)
        if weight >= MOST_WEIGHT:
            yield submissions[start:end]
            start, weight = end, 0
    if submissions:
        yield submissions[start:]
