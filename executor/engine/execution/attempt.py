"""One attempt at a claimed call: check the lease, run the tool, and redact what it gives."""

import asyncio
import time
from contextlib import AbstractContextManager
from typing import Any

from executor.calls import Effect
from executor.engine.answering import endings
from executor.engine.answering.endings import Report
from executor.engine.execution import completer, reports
from executor.engine.execution.invoke import Invocation, NotStarted
from executor.engine.process.call import Call
from executor.engine.process.engine import Engine
from executor.engine.runtime import faults
from executor.engine.runtime.threads import on_event_loop
from executor.errors import Unknown
from executor.ledger.calls.tool_transaction import ToolTransaction, tool_transaction
from executor.ledger.calls.transitions import Applied
from executor.telemetry import spans

_USABLE = 0.9  # of a lease; the rest allows for the moments between the check and the tool's first line


async def run(engine: Engine, call: Call) -> Report | None:
    """What the attempt proves about its effect. None if a transactional tool has committed that already."""
    kind = _TransactionalAttempt if call.plan.tool.effect is Effect.TRANSACTIONAL else _Attempt
    attempt = kind(engine, call)
    value, error = await attempt.run(call.origin.caller)
    if on_event_loop() and not reports.is_small(value if error is None else error):
        await engine.threads.switch()  # or redacting it would stall the loop
    return attempt.report(value, error)


class _Attempt(Invocation):
    def __init__(self, engine: Engine, call: Call) -> None:
        plan = call.plan
        super().__init__(engine, call.record, plan.tool, plan.tool.body, plan.arguments, plan.context)
        assert call.slot
        self._slot = call.slot
        self._slot.token = call.record.token

    def interrupt(self) -> None:
        """Only a read is cancelled: any other tool's late result is the best word on its effect."""
        if self.tool.effect is Effect.READ:
            super().interrupt()

    def surroundings(self) -> AbstractContextManager[object]:
        record = self.record
        faults.reach("claimed", record.ref)
        if time.monotonic() - self._slot.renewed_at > self.engine.settings.lease_seconds * _USABLE:
            raise NotStarted
        return spans.running(record.trace, record.tool, record.call_id, record.ref, record.attempts)

    def report(self, value: Any, error: BaseException | None) -> Report | None:
        faults.reach("returned", self.record.ref)
        return reports.report(self, value, error)

    async def ended_late(self, value: Any, error: BaseException | None) -> None:
        await completer.complete(self.engine, self.record, self.report(value, error))


class _TransactionalAttempt(_Attempt):
    """A success commits with the tool's writes, or not at all. Every other ending is recorded after the rollback."""

    _transaction: ToolTransaction | None = None

    @property
    def on_loop(self) -> bool:
        return False  # `ctx.db` blocks: on a shared loop, a wait for a lock would stop the tool that holds it

    def call(self, db: Any = None) -> Applied:
        database, lease = self.engine.database, self.engine.settings.lease_seconds
        with tool_transaction(database, self.record.version, self.timeout, lease) as transaction:
            self._transaction = transaction
            try:
                value = super().call(transaction.connection)
                value = asyncio.run(value) if self.function.is_async else value
            finally:
                self._transaction = None
            faults.reach("returned", self.record.ref)
            report = reports.report(self, value, None)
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
