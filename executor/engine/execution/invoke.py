"""Running a user's function against a deadline: on a thread, or as a task if it is `async`."""

import asyncio
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from structlog.contextvars import bind_contextvars

from executor import keys
from executor.calls import JsonObject
from executor.engine.execution.quoted_secrets import QuotedSecrets
from executor.engine.process.engine import Engine
from executor.engine.requests import UNSTORABLE
from executor.engine.runtime.callers import Caller
from executor.engine.runtime.continuations import Resume, spawn, suspend
from executor.engine.runtime.gathering import OnLoop, hand_over
from executor.engine.runtime.outages import persist
from executor.errors import ExecutorError
from executor.ledger.calls import permits, scheduling
from executor.ledger.calls.permits import Permit
from executor.ledger.calls.records import Record
from executor.redaction import REDACTED
from executor.telemetry import spans
from executor.telemetry.logs import describe_exception, log
from executor.tools import Arguments, Function, Tool, ToolContext

if TYPE_CHECKING:
    from sqlalchemy import Connection

Ending = tuple[Any, BaseException | None]  # what a function returned, or else raised


class Overran(Exception):
    """The function is past its deadline, and may still be running."""


class NotStarted(Exception):
    """The function was never called."""


class Invocation:
    def __init__(
        self,
        engine: Engine,
        record: Record,
        tool: Tool[Any, Any],
        function: Function,
        arguments: Arguments,
        context: JsonObject,
    ) -> None:
        self.engine = engine
        self.record = record
        self.tool = tool
        self.function = function
        self.arguments = arguments
        self.context = context
        self.timeout = tool.timeout or engine.settings.tool_timeout_seconds
        self.late = False
        self.span: spans.Attempt | None = None
        self.cancelled = False  # from outside, as when its loop ends
        self._begun = False
        self._task: asyncio.Task[None] | None = None
        self._ending: Ending | None = None
        self._permit: Permit | None = None
        self._has_ended_late = False

    async def run(self, caller: Caller) -> Ending:
        """How the function ended, or `Overran` at its deadline. Its ending then goes to `ended_late`."""
        ending: Ending = await suspend(partial(self._start, caller))
        return ending

    async def ended_late(self, value: Any, error: BaseException | None) -> None:
        """It may block."""

    def go_on_counting(self, permit: Permit) -> None:
        """After `Overran`, for one that has no permit yet. It blocks."""
        engine = self.engine
        with suppress(ExecutorError):
            persist(partial(permits.add, engine.database.for_results, permit, engine.settings.lease_seconds))
        engine.slots.permits[permit.token] = permit
        self.keep_until_ended(permit)

    def keep_until_ended(self, permit: Permit) -> None:
        """After `Overran`. It may block."""
        self._permit = permit  # before the check, as in `_finish_late`: one of the two sees the other
        if self._has_ended_late:
            self.engine.give_up(permit)

    @property
    def on_loop(self) -> bool:
        return self.function.is_async

    def surroundings(self) -> AbstractContextManager[object]:
        """Entered just before the function is called. May raise `NotStarted`."""
        return nullcontext()

    def call(self, db: "Connection | None" = None) -> Any:
        ctx = self._tool_context(db) if self.function.context_name else None
        return self.function(ctx, self.arguments.kwargs)  # type: ignore[arg-type]

    def interrupt(self) -> None:
        if task := self._task:
            with suppress(RuntimeError):  # its loop has closed
                task.get_loop().call_soon_threadsafe(task.cancel)

    def secrets(self) -> QuotedSecrets | None:
        """What was redacted from its arguments and context, if anything can have been."""
        if REDACTED not in (self.record.arguments or "") and not self.context:
            return None
        given = [self.arguments.values, self.context]
        return QuotedSecrets(given, self.engine.catalog.redactor_for(self.tool.name).value(given))

    def _start(self, caller: Caller, resume: Resume) -> None:
        self._began, self._resume = time.time(), resume
        self.engine.heartbeat.watch(self._overrun, self.timeout)
        variables = caller.context.copy()
        if self.on_loop:
            create, never = partial(variables.run, self._create_task), partial(self.engine.threads.run, self._finish)
            hand_over(OnLoop(caller.loop or self.engine.loop()), (create, never))
        else:
            hand_over(self.engine.threads.run_all, partial(variables.run, self._run_blocking))

    def _begin(self) -> AbstractContextManager[object]:
        surroundings = self.surroundings()
        self._begun = True  # before the check, as `_overrun` sets `late` before its own: one of the two sees the other
        if self.late:
            raise NotStarted
        bind_contextvars(reference=self.record.ref)
        return surroundings

    def _run_blocking(self) -> None:
        try:
            with self._begin():
                self._ending = self.call(), None
        except BaseException as error:
            self._ending = None, error
        self._finish()

    def _create_task(self) -> None:
        self._task = asyncio.create_task(self._run_async())
        # A callback, because a task that is cancelled before its first step runs none of its own code.
        self._task.add_done_callback(self._task_ended)

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self.cancelled = task.cancelling() > 0
        self._finish()

    async def _run_async(self) -> None:
        try:
            with self._begin():
                self._ending = await self.call(), None
        except BaseException as error:
            self._ending = None, error

    def _finish(self) -> None:
        in_time = self.engine.heartbeat.dismiss(self._overrun)
        ending, self._ending, self._task = self._ending or (None, NotStarted()), None, None
        if in_time:
            self._resume(ending)
        else:
            self.late = True
            spawn(self._finish_late(*ending))

    async def _finish_late(self, value: Any, error: BaseException | None) -> None:
        try:
            await self.engine.threads.switch()
            await self.ended_late(value, error)
        finally:
            self._has_ended_late = True
            if self._permit:
                await self.engine.threads.switch()
                self.engine.give_up(self._permit)
            self.engine.slots.count_overrun(-1)

    def _overrun(self) -> None:
        self.late = True
        slots = self.engine.slots
        log().warning("tool_overran", reference=self.record.ref, tool=self.tool.name, overrunning=slots.overruns)
        if slots.overruns > self.engine.settings.max_overruns:
            log().error("stuck_tools_take_slots", overrunning=slots.overruns, free_slots=slots.free)
        if self.span:
            self.span.time_out()
        self.engine.threads.run(self.interrupt)  # neither this nor recording the overrun should wait for the other
        self._resume((None, Overran() if self._begun else NotStarted()))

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
        if secrets := self.secrets():
            value = secrets.hide(value)
        name, value = (UNSTORABLE.sub("\ufffd", text)[: engine.limits.id_length] for text in (name, value))
        try:
            persist(lambda: scheduling.add_label(engine.database.run, self.record.ref, name, value), lambda: self.late)
        except ExecutorError as error:
            log().warning("label_not_recorded", reference=self.record.ref, **describe_exception(error))
