"""Which operation each proposed call is. A call with no ID is the same call only within the same response."""

from collections.abc import Sequence
from functools import partial

from executor import keys
from executor.calls import OPEN, Effect
from executor.engine.admission.insert import Part
from executor.engine.process.engine import Engine
from executor.engine.requests import Request
from executor.engine.runtime.callers import Caller
from executor.errors import InvalidResponse
from executor.formats import Proposal
from executor.ledger.calls import lookups
from executor.ledger.calls.records import Record
from executor.ledger.connection.database import Run
from executor.ledger.reporting import queries

_AMBIGUOUS = (
    "Neither this response nor its calls have IDs, and it equals an earlier one of this request, since which other "
    "calls have come. It could be a retry or a new response, so nothing ran. "
    "Pass the provider's whole response, or number the request's responses with turn=."
)


async def references(engine: Engine, caller: Caller, read: Sequence[tuple[Request, Proposal]]) -> list[list[str]]:
    """The references of each response's calls. It asks the ledger only about calls with neither an ID nor a turn."""
    named, unsure = [], []
    for request, proposal in read:
        if isinstance(proposal, Part):
            named.append([proposal.ref])
            continue
        refs = [
            keys.reference(request.tenant, request.principal, request.request_id, request.turn, call, position)
            for position, call in enumerate(proposal.calls)
        ]
        named.append(refs)
        if request.turn is None and any(call.sent_id is None for call in proposal.calls):
            unsure.append((request, proposal, refs))
    if unsure:
        await caller.offload(engine.offloads, partial(_name_by_response, engine.database.run, unsure))
    return named


def _name_by_response(run: Run, unsure: list[tuple[Request, Proposal, list[str]]]) -> None:
    """Change `refs` in place. Release 0.1.0 keyed these calls by position alone, and what it stored keeps its key."""
    prints = [[keys.fingerprint(call, one.context_digest) for call in proposal.calls] for one, proposal, _ in unsure]
    pairs = [pair for (_, _, refs), found in zip(unsure, prints, strict=True) for pair in zip(refs, found, strict=True)]
    stored = lookups.fingerprints(run, [name for pair in pairs for name in (pair[0], keys.conflict_reference(*pair))])
    for (request, proposal, refs), fingerprints in zip(unsure, prints, strict=True):
        positions = [
            position
            for position, (call, ref, fingerprint) in enumerate(zip(proposal.calls, refs, fingerprints, strict=True))
            if call.sent_id is None
            and fingerprint not in (stored.get(ref), stored.get(keys.conflict_reference(ref, fingerprint)))
        ]
        if not positions:
            continue
        same, number = ({}, 0) if proposal.id else _same_response(run, request, proposal, fingerprints)
        mark = keys.response_mark(proposal.calls, proposal.id or number)
        for position in positions:
            refs[position] = same.get(position) or keys.unnamed_reference(refs[position], mark)


def _same_response(
    run: Run, request: Request, proposal: Proposal, fingerprints: list[str]
) -> tuple[dict[int, str], int]:
    """With no response ID either: the stored calls that it replays, by position, and a number for the rest."""
    earlier = queries.unnumbered_of_request(run, request.tenant, request.principal, request.request_id)
    responses: dict[str, list[Record]] = {}
    for record in earlier:
        responses.setdefault(record.turn_id or record.ref, []).append(record)
    proposed = list(zip([call.call_id for call in proposal.calls], fingerprints, strict=True))
    equal = [calls for calls in responses.values() if [(one.call_id, one.fingerprint) for one in calls] == proposed]
    if not equal:
        return {}, 0
    latest = dict(enumerate(equal[-1]))
    if not any(record.status in OPEN for record in latest.values()):
        # A poll must be fresh, and reading again harms no retry.
        latest = {place: record for place, record in latest.items() if record.effect != Effect.READ or record.approved}
    others = [one for one in earlier if one.seq > equal[-1][-1].seq and (one.call_id, one.fingerprint) not in proposed]
    if others and any(record.status not in OPEN for record in latest.values()):
        raise InvalidResponse(_AMBIGUOUS, code="ambiguous_response")
    return {place: record.ref for place, record in latest.items()}, len(earlier)
