"""Who in this process waits for which call."""

import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from executor.calls import OPEN, Status
from executor.ledger.calls.records import Record


class Watch:
    """One waiter's view of its calls."""

    __slots__ = ("_used", "all_stale", "error", "records", "refs", "stale", "woken")

    def __init__(self, refs: Sequence[str]) -> None:
        self.refs = refs
        self.woken: Future[None] = Future()  # the waiter puts a new one here before it looks
        self._used: Future[None] | None = None
        self.records: dict[str, Record] = {}
        self.stale: set[str] = set()  # these have changed in another process
        self.all_stale = False
        self.error: Exception | None = None  # from a call that this waiter started, to be raised to it

    def wake(self) -> None:
        if (woken := self.woken) is not self._used:
            self._used = woken
            with suppress(InvalidStateError):  # another thread was quicker
                woken.set_result(None)

    def mark_stale(self) -> None:
        self.all_stale = True
        self.wake()

    def keep_newer(self, record: Record) -> None:
        """Copies come from several threads, in any order. A call that has ended never opens again."""
        known = self.records.get(record.ref)
        if known is None or (known.status not in OPEN, known.read_at) <= (record.status not in OPEN, record.read_at):
            self.records[record.ref] = record


class Watchers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.news_at = 0.0  # when any call was last known to change
        self._watches: dict[str, tuple[Watch, ...]] = {}

    def add(self, refs: Sequence[str]) -> Watch:
        watch = Watch(refs)
        with self._lock:
            for ref in refs:
                self._watches[ref] = (*self._watches.get(ref, ()), watch)
        return watch

    def remove(self, watch: Watch) -> None:
        with self._lock:
            for ref in watch.refs:
                if others := tuple(other for other in self._watches.pop(ref, ()) if other is not watch):
                    self._watches[ref] = others

    def update_one(self, watch: Watch, records: Iterable[Record]) -> None:
        """With what the waiter read itself."""
        with self._lock:
            for record in records:
                watch.keep_newer(record)

    def update(self, records: Iterable[Record]) -> None:
        """With calls that this process changed, which spares their waiters a query."""
        self.news_at = time.monotonic()
        if not self._watches:
            return
        updated = set()
        with self._lock:
            for record in records:
                for watch in self._watches.get(record.ref, ()):
                    watch.keep_newer(record)
                    if record.status != Status.RUNNING:
                        updated.add(watch)
        for watch in updated:
            watch.wake()

    def wake(self, ref: str) -> None:
        for watch in self._watches.get(ref, ()):
            watch.wake()

    def mark_stale(self, refs: Iterable[str] | None) -> None:
        """Have these calls' waiters, or with None all waiters, look in the ledger."""
        self.news_at = time.monotonic()
        for ref in list(self._watches) if refs is None else refs:
            for watch in self._watches.get(ref, ()):
                watch.stale.add(ref)
                watch.wake()
