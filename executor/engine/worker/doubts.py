"""Settling `unknown` calls. Each check asks the tool's reconciler, and then tries the call again if its key allows."""

import json
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from executor.calls import DEFAULT_QUEUE, JsonObject, Status
from executor.engine.answering import endings
from executor.engine.claim import checks, steps
from executor.engine.execution import completer
from executor.engine.execution.inquiries import Inquiry, Repeat
from executor.engine.process import blockers, order
from executor.engine.process.call import Call, Origin
from executor.engine.process.engine import Engine
from executor.engine.process.plan import MissingContext, make_plan
from executor.engine.runtime.callers import Caller
from executor.engine.runtime.continuations import spawn
from executor.errors import DatabaseUnavailable, InvalidArguments
from executor.ledger.calls import lookups, permits, scheduling
from executor.ledger.calls.permits import Permit
from executor.ledger.calls.records import Record
from executor.ledger.calls.scheduling import Delay
from executor.ledger.calls.transitions import Applied, Transition, apply_if_unchanged
from executor.ledger.connection.database import Run
from executor.telemetry.logs import log
from executor.tools import Tool

MOST_CHECKS = 100  # some three days, at an hour apart; after that it is a person's to resolve
_REST_SECONDS = 1.0


class Sweeper:
    """A worker's look for due checks. While it finds some, it looks again as each one ends."""

    def __init__(self, engine: Engine, queues: Collection[str]) -> None:
        self._engine = engine
        self._queues = queues
        self._caller = Caller()
        self._looking = threading.Lock()
        self._resting: dict[str, float] = {}  # the tools whose checks cannot start just now, and until when

    def sweep(self) -> None:
        if self._looking.acquire(blocking=False):
            try:
                while self._start_some():
                    continue
            finally:
                self._looking.release()

    def _start_some(self) -> bool:
        engine, now = self._engine, time.monotonic()
        tools = [
            tool
            for tool in engine.catalog.tools.values()
            if (tool.reconciler or tool.retries_in_doubt) and engine.slots.room_for_checks(tool)
            if self._resting.get(tool.name, 0) < now
            # Only its own queue's workers run a tool, and a check that another made would put their retry off.
            if not tool.retries_in_doubt or (tool.queue or DEFAULT_QUEUE) in self._queues
        ]
        reconciled = [tool.name for tool in tools if tool.reconciler]
        retried = [tool.name for tool in tools if tool.retries_in_doubt]
        if not tools:
            return False
        owners = {tool.name: engine.catalog.application(tool) for tool in tools}
        most = max(map(engine.slots.room_for_checks, tools))
        due = lookups.due_for_check(engine.database.run, reconciled, retried, owners, list(engine.slots.taken), most)
        return sum(_start(engine, record, self._caller, self._ended) for record in due) > 0

    def _ended(self, tool: str, had_turn: bool) -> None:
        if not had_turn:
            self._resting[tool] = time.monotonic() + _REST_SECONDS
        with suppress(DatabaseUnavailable):
            self.sweep()


def is_due(engine: Engine, record: Record) -> bool:
    tool = engine.catalog.tools.get(record.tool)
    return record.status == Status.UNKNOWN and record.overdue and bool(tool and tool.reconciler)


def reconcile(engine: Engine, records: Sequence[Record], caller: Caller) -> None:
    """For `execute`, which asks reconcilers as a worker does, and leaves the retries to workers."""
    for record in records:
        if record.raw and is_due(engine, record):
            _start(engine, record, caller, None)


def _start(engine: Engine, record: Record, caller: Caller, then: Callable[[str, bool], None] | None) -> bool:
    async def check(call: Call) -> None:
        had_turn = False
        try:
            await engine.threads.switch()
            with suppress(DatabaseUnavailable):  # it is still due
                had_turn = await _Check(engine, call).run(may_retry=then is not None)
        finally:
            engine.release(call)
        if then:
            then(record.tool, had_turn)

    if slot := engine.slots.take(record.ref, checks=engine.catalog.tools[record.tool]):
        spawn(check(Call(record, Origin(caller), order.FIRST, slot)))
    return slot is not None


