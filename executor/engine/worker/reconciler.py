"""Asking the other side what became of an `unknown` call."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from executor.calls import Status
from executor.engine.answering import endings
from executor.engine.execution import completer, reports
from executor.engine.execution.invoke import Invocation
from executor.engine.process import order
from executor.engine.process.call import Call, Origin
from executor.engine.process.engine import Engine
from executor.engine.runtime.callers import Caller
from executor.engine.runtime.continuations import spawn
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
    for record in records:
        if record.raw and is_due(engine, record) and (slot := engine.slots.take(record.ref)):
            spawn(_check(engine, Call(record, Origin(caller), order.FIRST, slot)))


async def _check(engine: Engine, call: Call) -> None:
    """The next check's time is committed first, so that one process asks and a crash loses nothing."""
    record, tool = call.record, engine.catalog.tools[call.record.tool]
    assert record.raw and tool.reconciler
    checks = record.checks + 1
    due = endings.pause(engine.settings.retry_seconds, checks) if checks < MOST_CHECKS else None
    changes = {"checks": checks, "answer": record.answer, "code": record.code}
    try:
        won, asked, _ = await engine.writer.claims.submit(
            Transition(record, Status.UNKNOWN, "reconciler_asked", changes, due)
        )
        if won:
            proposed, context = json.loads(record.raw)
            check = _Check(engine, asked, tool, tool.reconciler, tool.validate(proposed, record.defaults), context)
            ending = await check.run(call.origin.caller)
            await engine.threads.switch()
            await check.ended_late(*ending)
    except InvalidArguments:
        log().warning("reconciler_cannot_read_arguments", reference=record.ref, tool=tool.name)
    finally:
        engine.release(call)


def _is_nothing(found: Any) -> bool:
    """An empty search result, a count of zero or False says "not found" as much as None does."""
    with suppress(Exception):  # some values, such as arrays, have no truth
        return not found
    return False


class _Check(Invocation):
    async def ended_late(self, value: Any, error: BaseException | None) -> None:
        """What it found counts the same whether or not it came in time."""
        if error is not None or not _is_nothing(value):
            choose = partial(endings.after_check, report=reports.report(self, value, error))
            await completer.settle(self.engine, self.record, choose)
