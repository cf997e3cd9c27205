"""Counting the repeats that were answered from the ledger, without making each of them write."""

import threading
from contextlib import suppress

from executor.errors import ExecutorError
from executor.ledger.access import workers
from executor.ledger.connection.database import Database
from executor.telemetry import metrics

_FLUSH_SECONDS = 2.0


class Replays:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._unwritten = 0

    def count(self, tool: str) -> None:
        metrics.replays(tool).inc()
        with self._lock:
            self._unwritten += 1
            first = self._unwritten == 1
        if first:
            timer = threading.Timer(_FLUSH_SECONDS, self.flush)
            timer.daemon = True
            timer.start()

    def flush(self) -> None:
        with self._lock:
            count, self._unwritten = self._unwritten, 0
        if count:
            with suppress(ExecutorError):  # only the console's chart reads it
                workers.count_replays(self._database.run, count)