class _Check:
    """The next check's time is committed first, so that one process makes it and a crash loses nothing."""

    def __init__(self, engine: Engine, call: Call) -> None:
        assert call.record.raw
        self._engine, self._call = engine, call
        self._tool: Tool[Any, Any] = engine.catalog.tools[call.record.tool]
        self._proposed, self._context = json.loads(call.record.raw)
        number = call.record.checks + 1
        self._counted = {"checks": number}
        self._next = endings.pause(engine.settings.retry_seconds, number) if number < MOST_CHECKS else None

    async def run(self, may_retry: bool) -> bool:
        """Says whether the call has had its turn. If not, it is still due."""
        if self._tool.reconciler and not await self._ask():
            return False
        record = self._call.record
        if may_retry and record.retrying and record.status == Status.UNKNOWN:
            return await self._retry() or self._tool.reconciler is not None
        return True

    async def _ask(self) -> bool:
        engine, tool = self._engine, self._tool
        assert tool.reconciler
        permit = self._begin("reconciler", self._transition("reconciler_asked"))
        if permit is None:
            return False
        try:
            arguments = tool.validate(self._proposed, self._call.record.defaults)
        except InvalidArguments:
            log().warning("reconciler_cannot_read_arguments", reference=permit.ref, tool=tool.name)
            engine.give_up(permit)
            return True
        inquiry = Inquiry(engine, self._call.record, tool, tool.reconciler, arguments, self._context)
        self._call.record = await inquiry.settle(self._call.origin.caller, permit)
        return True

    async def _retry(self) -> bool:
        engine, call = self._engine, self._call
        snapshot = engine.policy_cache.refresh()
        if snapshot.pause_of(call.record.tool, self._tool.effect):
            return False
        try:
            call.checked = make_plan(call.record, self._tool, self._proposed, self._context, snapshot, engine.settings)
        except (InvalidArguments, MissingContext):
            return await self._stop("invalid_arguments")
        if objection := self._objection():
            return await self._stop(objection)
        if refusal := await checks.authorize(engine, call):
            await engine.threads.switch()
            if isinstance(refusal, Transition) and refusal.changes["code"] == "not_authorized":
                return await self._stop("not_authorized")
            return engine.writer.write([self._transition("retry_put_off", code="authorize_failed")])[0].won
        await engine.threads.switch()
        began, attempt = time.monotonic(), {"attempts": call.record.attempts + 1}
        permit = self._begin("retry", self._transition("retried", attempt, policy=snapshot.version))
        if permit is None:
            return False
        repeat = Repeat(engine, call.record, call.plan, began)
        record = await repeat.settle(call.origin.caller, permit)
        if repeat.asked_to_wait and self._next and record.version == permit.token:
            engine.writer.delay([Delay(record, max(repeat.asked_to_wait, self._next))])
        return True

    def _objection(self) -> str | None:
        call, tool, record = self._call, self._tool, self._call.record
        if doubt := checks.unsafe_to_repeat(record, tool, self._engine.settings):
            return doubt[0]
        if not tool.retries_in_doubt:
            return "effect_changed"
        if self._next is None or (tool.retry_for and endings.tried_for(record) >= tool.retry_for):
            return "tried_enough"
        if call.plan.verdict.decision == "deny" or steps.needs_approval(call):
            return "not_allowed"
        crashes = record.crashes + permits.of_call(self._engine.database.run, record.ref).crashed_retries
        return "crashes" if crashes >= (record.max_attempts or 0) else None

    async def _stop(self, code: str) -> bool:
        await completer.settle(self._engine, self._call.record, partial(endings.stop_retrying, code=code))
        await self._engine.threads.switch()
        return True

    def _transition(self, kind: str, changes: JsonObject | None = None, **options: Any) -> Transition:
        return endings.still_unknown(self._call.record, kind, self._counted | (changes or {}), self._next, **options)

    def _begin(self, kind: Literal["reconciler", "retry"], transition: Transition) -> Permit | None:
        engine, record = self._engine, self._call.record
        permit = Permit(transition.version, kind, record.ref, record.tool)

        def work(run: Run) -> Applied | None:
            """Run again after a lost reply, it finds its own permit."""
            if not permits.exists(run, permit.token) and not self._has_room(run):
                return None
            [applied] = apply_if_unchanged(run, [transition])
            if applied.won:
                permits.add(run, permit, engine.settings.lease_seconds)
            return applied

        applied = engine.database.transact(work)
        if applied is None or not engine.writer.announce([applied])[0].won:
            return None
        engine.slots.permits[permit.token] = permit
        self._call.record = applied.record
        return permit

    def _has_room(self, run: Run) -> bool:
        """Checks get half of a cap at most. The only place of a cap of one goes to a waiting call first."""
        if permits.of_call(run, self._call.record.ref).is_busy:
            return False
        if not (cap := self._tool.max_concurrency):
            return True
        scheduling.lock(run, [line := blockers.cap_name(self._tool.name)])
        used = permits.usage(run, self._tool.name)
        return used.running < cap and (used.checks < cap // 2 or (cap == 1 and line not in scheduling.lines(run)))
