"""The key of a framework's call, and its place in its response's turn.

A call ID is not key enough: `call_0` comes again in a later response, and from every sub-agent. So a call is
- the stored call with its ID in the same response, however it has been edited since: a resume, or a node's retry;
- else the equal call that an earlier release stored under its ID;
- else the equal call with its ID from the same agent and prompt: a retried run. A read that has ended is made afresh;
- else a new call.

All of this is a stored format: a change here would let a stored call run again.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from executor import formats, keys
from executor.calls import OPEN, CallError, JsonObject, Limits, ProposedCall, Status
from executor.engine.admission.insert import Part
from executor.engine.process.engine import Engine
from executor.engine.requests import Request
from executor.ledger.calls import lookups
from executor.ledger.calls.records import Record

_HELD_BACK = CallError("held_back", "The agent framework had not passed it on when a later call of its turn came.")


class Call(NamedTuple):
    id: str
    name: str
    arguments: str | JsonObject  # the model's own text, wherever the framework has kept it
    reused: bool = False  # an earlier response of the conversation had its ID
    old_turn: int | None = None  # see `old_turn`
    refusal: CallError | None = None  # why it is not ours to run


class Response(NamedTuple):
    calls: Sequence[Call]  # those that are not for the application's other tools, as the model proposed them
    scope: Any  # JSON that tells sub-agents apart, and is the same when a run is retried
    mark: Any  # JSON that tells responses apart, and is the same when a run is resumed

    @property
    def turn(self) -> int:
        return _number(self.mark)


class Invoked(NamedTuple):
    """The call at `position`, which the framework's hooks may have edited into `call`."""

    response: Response
    position: int
    call: Call


def alone(call: Call) -> Invoked:
    """A call that other code made, so its ID is all that there is to know it by."""
    return Invoked(Response([call], None, call.id), 0, call)


def old_turn(call_ids: Sequence[str], *marks: str | int | None) -> int | None:
    """The `turn` in the keys of release 0.1, given every call ID up to the response's last."""
    return None if len(set(call_ids)) == len(call_ids) else _number([len(call_ids), *marks])


def read_calls(calls: Sequence[Call], request: Request, limits: Limits) -> list[ProposedCall]:
    items = [{"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments} for c in calls]
    body = {"object": "response", "status": "completed", "output": items}
    return formats.parse(body, limits, salt=request.salt).calls


def place(engine: Engine, request: Request, invoked: Invoked, reads: Collection[str]) -> tuple[Part, Part | None]:
    """The call as the engine takes it and, to be stored first, an earlier side effect that never reached us."""
    response, own, edited = invoked
    proposed = read_calls(response.calls, request, engine.limits)
    sent = proposed[own]
    if (edited.name, edited.arguments) != (response.calls[own].name, response.calls[own].arguments):
        [read] = read_calls([edited], request, engine.limits)
        sent = replace(read, call_id=sent.call_id, sent_id=sent.sent_id, positional=sent.positional)
    finder = _Finder(engine, request, response, proposed, reads)
    if refusal := response.calls[own].refusal:  # outside the turn, so it stops none of the others
        return _refused(finder.key(own, refusal.code, response.turn), sent, refusal), None

    ref, known = finder.find(own, sent)
    members, held_back = {}, None
    for position, call in enumerate(proposed):
        if response.calls[position].refusal:
            continue
        if position == own:
            members[ref] = lookups.member(ref, keys.fingerprint(sent, request.context_digest), sent.name)
            continue
        key, record = finder.find(position)
        if record:
            members[key] = lookups.member(key, record.fingerprint, record.tool)
        elif position > own:
            members[key] = lookups.member(key, keys.fingerprint(call, request.context_digest), call.name)
        elif not (known or held_back or call.name in reads):
            # Under a key of its own, since the framework may yet pass the call on.
            held_back = _refused(finder.key(position, _HELD_BACK.code, response.turn), call, _HELD_BACK)
            fingerprint = keys.fingerprint(held_back.calls[0], request.context_digest)
            members[held_back.ref] = lookups.member(held_back.ref, fingerprint, call.name)
    return Part("responses", [sent], [], "", ref=ref, members=[*members.values()]), held_back


class _Finder:
    """Reads, in one statement, every stored call that one of the response's calls could be."""

    def __init__(
        self, engine: Engine, request: Request, response: Response, calls: list[ProposedCall], reads: Collection[str]
    ) -> None:
        self._request, self._response, self._calls, self._reads = request, response, calls, reads
        self._turn = response.turn
        self._scope = keys.digest(response.scope)
        self._asker = request.tenant, request.principal, request.request_id
        self._old, self._new = [], []
        for position, (given, call) in enumerate(zip(response.calls, calls, strict=True)):
            single = replace(call, positional=call.sent_id is None)
            self._old.append(keys.reference(*self._asker, given.old_turn, single, 0))
            self._new.append(self.key(position, self._turn if given.reused or call.sent_id is None else None))
        stored = lookups.of_request(engine.database.run, request.request_id, self._turn, self._old + self._new)
        self._by_ref = {record.ref: record for record in stored}
        self._by_call_id = {
            record.call_id: record
            for record in sorted(stored, key=lambda record: record.principal == request.principal)
            if (record.turn, record.tenant) == (self._turn, request.tenant)
            and record.code not in ("key_conflict", _HELD_BACK.code)
        }

    def key(self, position: int, *more: Any) -> str:
        call = self._calls[position]
        return keys.reference(*self._asker, _number([self._scope, keys.fingerprint(call, ""), *more]), call, position)

    def find(self, position: int, sent: ProposedCall | None = None) -> tuple[str, Record | None]:
        """`sent` is given for the call that is being placed. Its siblings' tools may have another principal."""
        call = self._calls[position]
        record = self._by_call_id.get(call.call_id)
        if record and (sent is None or record.principal == self._request.principal):
            return record.ref, record
        if record := self._by_ref.get(self._old[position]):
            fingerprints = (keys.fingerprint(one, record.context_digest) for one in (call, sent or call))
            if record.fingerprint in fingerprints or (record.tool == call.name and _still_counts(record)):
                return record.ref, record
        record = self._by_ref.get(self._new[position])
        if record and call.name in self._reads and not _still_counts(record):
            return self.key(position, self._turn), None
        return self._new[position], record


def _still_counts(record: Record) -> bool:
    """A run may be paused on it, and be resumed with a history in which we cannot recognise the response."""
    return record.status in OPEN or record.approved or record.status == Status.DENIED


def _refused(ref: str, call: ProposedCall, error: CallError) -> Part:
    return Part("responses", [replace(call, arguments=None, error=error, refused_text=error.code)], [], "", ref=ref)


def _number(value: Any) -> int:
    return int(keys.digest(value)[:13], 16)  # 52 bits, which every JSON reader keeps
