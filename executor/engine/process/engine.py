"""The parts that one process shares among all its callers. Making them opens no connection and starts no thread."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from executor.engine.process.catalog import Catalog
from executor.engine.process.heartbeat import Keeper
from executor.engine.process.order import TurnOrder
from executor.engine.process.policy_cache import PolicyCache
from executor.engine.process.replays import Replays
from executor.engine.process.slots import Slots
from executor.engine.process.watchers import Watchers
from executor.engine.process.writer import Changes, Publish
from executor.engine.runtime.batcher import ITEM_WEIGHT, Batcher
from executor.engine.runtime.threads import Threads, start_loop
from executor.ledger.calls import admission, lookups
from executor.ledger.calls.admission import Admission
from executor.ledger.calls.records import Record
from executor.ledger.connection import notifications
from executor.ledger.connection.database import Database
from executor.settings import Settings
from executor.tools import Tool

_ERRAND_THREADS = 16  # they mostly wait for a connection, so more would gain nothing


class Engine:
    def __init__(
        self, settings: Settings, database: Database, tools: Mapping[str, Tool[Any, Any]], publish: Publish
    ) -> None:
        self.settings = settings
        self.limits = settings.limits
        self.database = database
        self.threads = Threads("executor")  # tools and batches, which must never wait for a thread
        self.errands = Threads("executor-errand", _ERRAND_THREADS)  # blocking steps of `async` callers
        self.catalog = Catalog(settings, database, tools)
        self.policy_cache = PolicyCache(database)
        self.turn_order = TurnOrder(database, self.catalog)
        self.watchers = Watchers()
        self.slots = Slots(settings)
        self.keeper = Keeper(database, self.threads, self.slots, settings.lease_seconds)
        self.changes = Changes(database, self.threads, self.watchers, self.catalog, publish)
        self.replays = Replays(database)
        self.admissions = Batcher(self.threads, self._admit, weigh=admission_weight)
        self.reads = Batcher(self.threads, self._read)
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._listener: notifications.Listener | None = None

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            self._loop = self._loop or start_loop()
            return self._loop

    def listen(self) -> bool:
        """Have waiters woken by what other processes do. Says whether that works at the moment."""
        with self._lock:
            self._listener = self._listener or notifications.Listener(self.database, notifications.CHANGES, self.watchers.poke)
            return self._listener.listening

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.stop()

    def close(self) -> None:
        """Start nothing new, let what has started be recorded, and disconnect."""
        self.slots.closed = True
        timeouts = [tool.timeout or self.settings.tool_timeout_seconds for tool in self.catalog.tools.values()]
        drained = self.slots.drain(max(timeouts, default=0) + self.settings.lease_seconds)
        self.replays.flush()
        self.stop_listening()
        if self._loop and drained:
            self._loop.call_soon_threadsafe(self._loop.stop)
        self.database.close()

    def _admit(self, admissions: list[Admission]) -> Sequence[list[Record]]:
        found = admission.admit(self.database.run, admissions)
        return [[found[row["ref"]] for row in one.rows] for one in admissions]

    def _read(self, refs: list[str]) -> Sequence[Record | None]:
        found = lookups.read(self.database.run, refs)
        return [found.get(ref) for ref in refs]


def admission_weight(one: Admission) -> int:
    return sum(ITEM_WEIGHT + 2 * len(row.get("raw") or "") for row in one.rows)
