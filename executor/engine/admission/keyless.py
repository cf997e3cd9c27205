"""A call that comes with no key: decide whether it repeats an earlier one, and so which request it belongs to.

The intent alone stops a second effect, but it is taken only at the claim. A repeat must also find a call that has
not got that far, or it would ask for a second approval and never run the first.
"""

import json
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from executor import keys
from executor.calls import OPEN, Effect, ProposedCall, Status
from executor.engine.answering import answers
from executor.engine.process.engine import Engine
from executor.engine.requests import RequestOptions
from executor.engine.runtime.callers import Caller
from executor.errors import DatabaseUnavailable, InvalidArguments
from executor.ledger.calls import keyless_requests, lookups, repeats
from executor.ledger.calls.records import Record

# Executes or submits one call. Returns it once it has ended or waits for a person, and whether it was stored before.
Perform = Callable[[ProposedCall, RequestOptions], Awaitable[tuple[Record, bool]]]


async def call(
    engine: Engine, caller: Caller, proposed: ProposedCall, principal: str, tenant: str | None, perform: Perform
) -> Record:
    equals = await caller.offload(engine.offloads, partial(_Equals, engine, proposed, principal, tenant))
    window = engine.settings.mcp_window_seconds
    while True:
        request_id, earlier = await caller.offload(engine.offloads, equals.find)
        options = RequestOptions(request_id=request_id, principal=principal, tenant=tenant, same_within=window)
        if earlier is None or earlier.fingerprint == keys.fingerprint(proposed, earlier.context_digest):
            record, joined = await perform(proposed, options)
        elif earlier.raw:  # equal, but spelled another way, which under its key would be a conflict
            record, joined = await perform(replace(proposed, arguments=json.loads(earlier.raw)[0]), options)
        else:
            record, joined = earlier, True
        if record.code != "key_conflict":  # else a racer stored its own spelling first
            break
    collects = await caller.offload(engine.offloads, partial(equals.answered, record, joined=joined))
    # The caller that was told to wait for a person gets the plain result, if it is fresh. Any other only shares it.
    is_fresh = collects and record.approved and earlier is not None and earlier.status in OPEN
    if joined and not is_fresh and record.status in (Status.SUCCEEDED, Status.FAILED):
        return _as_duplicate(record, equals.always_runs)
    return record


def _as_duplicate(first: Record, runs_again: bool) -> Record:
    """The answer to a repeat that joined the first call, and so has no row of its own."""
    message, shown = answers.duplicate(first, "duplicate", with_result=True, runs_again=runs_again)
    answer = answers.refusal(first.ref, Status.DUPLICATE, "duplicate", message, **shown)
    return first._replace(status=Status.DUPLICATE, answer=answer, related=first.ref, related_status=first.status)


class _Equals:
    """One principal's calls that equal this one. Making it and its methods block."""

    def __init__(self, engine: Engine, proposed: ProposedCall, principal: str, tenant: str | None) -> None:
        catalog = engine.catalog
        if proposed.name not in catalog.tools and catalog.stale:
            catalog.published()
        listing = catalog.find(proposed.name)
        self._run = engine.database.run
        self._seconds = engine.settings.mcp_window_seconds
        self.always_runs = listing is not None and (listing.effect == Effect.READ or listing.repeatable)
        self._hash = keys.intent(tenant, principal, None, proposed.name, _digest(engine, proposed))
        self._reference = partial(keys.reference, tenant, principal, turn=None, call=proposed, position=0)

    def find(self) -> tuple[str, Record | None]:
        """The request to use, and its call if that is stored already."""
        # Random: an ID is shown and logged, and one made from the arguments would let a short secret be guessed.
        fresh = "keyless-" + secrets.token_hex(16)
        named = keyless_requests.request_of(self._run, self._hash)
        while named != fresh:
            if named is not None:
                ref = self._reference(named)
                earlier = lookups.read_whole(self._run, [ref]).get(ref)
                if earlier is None or self._stands(earlier):  # with none, a racer is about to store it, or died
                    return named, earlier
            if self.always_runs:
                break
            named = keyless_requests.name_if_unchanged(self._run, self._hash, fresh, named)
        return fresh, None

    def answered(self, record: Record, *, joined: bool) -> bool:
        """A caller that was told to wait is owed the ending once. Says whether this caller is the one to collect it."""
        with suppress(DatabaseUnavailable):  # the answer in hand matters more, and no effect depends on this
            if record.status in OPEN:
                if self.always_runs:
                    named = keyless_requests.request_of(self._run, self._hash)
                    keyless_requests.name_if_unchanged(self._run, self._hash, record.request_id, named)
            elif joined and record.status != Status.UNKNOWN:
                return keyless_requests.forget_if_unchanged(self._run, self._hash, record.request_id)
        return False

    def _stands(self, earlier: Record) -> bool:
        """Whether a repeat is that same operation. If not, it is a new call, and the rules on repeats decide it."""
        if earlier.finished_at is None or earlier.status == Status.UNKNOWN:
            return True
        is_owed = self.always_runs or earlier.code == "cancelled"
        if not is_owed or (earlier.read_at - earlier.finished_at).total_seconds() >= self._seconds:
            return False
        # After other effects, the caller more likely wants this one again than its old result.
        did_something = earlier.status == Status.SUCCEEDED and earlier.effect != Effect.READ
        return not (did_something and repeats.effects_since(self._run, earlier, asked_before=0, across_requests=True))


def _digest(engine: Engine, proposed: ProposedCall) -> str:
    """Of the validated arguments where the tool is here to validate them."""
    tool = engine.catalog.tools.get(proposed.name)
    if tool and proposed.arguments is not None:
        with suppress(InvalidArguments):
            return keys.digest(tool.validate(proposed.arguments).explicit)
    return keys.fingerprint(proposed, "")
