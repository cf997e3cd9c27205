"""Finding the `unknown` calls that are due for a check, and starting as many as their share of the slots allows."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from executor.calls import DEFAULT_QUEUE, Status
from executor.engine.process import order
from executor.engine.process.call import Call, Origin
from executor.engine.process.engine import Engine
from executor.engine.runtime.callers import Caller
from executor.engine.runtime.continuations import spawn
from executor.engine.worker.doubt_check import Check
from executor.errors import DatabaseUnavailable
from executor.ledger.calls import lookups
from executor.ledger.calls.records import Record

_REST_SECONDS = 1.0


class Sweeper:
    """A worker's look for due checks. While it finds some, it looks again as each one ends."""

    def __init__(self, engine: Engine, queues: Collection[str]) -> None:
        self._engine = engine
        self._queues = queues
        self._caller = Caller()
        self._looking = threading.Lock()
        self._resting: dict[str, float] = {}  # the tools whose checks cannot start just now, and until when

    def sweep(self) -> None:
        if self._looking.acquire(blocking=False):
            try:
                while self._start_some():
                    continue
            finally:
                self._looking.release()

    def _start_some(self) -> bool:
        engine, now = self._engine, time.monotonic()
        tools = [
            tool
            for tool in engine.catalog.tools.values()
            if (tool.reconciler or tool.retries_in_doubt) and engine.slots.room_for_checks(tool)
            if self._resting.get(tool.name, 0) < now
            # Only its own queue's workers run a tool, and a check that another made would put their retry off.
            if not tool.retries_in_doubt or (tool.queue or DEFAULT_QUEUE) in self._queues
        ]
        reconciled = [tool.name for tool in tools if tool.reconciler]
        retried = [tool.name for tool in tools if tool.retries_in_doubt]
        if not tools:
            return False
        owners = {tool.name: engine.catalog.owners(tool.name) for tool in tools}
        most = max(map(engine.slots.room_for_checks, tools))
        due = lookups.due_for_check(engine.database.run, reconciled, retried, owners, list(engine.slots.taken), most)
        return sum(_start(engine, record, self._caller, self._ended) for record in due) > 0

    def _ended(self, tool: str, must_wait: bool) -> None:
        if must_wait:
            self._resting[tool] = time.monotonic() + _REST_SECONDS
        with suppress(DatabaseUnavailable):
            self.sweep()


def is_due(engine: Engine, record: Record) -> bool:
    tool = engine.catalog.tools.get(record.tool)
    return record.status == Status.UNKNOWN and record.overdue and bool(tool and tool.reconciler)


def reconcile(engine: Engine, records: Sequence[Record], caller: Caller) -> None:
    """For `execute`, which asks reconcilers as a worker does, and leaves the retries to workers."""
    for record in records:
        if record.raw and is_due(engine, record):
            _start(engine, record, caller, None)


def _start(engine: Engine, record: Record, caller: Caller, then: Callable[[str, bool], None] | None) -> bool:
    async def check(call: Call) -> None:
        must_wait = True
        try:
            await engine.threads.switch()
            with suppress(DatabaseUnavailable):
                await (one := Check(engine, call)).run(may_retry=then is not None)
                must_wait = one.must_wait
        finally:
            engine.release(call)
        if then:
            await engine.threads.switch()
            then(record.tool, must_wait)

    if slot := engine.slots.take(record.ref, checks=engine.catalog.tools[record.tool]):
        spawn(check(Call(record, Origin(caller), order.FIRST, slot)))
    return slot is not None
