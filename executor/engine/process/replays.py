"""The repeats that are answered from the ledger: expecting them, and counting them without making each one write."""

import threading
from collections.abc import Sequence
from contextlib import suppress

from executor.errors import ExecutorError
from executor.ledger.access import workers
from executor.ledger.connection.database import Database
from executor.telemetry import metrics

_FLUSH_SECONDS = 2.0
_MOST_RECENT = 10_000


class Replays:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._unwritten = 0
        self._recent: set[str] = set()

    def remember(self, refs: Sequence[str]) -> None:
        if len(self._recent) > _MOST_RECENT:
            self._recent.clear()
        self._recent.update(refs)

    def expects(self, refs: Sequence[str]) -> bool:
        """Only a hint, which says whether to read before trying to store."""
        return self._recent.issuperset(refs)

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
