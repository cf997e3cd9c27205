"""The parts that one process shares among all its callers. Making them opens no connection and starts no thread."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from executor.engine.process import blockers
from executor.engine.process.call import Call
from executor.engine.process.catalog import Catalog, Tools
from executor.engine.process.health import Health
from executor.engine.process.heartbeat import Heartbeat
from executor.engine.process.notifier import Notifier, Publish
from executor.engine.process.order import TurnOrder
from executor.engine.process.policy_cache import PolicyCache
from executor.engine.process.replays import Replays
from executor.engine.process.row_locks import RowLocks
from executor.engine.process.slots import Slots
from executor.engine.process.watchers import Watchers
from executor.engine.process.writer import Writer
from executor.engine.runtime.batcher import Batcher, Item, Result
from executor.engine.runtime.outages import persist
from executor.engine.runtime.threads import Threads, start_loop
from executor.errors import ExecutorError
from executor.ledger.access import pauses
from executor.ledger.calls import permits
from executor.ledger.calls.permits import Permit
from executor.ledger.connection import notifications
from executor.ledger.connection.database import Database
from executor.ledger.connection.witness import Witness
from executor.settings import Settings
from executor.telemetry import metrics
from executor.telemetry.logs import log

_OFFLOAD_THREADS = 16  # they mostly wait for a connection, so more would gain nothing


class Engine:
    def __init__(self, settings: Settings, database: Database, tools: Tools, publish: Publish) -> None:
        self.settings = settings
        self.limits = settings.limits
        self.database = database
        self.threads = Threads("executor")  # tools and batches, which must never wait for a thread
        self.offloads = Threads("executor-offload", _OFFLOAD_THREADS)  # blocking steps of `async` callers
        self.catalog = Catalog(settings, database, tools)
        self.policy_cache = PolicyCache(database)
        self.turn_order = TurnOrder(database, self.catalog)
        self.watchers = Watchers()
        self.slots = Slots(settings)
        self.heartbeat = Heartbeat(database, self.threads, self.slots, settings.lease_seconds)
        self.notifier = Notifier(database, self.threads, publish)
        self.row_locks = RowLocks(database)
        self.writer = Writer(database, self.threads, self.watchers, self.catalog, self.notifier, self.row_locks)
        self.health = Health(settings, self.slots)
        self.replays = Replays(database)
        self._batchers: dict[object, Batcher[Any, Any]] = {}
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._listener: notifications.Listener | None = None
        database.on_lost_commit = self._hold

    def batcher(
        self, work: Callable[["Engine", list[Item]], Sequence[Result | Exception]], **options: Any
    ) -> Batcher[Item, Result]:
        """This process's one batcher for a function."""
        found = self._batchers.get(work)
        return found or self._batchers.setdefault(work, Batcher(self.threads, partial(work, self), **options))

    def release(self, call: Call) -> None:
        """Free the call's slot, if it has one. Its waiters may have been waiting only for that."""
        if call.slot:
            self.slots.release(call.slot)
            call.slot = None
            self.watchers.wake(call.record.ref)

    def give_up(self, permit: Permit) -> None:
        """Safe to call twice. It blocks."""
        if self.slots.permits.pop(permit.token, None):
            lines = [blockers.cap_name(permit.tool), *([blockers.serial_name(permit.serial)] if permit.serial else [])]
            with suppress(ExecutorError):
                # Left to run out, a retry's would count as a crash.
                persist(partial(permits.remove, self.database.run, permit.token), lambda: self.slots.closed)
                self.writer.wake_unblocked(lines)

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            self._loop = self._loop or start_loop()
            return self._loop

    def listen(self) -> bool:
        """Have waiters woken by what other processes do. Says whether that works at the moment."""
        with self._lock:
            if self._listener is None:
                self._listener = notifications.Listener(self.database, notifications.CHANGES, self.watchers.mark_stale)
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

    def _hold(self, lost: Witness) -> None:
        """A commit of this process is gone, so any call that looks new or pending may have had its effect."""
        pauses.hold(self.database.for_leases)
        metrics.lost_commits.inc()
        log().error("commits_lost", reference=lost.ref, committed_at=lost.at.isoformat(), see="executor doctor")
        self.watchers.mark_stale(None)
