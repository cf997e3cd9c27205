"""A worker's main loop: reserve what is due on its queues, as far as it has room. A wake-up only hastens a look."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from queue import Empty, SimpleQueue

from executor.calls import Effect
from executor.engine import lifecycle
from executor.engine.process.call import Origin
from executor.engine.process.engine import Engine
from executor.engine.runtime.callers import Caller
from executor.engine.worker.lanes import Lanes
from executor.errors import DatabaseUnavailable
from executor.ledger.calls import fetching
from executor.ledger.calls.fetching import Room
from executor.ledger.calls.records import Record

_IDLE_LOOK_SECONDS = 1.0
_SETTLE_SECONDS = 0.05  # after work, before asking when the next call is due
_OUTAGE_PAUSE_SECONDS = 0.25
_FILL_SECONDS = 0.003  # in a backlog, for more slots to come free: a statement costs as much as a dozen calls
_BATCH = 500
# A call gets its due time before its commit, so it can appear behind one that was fetched. A slower one than this is
# found by the next look from the start.
_COMMIT_LAG = timedelta(seconds=0.25)
_LANE_SEARCH_SECONDS = 0.05  # between searches for new lanes; longer if they would take over a twentieth of the time


class Fetcher:
    def __init__(self, engine: Engine, queues: Sequence[str]) -> None:
        self.others_tools: list[str] = []  # those that only another live worker on our queues has
        self._engine = engine
        self._queues = {name: _Queue(engine, name) for name in queues}
        self._in_backlog = False
        self._origin = Origin(Caller())
        self._wakes: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe in a signal handler

    def wake(self) -> None:
        if self._wakes.empty():
            self._wakes.put(None)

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
                with suppress(Empty):
                    self._wakes.get(timeout=max(seconds, 0))

    def learn_others_tools(self) -> None:
        catalog = self._engine.catalog
        self.others_tools = [
            name
            for name, listing in catalog.published().items()
            if listing.live and name not in catalog.tools and listing.queue in self._queues
        ]

    def _look(self) -> float:
        """Start what is due, and say how long to wait."""
        engine, slots = self._engine, self._engine.slots
        if self._in_backlog and slots.free < engine.settings.concurrency // 2:
            time.sleep(_FILL_SECONDS)
        transactional = [tool.name for tool in engine.catalog.tools.values() if tool.effect is Effect.TRANSACTIONAL]
        found = more = False
        for name in list(self._queues):
            if not (free := min(slots.free, _BATCH)):
                break
            queue = self._queues[name] = self._queues.pop(name)  # to the back, so that a busy one starves no other
            records, may_have_more = queue.take(Room(free, slots.free_connections, transactional, self.others_tools))
            found, more = found or bool(records), more or may_have_more
            lifecycle.start(engine, records, self._origin)
            if any(record.tool not in engine.catalog.tools for record in records):
                self.learn_others_tools()
        self._in_backlog = more
        if not (slots.free and slots.free_connections):
            slots.on_release(self.wake)
        if more and slots.free:
            return 0
        if found or not slots.free:
            return _SETTLE_SECONDS
        idle = min(_IDLE_LOOK_SECONDS, engine.settings.lease_seconds / 2)
        return min(fetching.seconds_until_due(engine.database.run, list(self._queues)) or idle, idle)


class _Queue:
    """Oldest first while the worker keeps up with it. In a backlog, its lanes take turns."""

    def __init__(self, engine: Engine, name: str) -> None:
        self._run, self._seconds, self._name = engine.database.run, engine.heartbeat.reservation, name
        self._since: datetime | None = None
        self._from_start_at = self._search_at = 0.0
        self._lanes = Lanes()

    def take(self, room: Room) -> tuple[list[Record], bool]:
        """The calls that it reserved, and whether another look at once may find more."""
        if self._lanes:
            self._search_lanes()
            return self._take_in_turns(room)
        if (now := time.monotonic()) >= self._from_start_at:
            self._since, self._from_start_at = None, now + _IDLE_LOOK_SECONDS
        records = fetching.reserve_oldest(self._run, self._name, room, self._seconds, self._since)
        passed_over = _passed_over_some(records, room)
        if records and not passed_over:
            self._since = records[0].due_at and records[0].due_at - _COMMIT_LAG
        if more := len(records) == room.calls or (passed_over and bool(records)):
            self._search_lanes()
        return records, more

    def _take_in_turns(self, room: Room) -> tuple[list[Record], bool]:
        shares = self._lanes.share(room.calls)
        found = fetching.reserve_by_lane(self._run, self._name, room, self._seconds, shares)
        records = [record for some in found.values() for record in some]
        passed_over = _passed_over_some(records, room)
        for lane, (since, share) in shares.items():
            if not passed_over:
                self._lanes.served(lane, found[lane][0].due_at if len(found[lane]) == share else None)
            elif found[lane] or not room.transactions:
                self._lanes.served(lane, since)
        return records, bool(records) or not passed_over

    def _search_lanes(self) -> None:
        if (began := time.monotonic()) >= self._search_at:
            self._lanes.add(fetching.due_lanes(self._run, self._name))
            self._search_at = began + max(_LANE_SEARCH_SECONDS, 20 * (time.monotonic() - began))


def _passed_over_some(records: list[Record], room: Room) -> bool:
    """Calls may have been left for want of a connection, so what was fetched says nothing of what remains."""
    tools = room.transactional_tools
    return bool(tools) and sum(record.tool in tools for record in records) >= room.transactions
