"""A worker's main loop: drain what is due on its queues. A message or a ring only makes it look sooner."""

import random
import time
from collections.abc import Sequence

from executor.calls import Effect
from executor.engine.claim import checks
from executor.engine.process.engine import Engine
from executor.engine.runtime.callers import Caller
from executor.engine.signals import Signal
from executor.errors import DatabaseUnavailable, ExecutorError
from executor.ledger.calls import lookups
from executor.ledger.calls.records import Record
from executor.ledger.calls.scheduling import Delay
from executor.telemetry.logs import describe_exception, log

_IDLE_LOOK_SECONDS = 1.0
_SETTLE_SECONDS = 0.05  # after work, before asking when the next call is due
_OUTAGE_PAUSE_SECONDS = 0.25
_BATCH = 500


class Dispatcher:
    def __init__(self, engine: Engine, queues: Sequence[str]) -> None:
        self._engine = engine
        self._queues = list(queues)
        self._caller = Caller()
        self._signal = Signal()
        self._raced = False
        self.others_tools: list[str] = []  # those that only another live worker on our queues has

    def wake(self) -> None:
        self._signal.send()

    def heard(self, queues: list[str] | None) -> None:
        if queues is None or any(queue in self._queues for queue in queues):
            self.wake()

    def offer(self, queue: str) -> bool:
        if queue not in self._queues:
            return False
        self.wake()
        return self._engine.slots.free > 0 and not self.others_tools

    def run(self) -> None:
        """Until the engine's slots are closed."""
        while not self._engine.slots.closed:
            try:
                seconds = self._look()
            except DatabaseUnavailable:
                time.sleep(_OUTAGE_PAUSE_SECONDS)
            else:
                self._signal.wait(seconds)

    def _look(self) -> float:
        """Start what is due, and say how long to wait."""
        engine, slots = self._engine, self._engine.slots
        idle = min(_IDLE_LOOK_SECONDS, engine.settings.lease_seconds / 2)
        self._queues.append(self._queues.pop(0))  # so that a busy queue cannot starve the others
        found = more = False
        for queue in self._queues:
            if not (room := min(slots.free, _BATCH)):
                more = True
                break
            # Workers that keep reaching for the same calls step apart.
            offset = random.randrange(4) * room if self._raced else 0
            records = lookups.due(engine.database.run, queue, excluding=self._excluded(), offset=offset, limit=room)
            progress = self._advance(records)
            self._raced = progress.raced or (offset > 0 and len(records) == room)
            found |= bool(records)
            more |= offset > 0 or len(records) == room or progress.starved
            if any(record.tool not in engine.catalog.tools for record in records):
                self.learn_others_tools()
        if (more and not slots.free) or not slots.connection_free:
            slots.on_release(self.wake)
        if more:
            return 0 if slots.free else idle
        if found:
            return _SETTLE_SECONDS
        return min(lookups.seconds_until_due(engine.database.run, self._queues) or idle, idle)

    def _advance(self, records: list[Record]) -> checks.Progress:
        """If the database refuses a statement, find the call that causes it and put that one off."""
        engine = self._engine
        try:
            return checks.advance(engine, records, self._caller, by_queue=True)
        except ExecutorError as error:
            if error.code != "database_error":
                raise
            if len(records) == 1:
                log().error("call_put_off", reference=records[0].ref, **describe_exception(error))
                engine.changes.delay([Delay(records[0], engine.settings.lease_seconds)])
            else:
                time.sleep(_OUTAGE_PAUSE_SECONDS)  # their slots are being given back
                for record in records:
                    self._advance([record])
            return checks.Progress()

    def learn_others_tools(self) -> None:
        catalog = self._engine.catalog
        self.others_tools = [
            name
            for name, listing in catalog.published().items()
            if listing.live and name not in catalog.tools and listing.queue in self._queues
        ]

    def _excluded(self) -> list[str]:
        """Tools and calls that would only crowd out those that can start."""
        engine = self._engine
        names = [*self.others_tools, *(ref for ref, slot in list(engine.slots.taken.items()) if slot.token is None)]
        if not engine.slots.connection_free:
            names += [tool.name for tool in engine.catalog.tools.values() if tool.effect is Effect.TRANSACTIONAL]
        return names
