"""From a response to rows in the ledger: derive the keys, store what is new, and find what was there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from executor import keys
from executor.ascii_json import encode
from executor.calls import DEFAULT_QUEUE, JsonObject, ProposedCall, Status
from executor.engine.answering import answers
from executor.engine.claim.candidate import keeps_raw
from executor.engine.claim.plan import Plan, make_plan
from executor.engine.execution import attempt
from executor.engine.execution.completer import give_back
from executor.engine.process.engine import Engine, admission_weight
from executor.engine.process.slots import Slot
from executor.engine.requests import Request
from executor.engine.runtime import faults
from executor.engine.runtime.batcher import MOST_WEIGHT
from executor.engine.runtime.callers import Caller
from executor.formats import Proposal
from executor.formats.stored import wire
from executor.ledger.calls import lookups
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

    @property
    def is_first(self) -> bool:
        return not self.members or self.members[0].startswith(self.ref)


@dataclass(slots=True)
class Submission:
    """One response on its way in."""

    request: Request
    proposal: Proposal
    admission: Admission
    records: list[Record] = field(default_factory=list)
    replayed: list[bool] = field(default_factory=list)
    claims: dict[str, tuple[Slot, Plan]] = field(default_factory=dict)  # those that ask to start at once


def prepare(
    engine: Engine, request: Request, proposal: Proposal, refs: Sequence[str], trace: str | None, *, here: bool
) -> Submission:
    """Build the rows. With `here`, this process means to run them, and workers leave them alone for a lease."""
    catalog = engine.catalog
    submission = Submission(request, proposal, Admission([]))
    shared: JsonObject = {
        "principal": request.principal,
        "request_id": request.request_id,
        "context_digest": request.context_digest,
    }
    labels = request.labels and catalog.redactor.value(request.labels)
    optional = {"tenant": request.tenant, "labels": labels, "trace": trace, "intent_window": request.intent_window}
    shared |= {name: value for name, value in optional.items() if value} | {"turn": request.turn}
    rows = submission.admission.rows
    for ref, call in zip([proposal.ref] if isinstance(proposal, Part) else refs, proposal.calls, strict=True):
        faults.reach("received", ref)
        listing = catalog.find(call.name)
        row: JsonObject = shared | {
            "ref": ref,
            "call_id": call.call_id,
            "wire": wire(proposal, call),
            "tool": call.name if listing else catalog.redactor.text(call.name),
            "fingerprint": keys.fingerprint(call, request.context_digest),
            "version": new_version(),
            "effect": listing and listing.effect,
            "queue": listing.queue if listing else DEFAULT_QUEUE,
        }
        if call.arguments is None:
            assert call.error
            row |= _ended(ref, Status.REJECTED, call.error.code, catalog.redactor.text(call.error.message))
        else:
            row["status"], row["raw"] = "pending", encode([call.arguments, request.context])
            row["arguments"] = catalog.shown(call.name, call.arguments) if listing else catalog.masked(call.arguments)
            row["due"] = engine.settings.lease_seconds if here else 0
        rows.append(row)
    members = [*proposal.members] if isinstance(proposal, Part) else []
    if len(rows) > 1:
        members = [lookups.member(row["ref"], row["fingerprint"], row["tool"]) for row in rows]
    if len(members) > 1:
        submission.admission.members = members
        turn = {"turn_id": keys.turn_id(members), "ordering": request.ordering}
        for row in rows:
            row |= turn
    return submission


def ask_for_claims(engine: Engine, submission: Submission) -> None:
    """Spare a commit for each call that waits for no other and that only the policy has to allow.

    Whatever is less simple is stored as pending, and `starting.next_step` decides it.
    """
    request = submission.request
    if isinstance(submission.proposal, Part) and not submission.proposal.is_first:
        return
    for position, (call, row) in enumerate(zip(submission.proposal.calls, submission.admission.rows, strict=True)):
        reads = row["effect"] == "read"
        if request.ordering and position and not reads:
            return
        if (plan := _simple_plan(engine, request, call)) and (
            slot := engine.slots.take(row["ref"], transactional=row["effect"] == "transactional")
        ):
            row["keep_raw"] = keeps_raw(engine.catalog, plan, row["raw"].startswith(row["arguments"], 1))
            row |= plan.terms
            row["intents"], row["policy"] = [*plan.intents] or None, plan.policy_version
            submission.claims[row["ref"]] = slot, plan
        if request.ordering and not reads:
            return


async def accept(engine: Engine, caller: Caller, submissions: Sequence[Submission], *, here: bool) -> None:
    """Commit each response's calls together, and fill in `records` and `replayed`."""
    for chunk in _chunks([submission for submission in submissions if submission.admission.rows]):
        admissions = [submission.admission for submission in chunk]
        await caller.batch(engine.admissions, admissions, partial(_admitted, engine, caller, chunk, here))
        for submission in chunk:
            if conflicts := _conflicts(submission):
                [stored] = await caller.batch(engine.admissions, [Admission(list(conflicts.values()))])
                for (position, row), record in zip(conflicts.items(), stored, strict=True):
                    submission.records[position] = record
                    submission.replayed[position] = _note(engine, row, record)


