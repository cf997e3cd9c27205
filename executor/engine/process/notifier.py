"""Ringing the database's doorbell, many rings to a statement."""

import threading
import time
from collections.abc import Sequence

from executor.engine.runtime.batcher import Batcher
from executor.engine.runtime.threads import Threads
from executor.ledger.connection import notifications
from executor.ledger.connection.database import Database

# In a burst of submits that nobody waits for, workers are called this often, and so take several calls at once.
_SPACING_SECONDS = 0.004


class Bells:
    def __init__(self, database: Database, threads: Threads) -> None:
        self._database = database
        self._threads = threads
        self._rings = Batcher(threads, self._ring)
        self._lock = threading.Lock()
        self._rung_at = 0.0
        self._put_off: set[str] = set()

    def call_waiters(self, refs: Sequence[str]) -> None:
        if refs:
            self._rings.post([(notifications.CHANGES, ref) for ref in refs], _ignore, may_block=True)

    def call_workers(self, queue: str) -> None:
        with self._lock:
            now = time.monotonic()
            if now - self._rung_at < _SPACING_SECONDS:
                if not self._put_off:
                    self._threads.run(self._ring_soon)
                self._put_off.add(queue)
                return
            self._rung_at = now
        self._rings.post([(notifications.WORK, queue)], _ignore, may_block=True)

    def hurry(self) -> None:
        """Someone has begun to wait, so nothing should be put off."""
        self._flush(0.0, may_block=False)

    def _ring_soon(self) -> None:
        time.sleep(_SPACING_SECONDS)
        self._flush(time.monotonic(), may_block=True)

    def _flush(self, rung_at: float, may_block: bool) -> None:
        with self._lock:
            queues, self._put_off = self._put_off, set()
            self._rung_at = rung_at if queues else 0.0
        if queues:
            self._rings.post([(notifications.WORK, queue) for queue in queues], _ignore, may_block=may_block)

    def _ring(self, rings: list[tuple[str, str]]) -> Sequence[None]:
        for channel in {channel for channel, _ in rings}:
            notifications.ring(self._database, channel, list({name for on, name in rings if on == channel}))
        return [None] * len(rings)


def _ignore(_: object) -> None:
    """Nobody waits for a ring."""
