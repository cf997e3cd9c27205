"""Running a tool's code for an `unknown` call: its reconciler, or the tool itself again with the same key."""

from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

from executor.engine.answering import endings
from executor.engine.execution import attempt, completer, reports
from executor.engine.execution.invoke import Invocation, Overran
from executor.engine.process.engine import Engine
from executor.engine.process.plan import Plan
from executor.engine.runtime.callers import Caller
from executor.ledger.calls.permits import Permit
from executor.ledger.calls.records import Record


class Inquiry(Invocation):
    """Asks the reconciler."""

    async def settle(self, caller: Caller, permit: Permit) -> Record:
        """Run it and record what it proves. Returns the call as that leaves it, on a thread that may block."""
        value, error = await self.run(caller)
        await self.engine.threads.switch()
        try:
            await self.ended_late(value, error)
        finally:
            await self.engine.threads.switch()
            if isinstance(error, Overran):
                self.keep_until_ended(permit)
            else:
                self.engine.give_up(permit)
        return self.record

    async def ended_late(self, value: Any, error: BaseException | None) -> None:
        """What it found counts the same whether or not it came in time."""
        if error is not None or not _is_nothing(value):
            choose = partial(endings.after_check, report=reports.report(self, value, error))
            self.record = await completer.settle(self.engine, self.record, choose)


class Repeat(Inquiry):
    """Runs the tool. Its permit, which dates from `began`, does for it what a lease does for an attempt."""

    asked_to_wait: float | None = None

    def __init__(self, engine: Engine, record: Record, plan: Plan, began: float) -> None:
        super().__init__(engine, record, plan.tool, plan.tool.body, plan.arguments, plan.context)
        self._permitted_at = began

    def interrupt(self) -> None:
        """Its late result is the best word on its effect."""

    def surroundings(self) -> AbstractContextManager[object]:
        return attempt.enter(self, self._permitted_at)

    async def ended_late(self, value: Any, error: BaseException | None) -> None:
        report = attempt.leave(self, value, error)
        self.asked_to_wait = report.after
        self.record = await completer.settle(self.engine, self.record, partial(endings.after_retry, report=report))


def _is_nothing(found: Any) -> bool:
    """An empty search result, a count of zero or False says "not found" as much as None does."""
    with suppress(Exception):  # some values, such as arrays, have no truth
        return not found
    return False