def _simple_plan(engine: Engine, request: Request, call: ProposedCall) -> Plan | None:
    tool = engine.catalog.tools.get(call.name)
    if tool is None or tool.authorizer or call.arguments is None:
        return None
    try:
        context = copy_json(request.context)
        plan = make_plan(request, tool, call.arguments, context, engine.policy_cache.snapshot(), engine.settings)
    except Exception:  # `starting.next_step` meets it again, and says why
        return None
    return plan if plan.verdict.decision == "allow" and not plan.gated else None


def _admitted(
    engine: Engine, caller: Caller, chunk: list[Submission], here: bool, answer: Sequence[list[Record]] | Exception
) -> None:
    """Start what was claimed, and call workers for what was not. This runs even if the caller has gone."""
    if isinstance(answer, Exception):
        abandon(engine, chunk)
        return
    pending = []
    for submission, records in zip(chunk, answer, strict=True):
        submission.records = list(records)
        for row, record in zip(submission.admission.rows, records, strict=True):
            faults.reach("accepted", record.ref)
            same = record.fingerprint == row["fingerprint"]
            submission.replayed.append(same and _note(engine, row, record))
            if claim := submission.claims.pop(record.ref, None):
                if record.version == row["version"] and record.status == Status.RUNNING:
                    attempt.start(engine, claim[0], record, claim[1], caller)
                elif record.token == row["version"]:  # the reply came so late that the lease has been taken back
                    give_back(engine, claim[0], row["version"])
                else:
                    engine.slots.release(claim[0])
            elif record.token == row["version"]:  # its caller gave up while the statement waited its turn
                give_back(engine, Slot(record.ref, False, False, False), row["version"])
            if not here and record.status == Status.PENDING:
                pending.append((record.queue, record.ref))
    engine.changes.call_workers(pending)


def abandon(engine: Engine, submissions: Sequence[Submission]) -> None:
    """Give up the claims of a statement whose fate is not known."""
    for submission in submissions:
        for row in submission.admission.rows:
            if claim := submission.claims.pop(row["ref"], None):
                give_back(engine, claim[0], row["version"])


def _note(engine: Engine, row: JsonObject, record: Record) -> bool:
    """Count the call, and say whether it is a repeat."""
    if record.version != row["version"]:
        engine.replays.count(engine.changes.tool_label(record.tool))
        return True
    if record.finished_at:
        engine.changes.observe(record, record.status)
    return False


def _conflicts(submission: Submission) -> dict[int, JsonObject]:
    """A row of its own for each call whose key another call has."""
    found = {}
    for position, (row, stored) in enumerate(zip(submission.admission.rows, submission.records, strict=True)):
        if stored.fingerprint != row["fingerprint"]:
            ref = keys.conflict_reference(stored.ref, row["fingerprint"])
            ended = _ended(ref, Status.CONFLICT, "key_conflict", _KEY_CONFLICT.format(ref=stored.ref))
            found[position] = {
                name: row[name] for name in row.keys() - {"raw", "defaults", "due", "policy", "intents", "rule_id"}
            }
            found[position] |= ended | {"ref": ref, "related": stored.ref}
    return found


def _ended(ref: str, status: Status, code: str, message: str) -> JsonObject:
    return {"status": status, "code": code, "answer": answers.refusal(ref, status, code, message)}


def _chunks(submissions: list[Submission]) -> Iterator[list[Submission]]:
    start, weight = 0, 0
    for end, submission in enumerate(submissions[:-1], 1):
        weight += admission_weight(submission.admission)
        if weight >= MOST_WEIGHT:
            yield submissions[start:end]
            start, weight = end, 0
    if submissions:
        yield submissions[start:]
