"""Running a user's function against a deadline: on a thread, or as a task if it is `async`."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from structlog.contextvars import bind_contextvars

from executor import keys
from executor.calls import JsonObject
from executor.engine.execution.quoted_secrets import QuotedSecrets
from executor.engine.mail import call_on
from executor.engine.process.engine import Engine
from executor.engine.process.slots import Slot
from executor.engine.requests import UNSTORABLE
from executor.engine.runtime.callers import Caller
from executor.engine.runtime.threads import guarded
from executor.errors import DatabaseUnavailable
from executor.ledger.calls import scheduling
from executor.ledger.calls.records import Record
from executor.redaction import REDACTED
from executor.telemetry.logs import log
from executor.tools import Arguments, Function, Tool, ToolContext

if TYPE_CHECKING:
    from sqlalchemy import Connection

T = TypeVar("T")

_OUTAGE_PAUSE_SECONDS = 0.2


class Overran(Exception):
    """The function is past its deadline, and may still be running."""


class NotStarted(Exception):
    """The function was never called."""


class Invocation:
    """`ended` is called once: when the function ends, or with `Overran` at its deadline, and then `ended_late`."""

    def __init__(
        self,
        engine: Engine,
        slot: Slot,
        record: Record,
        tool: Tool[Any, Any],
        function: Function,
        arguments: Arguments,
        context: JsonObject,
    ) -> None:
        self.engine = engine
        self.slot = slot
        self.record = record
        self.tool = tool
        self.function = function
        self.arguments = arguments
        self.context = context
        self.timeout = tool.timeout or engine.settings.tool_timeout_seconds
        self.late = False
        self.cancelled = False  # from outside, as when its loop ends
        self._begun = False
        self._task: asyncio.Task[None] | None = None
        self._outcome: tuple[Any, BaseException | None] = None, NotStarted()

    @property
    def on_loop(self) -> bool:
        return self.function.is_async

    def start(self, caller: Caller) -> None:
        self._began = time.time()
        self.engine.keeper.watch(self._overrun, self.timeout)
        variables = caller.context.copy()
        if not self.on_loop:
            self.engine.threads.run(lambda: variables.run(self._run_blocking))
            return
        try:
            call_on(caller.loop or self.engine.loop(), lambda: variables.run(self._create_task))
        except RuntimeError:  # the caller's loop has closed
            self._finish(may_block=False)

    def ended(self, value: Any, error: BaseException | None, may_block: bool) -> None:
        raise NotImplementedError

    def surroundings(self) -> AbstractContextManager[object]:
        """Entered just before the function is called. May raise `NotStarted`."""
        return nullcontext()

    def call(self, db: "Connection | None" = None) -> Any:
        ctx = self._tool_context(db) if self.function.context_name else None
        return self.function(ctx, self.arguments.kwargs)  # type: ignore[arg-type]

    def echoes(self) -> QuotedSecrets | None:
        """What was redacted from its arguments and context, if anything can have been."""
        if REDACTED not in (self.record.arguments or "") and not self.context:
            return None
        given = [self.arguments.values, self.context]
        return QuotedSecrets(given, self.engine.catalog.redactor_for(self.tool.name).value(given))

    def interrupt(self) -> None:
        if task := self._task:
            with suppress(RuntimeError):  # its loop has closed
                task.get_loop().call_soon_threadsafe(task.cancel)

    def release(self) -> None:
        self.engine.slots.release(self.slot)
        self.engine.watchers.nudge(self.record.ref)

    def _begin(self) -> None:
        self._begun = True  # before the check, as `_overrun` sets `late` before its own: one of the two sees the other
        if self.late:
            raise NotStarted
        bind_contextvars(reference=self.record.ref)

    def _run_blocking(self) -> None:
        try:
            self._begin()
            with self.surroundings():
                self._outcome = self.call(), None
        except BaseException as error:
            self._outcome = None, error
        self._finish(may_block=True)

    def _create_task(self) -> None:
        self._task = asyncio.create_task(self._run_async())
        # A callback, because a task that is cancelled before its first step runs none of its own code.
        self._task.add_done_callback(self._task_ended)

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self.cancelled = task.cancelling() > 0
        guarded(self._finish, False)

    async def _run_async(self) -> None:
        try:
            self._begin()
            with self.surroundings():
                self._outcome = await self.call(), None
        except BaseException as error:
            self._outcome = None, error

    def _finish(self, may_block: bool) -> None:
        in_time = self.engine.keeper.dismiss(self._overrun)
        outcome, self._outcome, self._task = self._outcome, (None, None), None
        if in_time:
            self.ended(*outcome, may_block)
        else:
            self.late = True
            self.engine.threads.run(lambda: self._finish_late(*outcome))

    def _finish_late(self, value: Any, error: BaseException | None) -> None:
        try:
            self.ended_late(value, error)
        finally:
            self.engine.slots.count_overrun(-1)

    def ended_late(self, value: Any, error: BaseException | None) -> None:
        """After `Overran`. It may block."""

    def _overrun(self) -> None:
        self.late = True
        slots = self.engine.slots
        log().warning("tool_overran", reference=self.record.ref, tool=self.tool.name, overrunning=slots.overruns)
        if slots.overruns > self.engine.settings.max_overruns:
            log().error("stuck_tools_take_slots", overrunning=slots.overruns, free_slots=slots.free)
        self.ended(None, Overran() if self._begun else NotStarted(), True)
        self.interrupt()

    def _tool_context(self, db: "Connection | None") -> ToolContext:
        record = self.record
        deadline = datetime.fromtimestamp(self._began, UTC) + timedelta(seconds=self.timeout)
        key = keys.idempotency_key(record.ref)
        return ToolContext(
            key, record.ref, record.principal, record.tenant, self.context, record.attempts, deadline, self._label, db
        )

    def _label(self, name: str, value: str) -> None:
        """Takes any text and outlasts an outage: raising after the effect would lose the tool's result."""
        engine = self.engine
        [(name, value)] = engine.catalog.redactor_for(self.tool.name).value({str(name): str(value)}).items()
        if echoes := self.echoes():
            value = echoes.hide(value)
        name, value = (UNSTORABLE.sub("\ufffd", text)[: engine.limits.id_length] for text in (name, value))
        persist(
            lambda: scheduling.add_label(engine.database.run, self.record.ref, name, value),
            lambda: self.late,
        )


def persist(work: Callable[[], T], gives_up: Callable[[], bool] = lambda: False) -> T:
    """Try again for as long as the database is away."""
    while True:
        try:
            return work()
        except DatabaseUnavailable:
            if gives_up():
                raise
            time.sleep(_OUTAGE_PAUSE_SECONDS)
