"""A worker's main loop: reserve what is due on its queues, as far as it has room. A wake-up only hastens a look."""

import time
from collections import deque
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
from executor.errors import DatabaseUnavailable, ExecutorError
from executor.ledger.calls import fetching
from executor.ledger.calls.fetching import Wanted
from executor.ledger.calls.records import Record
from executor.telemetry.logs import describe_exception, log

_IDLE_LOOK_SECONDS = 1.0
_SETTLE_SECONDS = 0.05  # after work, before asking when the next call is due
_OUTAGE_PAUSE_SECONDS = 0.25
_FILL_SECONDS = 0.003  # in a backlog, for more slots to come free: a statement costs as much as a dozen calls
_BATCH = 500
# A call gets its due time before its commit, so it can appear behind one that was fetched. A slower one than this is
# found by the next look from the start.
_COMMIT_LAG = timedelta(seconds=0.25)
_LANE_SEARCH_SECONDS = 0.01  # between searches for new lanes; longer if they would take over a twentieth of the time


class Fetcher:
    def __init__(self, engine: Engine, queues: Sequence[str]) -> None:
        self.others_tools: list[str] = []  # those that only another live worker on our queues has
        self._engine = engine
        self._queues = list(queues)
        # Calls of `transactional` tools need a connection as well as a slot, so they are fetched apart.
        self._cursors = deque(
            _Cursor(engine, name, transactional) for name in queues for transactional in (False, True)
        )
        self._ledger_time: datetime | None = None  # the latest that a fetch has shown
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
        failure = None
        while not self._engine.slots.closed:
            try:
                with self._engine.health.doing("fetch calls"):
                    seconds = self._look()
            except ExecutorError as error:
                if failure != (failure := error.code) and not isinstance(error, DatabaseUnavailable):
                    log().error("cannot_fetch", **describe_exception(error))
                time.sleep(_OUTAGE_PAUSE_SECONDS)
            else:
                failure = None
                with suppress(Empty):
                    self._wakes.get(timeout=max(seconds, 0))

    def learn_others_tools(self) -> None:
        """From what the catalog last read."""
        catalog = self._engine.catalog
        self.others_tools = [
            name
            for name, listing in catalog.last_published.items()
            if listing.live and name not in catalog.tools and listing.queue in self._queues
        ]

    def _look(self) -> float:
        """Start what is due, and say how long to wait."""
        engine, slots = self._engine, self._engine.slots
        if self._in_backlog and slots.free < engine.settings.concurrency // 2:
            time.sleep(_FILL_SECONDS)
        transactional = [tool.name for tool in engine.catalog.tools.values() if tool.effect is Effect.TRANSACTIONAL]
        found = more = no_room = False
        self._cursors.rotate()  # so that a busy queue starves no other
        for cursor in self._cursors:
            room = min(slots.free, _BATCH, slots.free_connections if cursor.transactional else _BATCH)
            no_room |= not room
            if not room or (cursor.transactional and not transactional):
                continue
            tools = transactional if cursor.transactional else transactional + self.others_tools
            records, may_have_more = cursor.take(tools, room, self._ledger_time)
            found, more = found or bool(records), more or may_have_more
            self._ledger_time = records[-1].read_at if records else self._ledger_time
            lifecycle.start(engine, records, self._origin)
            if any(record.tool not in engine.catalog.tools for record in records):
                self.learn_others_tools()
        self._in_backlog = more
        if not (slots.free and slots.free_connections):
            slots.on_release(self.wake)
        if more and slots.free:
            return 0
        if found or no_room:  # a slot may have come free before we asked to be woken
            return _SETTLE_SECONDS
        idle = min(_IDLE_LOOK_SECONDS, engine.settings.lease_seconds / 2)
        return min(fetching.seconds_until_due(engine.database.run, self._queues) or idle, idle)


class _Cursor:
    """A place in one queue. Oldest first while the worker keeps up with it; in a backlog, its lanes take turns."""

    def __init__(self, engine: Engine, queue: str, transactional: bool) -> None:
        self.transactional = transactional
        self._run, self._seconds, self._queue = engine.database.run, engine.heartbeat.reservation, queue
        self._catalog = engine.catalog
        self._since: datetime | None = None
        self._from_start_at = self._search_at = 0.0
        self._lanes = Lanes()

    def take(self, tools: list[str], room: int, ledger_time: datetime | None) -> tuple[list[Record], bool]:
        """The calls that it reserved, and whether another look at once may find more."""
        wanted = Wanted(self._queue, tools, self.transactional, self._catalog.applications)
        if self._lanes:
            self._search_lanes(wanted)
            return self._take_in_turns(wanted, room), True
        if (now := time.monotonic()) >= self._from_start_at:
            self._since, self._from_start_at = None, now + _IDLE_LOOK_SECONDS
        records = fetching.reserve_oldest(self._run, wanted, self._seconds, self._since, room)
        # Nothing earlier than the first call is left. With none, nothing is that was due before this look.
        if cleared := records[0].due_at if records else ledger_time:
            self._since = cleared - _COMMIT_LAG
        if more := len(records) == room:
            self._search_lanes(wanted)
        return records, more

    def _take_in_turns(self, wanted: Wanted, room: int) -> list[Record]:
        shares = self._lanes.share(room)
        found = fetching.reserve_by_lane(self._run, wanted, self._seconds, shares)
        for lane, (_, share) in shares.items():
            is_drained = len(found[lane]) < share
            self._lanes.served(lane, None if is_drained else found[lane][0].due_at)
        return [record for some in found.values() for record in some]

    def _search_lanes(self, wanted: Wanted) -> None:
        if (began := time.monotonic()) >= self._search_at:
            self._lanes.add(fetching.due_lanes(self._run, wanted))
            self._search_at = began + max(_LANE_SEARCH_SECONDS, 20 * (time.monotonic() - began))
