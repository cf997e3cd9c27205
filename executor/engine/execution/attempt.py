"""One attempt at a claimed call: check the lease, run the tool, redact, commit."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from executor.calls import Effect
from executor.engine.answering import endings
from executor.engine.claim.plan import Plan
from executor.engine.execution import reports
from executor.engine.execution.completer import Choose, record_until_settled
from executor.engine.execution.invoke import Invocation, NotStarted
from executor.engine.process.engine import Engine
from executor.engine.process.slots import Slot
from executor.engine.runtime import faults
from executor.engine.runtime.callers import Caller
from executor.errors import Unknown
from executor.ledger.calls.records import Record
from executor.ledger.calls.tool_transaction import ToolTransaction, tool_transaction
from executor.ledger.calls.transitions import Applied, Transition
from executor.telemetry import spans

_USABLE = 0.9  # of a lease; the rest allows for the moments between the check and the tool's first line


def start(engine: Engine, slot: Slot, record: Record, plan: Plan, caller: Caller) -> None:
    """`record` is the call as its claim left it."""
    slot.token = record.token
    kind = _TransactionalAttempt if plan.tool.effect is Effect.TRANSACTIONAL else _Attempt
    kind(engine, slot, record, plan.tool, plan.tool.body, plan.arguments, plan.context).start(caller)


class _Attempt(Invocation):
    def interrupt(self) -> None:
        """Only a read is cancelled: any other tool's late result is the best word on its effect."""
        if self.tool.effect is Effect.READ:
            super().interrupt()

    def surroundings(self) -> AbstractContextManager[object]:
        record = self.record
        faults.reach("claimed", record.ref)
        if self.late or time.monotonic() - self.slot.renewed_at > self.engine.settings.lease_seconds * _USABLE:
            raise NotStarted
        return spans.running(record.trace, record.tool, record.call_id, record.ref, record.attempts)

    def ended(self, value: Any, error: BaseException | None, may_block: bool) -> None:
        choose = self._chooser(value, error)
        move = choose(self.record)
        assert move
        self.engine.changes.moves.post([move], partial(self._posted, move, choose), may_block=may_block)

    def ended_late(self, value: Any, error: BaseException | None) -> None:
        record_until_settled(self.engine, self.record, self._chooser(value, error))

    def _chooser(self, value: Any, error: BaseException | None) -> Choose:
        faults.reach("returned", self.record.ref)
        report = reports.report(self, value, error)
        pause = self.engine.settings.retry_seconds
        return partial(endings.after_attempt, token=self.record.version, report=report, first_pause=pause)

    def _posted(self, move: Transition, choose: Choose, answer: Sequence[Applied] | Exception) -> None:
        if isinstance(answer, Exception):
            self.engine.threads.run(partial(self._insist, self.record, choose, move))
        elif not answer[0].won:
            self.engine.threads.run(partial(self._insist, answer[0].record, choose, None))
        else:
            self.release()

    def _insist(self, record: Record, choose: Choose, move: Transition | None) -> None:
        """The slot stays taken meanwhile, so the lease is renewed and the results in memory are bounded."""
        try:
            record_until_settled(self.engine, record, choose, move)
        finally:
            self.release()


class _TransactionalAttempt(_Attempt):
    """A success commits with the tool's writes, or not at all. Every other ending is recorded after the rollback."""

    _transaction: ToolTransaction | None = None

    @property
    def on_loop(self) -> bool:
        return False  # `ctx.db` blocks: on a shared loop, a wait for a lock would stop the tool that holds it

    def call(self, db: Any = None) -> tuple[Transition, Applied]:
        engine = self.engine
        with tool_transaction(engine.database, self.record.version, self.timeout, engine.settings.lease_seconds) as open_:
            self._transaction = open_
            try:
                value = super().call(open_.connection)
                value = asyncio.run(value) if self.function.is_async else value
            finally:
                self._transaction = None
            faults.reach("returned", self.record.ref)
            report = reports.report(self, value, None)
            if report.kind is not endings.Kind.HAPPENED:
                raise Unknown(report.text)  # rolls back, and is recorded as any other exception
            move = endings.succeed(self.record, report)
            moved = open_.finish(move)
            if moved.won:
                faults.reach("written", self.record.ref)
                open_.commit()  # if the reply is lost this raises, and the guard on the next move finds out
            return move, moved

    def ended(self, value: Any, error: BaseException | None, may_block: bool) -> None:
        if error is None:
            self._announce(*value)
        else:
            super().ended(value, error, may_block)

    def ended_late(self, value: Any, error: BaseException | None) -> None:
        if error is None:
            self._announce(*value)

    def interrupt(self) -> None:
        if transaction := self._transaction:
            transaction.interrupt()

    def _announce(self, move: Transition, moved: Applied) -> None:
        self.engine.changes.note([move], [moved])
        self.release()
        self.engine.changes.spread([moved])
