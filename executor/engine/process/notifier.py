"""Waking workers and waiters in other processes. A wake-up that is lost costs only the time until their next look."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from executor.engine.runtime.batcher import Batcher
from executor.engine.runtime.threads import Threads
from executor.ledger.connection import notifications
from executor.ledger.connection.database import Database

# In a burst of submits that nobody waits for, workers are woken this often, and so take several calls at once.
_SPACING_SECONDS = 0.015


class Publish(Protocol):
    """Sends a queue's wake message through the broker. `urgent` says that nothing else will wake a worker."""

    def __call__(self, queue: str, *, urgent: bool) -> None: ...


class Notifier:
    def __init__(self, database: Database, threads: Threads, publish: Publish) -> None:
        # Set in a worker. It wakes that worker, and says whether it can take a call of the queue at once.
        self.wake_own_worker: Callable[[str], bool] | None = None
        self._database = database
        self._threads = threads
        self._publish = publish
        self._sends = Batcher(threads, self._send)
        self._lock = threading.Lock()
        self._sent_at = 0.0
        self._put_off: set[str] = set()

    def wake_waiters(self, refs: Sequence[str]) -> None:
        if refs:
            self._sends.post([(notifications.CHANGES, ref) for ref in refs], _ignore)

    def wake_workers(self, queues: Iterable[str]) -> None:
        """At once through the database, and durably through the broker."""
        for queue in set(queues):
            if not (self.wake_own_worker and self.wake_own_worker(queue)):
                if not self._puts_off(queue):
                    self._sends.post([(notifications.WORK, queue)], _ignore)
                if not self._database.pooled:
                    self._publish(queue, urgent=False)

    def flush(self) -> None:
        """Someone has begun to wait, so nothing should be put off."""
        self._flush(0.0, may_block=False)

    def _puts_off(self, queue: str) -> bool:
        with self._lock:
            now = time.monotonic()
            if now - self._sent_at >= _SPACING_SECONDS:
                self._sent_at = now
                return False
            if not self._put_off:
                self._threads.run(self._flush_soon)
            self._put_off.add(queue)
            return True

    def _flush_soon(self) -> None:
        time.sleep(_SPACING_SECONDS)
        self._flush(time.monotonic(), may_block=True)

    def _flush(self, sent_at: float, may_block: bool) -> None:
        with self._lock:
            queues, self._put_off = self._put_off, set()
            self._sent_at = sent_at if queues else 0.0
        if queues:
            self._sends.post([(notifications.WORK, queue) for queue in queues], _ignore, may_block=may_block)

    def _send(self, sends: list[tuple[str, str]]) -> Sequence[None]:
        for channel, queue in set(sends) if self._database.pooled else ():
            if channel == notifications.WORK:  # behind a pooler workers cannot listen
                self._publish(queue, urgent=True)
        for channel in {channel for channel, _ in sends}:
            notifications.notify(self._database, channel, list({name for on, name in sends if on == channel}))
        return [None] * len(sends)


def _ignore(_: object) -> None:
    """Nobody waits for a notification."""
