"""One check of an `unknown` call: ask its reconciler, and then try it again if its key allows."""

import json
import time
from functools import partial
from typing import Any, Literal

from executor.calls import JsonObject, Status
from executor.engine.answering import endings
from executor.engine.claim import checks, steps
from executor.engine.execution import completer
from executor.engine.execution.inquiries import Inquiry, Repeat
from executor.engine.execution.invoke import Invocation
from executor.engine.process import blockers
from executor.engine.process.call import Call
from executor.engine.process.engine import Engine
from executor.engine.process.plan import MissingContext, make_plan
from executor.engine.process.policy_cache import PolicySnapshot
from executor.errors import InvalidArguments
from executor.ledger.calls import permits, scheduling
from executor.ledger.calls.permits import Permit
from executor.ledger.calls.scheduling import Delay
from executor.ledger.calls.transitions import Applied, Transition, apply_if_unchanged, new_version
from executor.ledger.connection.database import Run
from executor.telemetry.logs import log
from executor.tools import Tool

MOST_CHECKS = 100  # some three days, at an hour apart; after that it is a person's to resolve


class Check:
    """The next check's time is committed first, so that one process makes it and a crash loses nothing."""

    def __init__(self, engine: Engine, call: Call) -> None:
        assert call.record.raw
        self.must_wait = False  # it is still due, but cannot start: its tool is paused, or its cap is reached
        self._has_begun = False
        self._engine, self._call = engine, call
        self._tool: Tool[Any, Any] = engine.catalog.tools[call.record.tool]
        self._proposed, self._context = json.loads(call.record.raw)
        number = call.record.checks + 1
        self._counted = {"checks": number}
        self._next = endings.pause(engine.settings.retry_seconds, number) if number < MOST_CHECKS else None

    async def run(self, may_retry: bool) -> None:
        if self._tool.reconciler:
            await self._ask()
            if not self._has_begun:
                return
        if may_retry and self._call.record.retrying and self._call.record.status == Status.UNKNOWN:
            await self._retry()

    async def _ask(self) -> None:
        engine, tool = self._engine, self._tool
        assert tool.reconciler
        permit = self._begin("reconciler", self._transition("reconciler_asked"))
        if permit is None:
            return
        try:
            arguments = tool.validate(self._proposed, self._call.record.defaults)
        except InvalidArguments:
            log().warning("reconciler_cannot_read_arguments", reference=permit.ref, tool=tool.name)
            engine.give_up(permit)
            return
        inquiry = Inquiry(engine, self._call.record, tool, tool.reconciler, arguments, self._context)
        self._call.record = await inquiry.settle(self._call.origin.caller, permit)

    async def _retry(self) -> None:
        engine, call = self._engine, self._call
        snapshot = engine.policy_cache.refresh()
        if snapshot.pause_of(call.record.tool, self._tool.effect):
            self.must_wait = not self._has_begun
            return
        objection = self._objection(snapshot)
        if objection is None and (refusal := await checks.authorize(engine, call, self._count_stuck_hook)):
            objection = refusal.changes["code"] if isinstance(refusal, Transition) else "authorize_failed"
        await engine.threads.switch()
        if objection == "authorize_failed":
            engine.writer.write([self._transition("retry_put_off", code=objection)])
        elif objection:
            await completer.settle(engine, call.record, partial(endings.stop_retrying, code=objection))
        else:
            await self._repeat()

    def _count_stuck_hook(self, hook: Invocation) -> None:
        hook.go_on_counting(Permit(new_version(), "reconciler", hook.record.ref, hook.record.tool))

    async def _repeat(self) -> None:
        engine, call = self._engine, self._call
        began, attempt = time.monotonic(), {"attempts": call.record.attempts + 1}
        permit = self._begin("retry", self._transition("retried", attempt, policy=call.plan.policy_version))
        if permit is None:
            return
        repeat = Repeat(engine, call.record, call.plan, began)
        record = await repeat.settle(call.origin.caller, permit)
        if repeat.asked_to_wait and self._next and record.version == permit.token:
            engine.writer.delay([Delay(record, max(repeat.asked_to_wait, self._next))])

    def _objection(self, snapshot: PolicySnapshot) -> str | None:
        """Why it may not be tried again, ever. With none, the call has its plan."""
        call, tool, record = self._call, self._tool, self._call.record
        try:
            call.checked = make_plan(record, tool, self._proposed, self._context, snapshot, self._engine.settings)
        except (InvalidArguments, MissingContext):
            return "invalid_arguments"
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

    def _transition(self, kind: str, changes: JsonObject | None = None, **options: Any) -> Transition:
        return endings.still_unknown(self._call.record, kind, self._counted | (changes or {}), self._next, **options)

    def _begin(self, kind: Literal["reconciler", "retry"], transition: Transition) -> Permit | None:
        engine, record = self._engine, self._call.record
        permit = Permit(transition.version, kind, record.ref, record.tool, record.serial if kind == "retry" else None)

        def work(run: Run) -> Applied | None:
            """Run again after a lost reply, it finds its own permit."""
            if not permits.exists(run, permit.token) and not self._has_room(run):
                return None
            [applied] = apply_if_unchanged(run, [transition])
            if applied.won:
                permits.add(run, permit, engine.settings.lease_seconds)
            return applied

        applied = engine.database.transact(work)
        self.must_wait = applied is None and not self._has_begun
        if applied is None or not engine.writer.announce([applied])[0].won:
            return None
        engine.slots.permits[permit.token] = permit
        self._call.record, self._has_begun = applied.record, True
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
