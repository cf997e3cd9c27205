"""One attempt at a claimed call: check the lease, run the tool, and redact what it gives."""

import asyncio
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from executor.calls import Effect
from executor.engine.answering import endings
from executor.engine.answering.endings import Report
from executor.engine.execution import completer, reports
from executor.engine.execution.invoke import Ending, Invocation, NotStarted, Overran
from executor.engine.process.call import Call
from executor.engine.process.engine import Engine
from executor.engine.runtime import faults
from executor.engine.runtime.callers import Caller
from executor.engine.runtime.outages import OUTAGE_PAUSE_SECONDS
from executor.engine.runtime.threads import on_event_loop
from executor.errors import Unknown
from executor.ledger.calls.permits import Permit
from executor.ledger.calls.tool_transaction import LedgerTrouble, ToolTransaction, tool_transaction
from executor.ledger.calls.transitions import Applied
from executor.telemetry import spans

_USABLE = 0.9  # of a lease; the rest allows for the moments between the check and the tool's first line


async def run(engine: Engine, call: Call) -> Report | None:
    """What the attempt proves about its effect. None if a transactional tool has committed that already."""
    kind = _TransactionalAttempt if call.plan.tool.effect is Effect.TRANSACTIONAL else _Attempt
    give_up_at = time.monotonic() + engine.settings.lease_seconds
    while True:
        attempt = kind(engine, call)
        value, error = await attempt.run(call.origin.caller)
        lacks_connection = isinstance(error, LedgerTrouble) and not error.had_begun
        if not lacks_connection or engine.slots.closed or time.monotonic() > give_up_at:
            break
        await engine.threads.switch()
        time.sleep(OUTAGE_PAUSE_SECONDS)
    if isinstance(error, Overran) and (call.plan.serial or call.plan.tool.max_concurrency):
        # Before its call stops being `running`, so that there is no moment at which it does not count.
        await engine.threads.switch()
        record = call.record
        attempt.go_on_counting(Permit(record.version, "overrun", record.ref, record.tool, call.plan.serial))
    if on_event_loop() and not reports.is_small(value if error is None else error):
        await engine.threads.switch()  # or redacting it would stall the loop
    return attempt.report(value, error)


def enter(attempt: Invocation, held_since: float) -> AbstractContextManager[object]:
    """The last step before a tool's first line."""
    record = attempt.record
    faults.reach("claimed", record.ref)
    if time.monotonic() - held_since > attempt.engine.settings.lease_seconds * _USABLE:
        raise NotStarted
    if record.doubt and endings.tried_for(record) >= min(record.key_ttl or 0, attempt.tool.key_ttl):
        raise NotStarted  # its process has stood still since the checks, and the other side has forgotten the key
    attempt.span = spans.attempt(record.trace, record.tool, record.call_id, record.ref, record.attempts)
    return attempt.span.current() if attempt.span else nullcontext()


def leave(attempt: Invocation, value: Any, error: BaseException | None) -> Report:
    faults.reach("returned", attempt.record.ref)
    return reports.report(attempt, value, error)


class _Attempt(Invocation):
    def __init__(self, engine: Engine, call: Call) -> None:
        plan = call.plan
        super().__init__(engine, call.record, plan.tool, plan.tool.body, plan.arguments, plan.context)
        assert call.slot
        self._slot, self._plan = call.slot, plan
        self._slot.token = call.record.token

    def interrupt(self) -> None:
        """Only a read is cancelled: any other tool's late result is the best word on its effect."""
        if self.tool.effect is Effect.READ:
            super().interrupt()

    def surroundings(self) -> AbstractContextManager[object]:
        return enter(self, self._slot.renewed_at)

    def report(self, value: Any, error: BaseException | None) -> Report | None:
        return leave(self, value, error)

    async def ended_late(self, value: Any, error: BaseException | None) -> None:
        await completer.complete(self.engine, self.record, self.report(value, error), self._plan)


class _TransactionalAttempt(_Attempt):
    """A success commits with the tool's writes, or not at all. Every other ending is recorded after the rollback."""

    _transaction: ToolTransaction | None = None
    _has_transaction = False

    async def run(self, caller: Caller) -> Ending:
        value, error = await super().run(caller)
        return value, NotStarted() if isinstance(error, Overran) and not self._has_transaction else error

    @property
    def on_loop(self) -> bool:
        return False  # `ctx.db` blocks: on a shared loop, a wait for a lock would stop the tool that holds it

    def call(self, db: Any = None) -> Applied:
        with tool_transaction(self.engine.database, self.record.version, self.timeout) as transaction:
            self._transaction, self._has_transaction = transaction, True
            try:
                if self.late:  # it waited for its connection
                    raise NotStarted
                value = super().call(transaction.connection)
                value = asyncio.run(value) if self.function.is_async else value
            finally:
                self._transaction = None
            report = leave(self, value, None)
            if report.kind is not endings.Kind.HAPPENED:
                raise Unknown(report.text)  # rolls back, and is recorded as any other exception
            applied = transaction.finish(endings.succeed(self.record, report))
            if applied.won:
                faults.reach("written", self.record.ref)
                transaction.commit()  # if the reply is lost this raises, and the next transition's guard finds out
            return applied

    def report(self, value: Any, error: BaseException | None) -> Report | None:
        if error is not None:
            return super().report(value, error)
        self.engine.writer.announce([value])
        return None

    async def ended_late(self, value: Any, error: BaseException | None) -> None:
        if error is None:
            self.report(value, error)

    def interrupt(self) -> None:
        if transaction := self._transaction:
            transaction.interrupt()
