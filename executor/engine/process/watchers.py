"""Who in this process waits for which call."""

import threading
import time
from collections.abc import Iterable, Sequence

from executor.calls import OPEN
from executor.engine.signals import Signal
from executor.ledger.calls.records import Record


class Watch:
    """One waiter's view of its calls."""

    __slots__ = ("named", "records", "refs", "signal", "stale")

    def __init__(self, refs: Sequence[str]) -> None:
        self.refs = refs
        self.signal = Signal()
        self.records: dict[str, Record] = {}
        self.stale = False  # look at all of them again
        self.named: set[str] = set()  # look at these, which changed elsewhere

    def poke(self) -> None:
        self.stale = True
        self.signal.send()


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

    def show(self, watch: Watch, records: Iterable[Record]) -> None:
        """Give a waiter what it read itself."""
        with self._lock:
            for record in records:
                _keep_newer(watch, record)

    def tell(self, records: Iterable[Record]) -> None:
        """Hand over calls that this process changed, which spares their waiters a query."""
        self.news_at = time.monotonic()
        if not self._watches:
            return
        told = set()
        with self._lock:
            for record in records:
                for watch in self._watches.get(record.ref, ()):
                    _keep_newer(watch, record)
                    told.add(watch)
        for watch in told:
            watch.signal.send()

    def nudge(self, ref: str) -> None:
        for watch in self._watches.get(ref, ()):
            watch.signal.send()

    def poke(self, refs: Iterable[str] | None) -> None:
        """Have these calls' waiters, or with None all waiters, look in the ledger."""
        self.news_at = time.monotonic()
        for ref in list(self._watches) if refs is None else refs:
            for watch in self._watches.get(ref, ()):
                watch.named.add(ref)
                watch.signal.send()


def _keep_newer(watch: Watch, record: Record) -> None:
    """Copies come from several threads, in any order. A call that has ended never opens again."""
    known = watch.records.get(record.ref)
    if known is None or (known.status not in OPEN, known.read_at) <= (record.status not in OPEN, record.read_at):
        watch.records[record.ref] = record
