"""Asking the other side what became of an `unknown` call."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from executor.calls import Status
from executor.engine.answering import endings
from executor.engine.execution import reports
from executor.engine.execution.completer import record_until_settled
from executor.engine.execution.invoke import Invocation
from executor.engine.process.engine import Engine
from executor.engine.runtime.callers import Caller
from executor.errors import InvalidArguments
from executor.ledger.calls import lookups
from executor.ledger.calls.records import Record
from executor.ledger.calls.transitions import Transition
from executor.telemetry.logs import log

MOST_CHECKS = 100  # some three days, at an hour apart; after that it is a person's to resolve


def sweep(engine: Engine, caller: Caller) -> None:
    tools = [tool.name for tool in engine.catalog.tools.values() if tool.reconciler]
    if tools and (room := engine.slots.free):
        reconcile(engine, lookups.overdue(engine.database.run, Status.UNKNOWN, tools=tools, limit=room), caller)


def is_due(engine: Engine, record: Record) -> bool:
    tool = engine.catalog.tools.get(record.tool)
    return record.status == Status.UNKNOWN and record.overdue and bool(tool and tool.reconciler)


def reconcile(engine: Engine, records: Sequence[Record], caller: Caller) -> None:
    """The next check's time is committed first, so that one process asks and a crash loses nothing."""
    for record in records:
        if not (record.raw and is_due(engine, record) and (slot := engine.slots.take(record.ref))):
            continue
        tool = engine.catalog.tools[record.tool]
        proposed, context = json.loads(record.raw)
        assert tool.reconciler
        try:
            [moved] = engine.changes.make([_check(engine, record)])
            if moved.won:
                arguments = tool.validate(proposed, record.defaults)
                _Check(engine, slot, moved.record, tool, tool.reconciler, arguments, context).start(caller)
                slot = None
        except InvalidArguments:
            log().warning("reconciler_cannot_read_arguments", reference=record.ref, tool=tool.name)
        finally:
            if slot:
                engine.slots.release(slot)


def _check(engine: Engine, record: Record) -> Transition:
    checks = record.checks + 1
    due = endings.pause(engine.settings.retry_seconds, checks) if checks < MOST_CHECKS else None
    changes = {"checks": checks, "answer": record.answer, "code": record.code}
    return Transition(record, Status.UNKNOWN, "reconciler_asked", changes, due=due)


def _is_nothing(found: Any) -> bool:
    """An empty search result, a count of zero or False says "not found" as much as None does."""
    with suppress(Exception):  # some values, such as arrays, have no truth
        return not found
    return False


class _Check(Invocation):
    def ended(self, value: Any, error: BaseException | None, may_block: bool) -> None:
        self.engine.threads.run(partial(self.ended_late, value, error))

    def ended_late(self, value: Any, error: BaseException | None) -> None:
        try:
            if error is not None or not _is_nothing(value):
                choose = partial(endings.after_check, report=reports.report(self, value, error))
                record_until_settled(self.engine, self.record, choose)
        finally:
            self.release()
