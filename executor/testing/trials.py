"""The repeats and crashes that `check_tool` puts a tool through."""

import asyncio
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from executor import keys
from executor.app import Executor
from executor.calls import Effect, Outcome, Status
from executor.engine.runtime.faults import POINTS, Point
from executor.testing import findings
from executor.testing.crashes import die_at
from executor.testing.findings import Report, Trial
from executor.testing.proposals import propose
from executor.tools import Tool, ToolContext

_RACERS = 4
_DOOMED_LEASE_SECONDS = 0.4  # recovery waits this long for each dead process
_CHECKS_FOR_AN_EFFECT = 3  # a far side's search may lag behind its writes
_AFTER_THE_TOOL = POINTS[POINTS.index("returned") :]


class Trials:
    """Each trial is a request of its own, with its own arguments."""

    def __init__(
        self,
        app: Executor,
        tool: Tool[Any, Any],
        arguments: Iterator[Mapping[str, Any]],
        effects: Callable[[], int],
        asker: dict[str, Any],
    ) -> None:
        self._app, self._tool, self._asker = app, tool, asker
        self._fresh_arguments, self._count = arguments, effects
        self._patience = (tool.timeout or app.settings.tool_timeout_seconds) + 30
        self._report = Report(tool.name, tool.effect)

    def run(self) -> Report:
        self._repeat("one call", ["call_0"])
        if self._report.faults:  # nothing more could be told from a tool or a counter that fails here
            return self._report
        self._repeat("the same call again", ["call_0", "call_0"])
        self._race()
        self._repeat("asked again under a new call ID", ["call_0", "call_1"], 2 if self._tool.repeatable else 1)
        for point in POINTS:
            if point != "written" or self._tool.effect is Effect.TRANSACTIONAL:
                self._crash(point)
        if self._tool.effect is Effect.IDEMPOTENT and self._tool.reconciler:
            self._crash("claimed", last_attempt=True)
            self._crash("returned", last_attempt=True)
        return self._report

    def _repeat(self, name: str, call_ids: list[str], expected: int = 1) -> None:
        self._begin()
        outcomes = [self._execute(call_id) for call_id in call_ids]
        effects = self._effects()
        fault = findings.without_crash(self._tool, outcomes[0], effects, expected)
        self._report.trials.append(Trial(name, outcomes[-1].status, effects, fault))

    def _race(self) -> None:
        self._begin()
        start = threading.Barrier(_RACERS)

        def racer(_: int) -> Outcome:
            start.wait()
            return self._execute()

        with ThreadPoolExecutor(_RACERS) as pool:
            outcome, *_ = pool.map(racer, range(_RACERS))
        effects = self._effects()
        fault = findings.without_crash(self._tool, outcome, effects, 1)
        self._report.trials.append(Trial(f"{_RACERS} repeats at once", outcome.status, effects, fault))

    def _crash(self, point: Point, *, last_attempt: bool = False) -> None:
        self._begin()

        def doomed() -> None:
            self._app.configure(lease_seconds=_DOOMED_LEASE_SECONDS)
            if last_attempt:  # only then is an idempotent call left to its reconciler
                self._tool.attempts = 1
            if point == "authorized":  # a call that is new to `execute` is claimed as it is stored
                self._app.submit(self._response(), **self._options)
            self._execute()

        die_at(point, doomed, self._patience)
        outcome = self._recover()
        effects, reconciled = self._effects(), bool(self._events(outcome, "reconciled"))
        fault = findings.after_crash(self._tool, outcome, effects, ran=point in _AFTER_THE_TOOL, reconciled=reconciled)
        if reconciled and outcome.status is Status.FAILED and not fault:
            self._arrive_late(outcome)
            effects = self._effects()
            fault = findings.HASTY if effects else None
        name = f"crash at {point}" + ", last attempt" * last_attempt
        self._report.trials.append(Trial(name, outcome.status, effects, fault))

    def _recover(self) -> Outcome:
        """Repeat the call, as a restarted application would, until the reconciler has had its say."""
        outcome, give_up_at = self._execute(), time.monotonic() + self._patience
        while outcome.status is Status.UNKNOWN and self._tool.reconciler and time.monotonic() < give_up_at:
            if self._events(outcome, "reconciler_asked") >= (_CHECKS_FOR_AN_EFFECT if self._effects() else 1):
                break
            time.sleep(0.1)
            outcome = self._execute()
        return outcome

    def _arrive_late(self, outcome: Outcome) -> None:
        """Send the request that the dead process might have had on its way. Only a far side that refuses it is safe."""
        ctx = ToolContext(
            keys.idempotency_key(outcome.reference),
            outcome.reference,
            outcome.principal,
            outcome.tenant,
            dict(self._asker["context"] or {}),
            attempt=1,
            deadline=datetime.now(UTC) + timedelta(seconds=self._patience),
            _label=lambda name, value: None,
            _db=None,
        )
        body, kwargs = self._tool.body, self._tool.validate(self._arguments).kwargs
        with ThreadPoolExecutor(1) as pool, suppress(Exception):  # a thread, as the test may have a loop running
            pool.submit(lambda: asyncio.run(body(ctx, kwargs)) if body.is_async else body(ctx, kwargs)).result()

    def _begin(self) -> None:
        self._arguments = dict(next(self._fresh_arguments))
        self._options: dict[str, Any] = self._asker | {"request_id": f"check-{secrets.token_hex(8)}"}
        self._before = self._count()

    def _response(self, call_id: str = "call_0") -> dict[str, Any]:
        return propose((self._tool.name, self._arguments, call_id))

    def _execute(self, call_id: str = "call_0") -> Outcome:
        return self._app.execute(self._response(call_id), timeout=self._patience, **self._options).outcomes[0]

    def _effects(self) -> int:
        return self._count() - self._before

    def _events(self, outcome: Outcome, kind: str) -> int:
        return sum(event.kind == kind for event in self._app.audit(outcome.reference))
