"""The three ways to a turn: submit it to workers, execute it here, or pick it up again."""

import json
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from executor import keys
from executor.calls import OPEN, JsonObject
from executor.engine.admission import insert, naming
from executor.engine.process.call import Origin
from executor.engine.process.engine import Engine
from executor.engine.requests import Request, read_request, read_timeout
from executor.engine.runtime.callers import Caller
from executor.engine.waiting import waiter
from executor.engine.waiting.driver import Driver
from executor.errors import ExecutorError, NotFound
from executor.formats import Proposal, stored
from executor.ledger.calls import lookups
from executor.ledger.calls.records import Record
from executor.ledger.reporting import queries
from executor.telemetry import spans

_LONGEST_QUIET = 0.05
_STORE_SECONDS = 2.0  # even with no time to wait for tools, the calls must be stored


class TurnState(NamedTuple):
    """A response's calls as they were last seen."""

    proposal: Proposal
    records: Sequence[Record]
    replayed: Sequence[bool]
    submitted_at: float = 0
    rows: Sequence[JsonObject] = ()  # of an unfinished `execute`, which a later wait goes on with


async def submit(engine: Engine, caller: Caller, items: Iterable[tuple[Any, Mapping[str, Any]]]) -> list[TurnState]:
    """Every response is read before any is stored, so a bad one refuses them all."""
    with spans.accepting("submit") as trace:
        read = []
        for position, (response, options) in enumerate(items):
            try:
                read.append(await _read(engine, caller, response, options))
            except ExecutorError as error:
                if position == 0:
                    raise
                raise type(error)(f"Item {position}: {error.message}", code=error.code) from None
        return await caller.enter(engine.threads, partial(_submit, engine, read, trace), math.inf)


async def _submit(
    engine: Engine, read: Sequence[tuple[Request, Proposal]], trace: str | None, caller: Caller
) -> list[TurnState]:
    await _learn_tools(engine, caller, [proposal for _, proposal in read])
    submissions = [
        insert.prepare(engine, request, proposal, refs, trace, here=False)
        for (request, proposal), refs in zip(read, await naming.references(engine, caller, read), strict=True)
    ]
    began = time.monotonic()
    await insert.accept(engine, caller, submissions)
    return [TurnState(one.proposal, one.records, one.replayed, began) for one in submissions]


async def execute(
    engine: Engine, caller: Caller, response: Any, options: Mapping[str, Any], timeout: float | None
) -> TurnState:
    seconds = read_timeout(timeout)
    with spans.accepting("execute") as trace:
        request, proposal = await _read(engine, caller, response, options)
        if not proposal.calls:
            return TurnState(proposal, [], [])
        if engine.policy_cache.cached is None:  # an embedded ledger's start does not count against the timeout
            await caller.offload(engine.offloads, lambda: engine.database.url)
        work = partial(_execute, engine, request, proposal, trace, seconds)
        return await caller.enter(engine.threads, work, max(seconds + waiter.LAST_LOOK_SECONDS, _STORE_SECONDS))


async def _execute(
    engine: Engine, request: Request, proposal: Proposal, trace: str | None, seconds: float, caller: Caller
) -> TurnState:
    began = time.monotonic()
    if engine.policy_cache.cached is None:
        await caller.offload(engine.offloads, engine.policy_cache.refresh)
    await _learn_tools(engine, caller, [proposal])
    [refs] = await naming.references(engine, caller, [(request, proposal)])
    if engine.replays.expects(refs) and (settled := await _replay(engine, caller, request, proposal, refs)):
        return TurnState(proposal, settled, [True] * len(refs))
    submission = insert.prepare(engine, request, proposal, refs, trace, here=True)
    watch = submission.watch = engine.watchers.add([row["ref"] for row in submission.admission.rows])
    try:
        insert.ask_for_claims(engine, submission, Origin(caller, watch))
        await insert.accept(engine, caller, [submission], quiet_for=min(seconds / 10, _LONGEST_QUIET))
        engine.watchers.update_one(watch, submission.records)
        refs = [record.ref for record in submission.records]
        records = [watch.records[ref] for ref in refs]
        if any(map(waiter.may_change, records)):
            driver = Driver(engine, caller, watch, submission.admission.rows)
            records = await waiter.follow(engine, caller, watch, refs, began + seconds - time.monotonic(), driver)
    finally:
        engine.watchers.remove(watch)
    engine.replays.remember(refs)
    unfinished = any(record.status in OPEN for record in records)
    return TurnState(proposal, records, submission.replayed, rows=submission.admission.rows if unfinished else ())


def pick_up(engine: Engine, request: Request) -> TurnState:
    """The model's own output is not stored, so it is rebuilt from the calls, with their arguments redacted."""
    run = engine.database.run
    latest = queries.latest_of_request(run, request.tenant, request.principal, request.request_id, request.turn)
    if latest is None:
        raise NotFound("No call has that request ID, principal, tenant and turn. Check all four.")
    records = lookups.turns(run, {latest.turn_id: 0}).get(latest.turn_id) if latest.turn_id else None
    records = records or [latest]
    calls = [stored.call(one.wire, one.call_id, one.tool, json.loads(one.arguments or "{}")) for one in records]
    return TurnState(stored.proposal(latest.wire, calls), records, [True] * len(records))


async def _read(engine: Engine, caller: Caller, response: Any, options: Mapping[str, Any]) -> tuple[Request, Proposal]:
    request = read_request(options, engine.limits)
    if isinstance(response, insert.Part):
        return request, response
    return request, await caller.parse(response, engine.limits, request.salt)


async def _replay(
    engine: Engine, caller: Caller, request: Request, proposal: Proposal, refs: Sequence[str]
) -> list[Record] | None:
    """The stored calls, if they are these very ones and all have settled. That takes a read, and no checks."""
    found = []
    for record, call in zip(await waiter.read(engine, caller, refs), proposal.calls, strict=True):
        if (
            not record
            or waiter.may_change(record)
            or record.fingerprint != keys.fingerprint(call, request.context_digest)
        ):
            return None
        found.append(record)
    for record in found:
        engine.replays.count(engine.catalog.label(record.tool))
    return found


async def _learn_tools(engine: Engine, caller: Caller, proposals: Sequence[Proposal]) -> None:
    """Workers say which queue a tool of theirs has, and which of its fields are secret."""
    catalog = engine.catalog
    if catalog.stale and any(call.name not in catalog.tools for proposal in proposals for call in proposal.calls):
        await caller.offload(engine.offloads, catalog.published)
