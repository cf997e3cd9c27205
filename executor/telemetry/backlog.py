"""Log lines wait here for a thread that writes them, so that an output which blocks holds up nothing else."""

import queue
import select
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from executor.telemetry import metrics

MOST_CHARACTERS = 4_000_000
# While lines are few, a caller waits for its own, so that neither a kill nor a test's next statement misses it.
# Callers share an allowance for that, which grows by this part of each second, up to the longest wait.
_WAITING_SHARE, _LONGEST_WAIT = 0.01, 0.2


class Entry(NamedTuple):
    write: Callable[[Any], object]
    what: Any  # text, or whatever else `write` takes
    size: int


class Backlog:
    """Past `MOST_CHARACTERS`, new lines are dropped. `report` is told how many, once a line has gone out again."""

    report: Callable[[int], None]

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """In a forked child, which leaves the parent's lines to the parent."""
        self._lock = threading.RLock()  # a signal handler may log
        self._entries: list[Entry] = []
        self._waiters: list[threading.Event] = []
        self._wakes: queue.SimpleQueue[None] | None = None
        self._size = self._dropped = self._written = 0
        self._allowance, self._allowed_at = _LONGEST_WAIT, time.monotonic()
        self._behind = False
        self._writer: int | None = None
        self.writing: Entry | None = None

    @property
    def is_empty(self) -> bool:
        return not self._size

    @property
    def has_thread(self) -> bool:
        return self._wakes is not None

    def is_writing_here(self) -> bool:
        return threading.get_ident() == self._writer

    def add(self, entry: Entry) -> None:
        if self.is_writing_here():
            self._attempt(entry)
            return
        with self._lock:
            if has_room := self._size < MOST_CHARACTERS:
                self._size += entry.size
                self._entries.append(entry)
        if not has_room:
            self._drop(entry.what)
            return
        self._wake()
        self._wait_briefly()

    def write_now(self, entry: Entry) -> None:
        """For an output that cannot block."""
        if self._attempt(entry) and self._dropped:
            self._report_drops()

    def _wait_briefly(self) -> None:
        now = time.monotonic()
        allowance = min(self._allowance + (now - self._allowed_at) * _WAITING_SHARE, _LONGEST_WAIT)
        self._allowance, self._allowed_at = allowance, now
        if allowance > 0 and not self._behind:
            self._behind = not self._wait(allowance)
            self._allowance -= time.monotonic() - now

    def flush(self, patience: float, longest: float) -> bool:
        """Whether all lines went out. Gives up once none has for `patience` seconds."""
        deadline, written = time.monotonic() + longest, None
        while written != (written := self._written) and time.monotonic() < deadline:
            if self._wait(patience) and self.is_empty:
                return True
        return False

    def _wait(self, seconds: float) -> bool:
        if self.is_empty or self.is_writing_here():
            return True
        written = threading.Event()
        with self._lock:
            self._waiters.append(written)
        self._wake()
        return written.wait(seconds)

    def _wake(self) -> None:
        with self._lock:
            is_first = self._wakes is None
            wakes = self._wakes = self._wakes or queue.SimpleQueue()  # made this late, it is gevent's where it must be
        if wakes.empty():
            wakes.put(None)
        if is_first:
            try:
                threading.Thread(target=self._run, args=(wakes,), name="log-writer", daemon=True).start()
            except RuntimeError:  # the system has no thread to give, or the interpreter is ending
                self._wakes = None

    def _run(self, wakes: "queue.SimpleQueue[None]") -> None:
        while True:
            wakes.get()
            if wakes is self._wakes:  # gevent's threads live on in a forked child
                self.write_all()

    def write_all(self) -> None:
        with self._lock:
            entries, waiters, self._entries, self._waiters = self._entries, self._waiters, [], []
        flowing, self._writer = False, threading.get_ident()
        for entry in _joined(entries):
            self.writing = entry
            flowing = self._attempt(entry)
            self._written += 1
        if flowing and self._dropped:
            self._report_drops()
        with self._lock:
            self._size -= sum(entry.size for entry in entries)
            self._behind = self._behind and bool(self._entries)
        self.writing = self._writer = None
        for waiter in waiters:
            waiter.set()

    def _attempt(self, entry: Entry) -> bool:
        with suppress(Exception):
            entry.write(entry.what)
            return True
        self._drop(entry.what)
        return False

    def _drop(self, what: object) -> None:
        lines = what.count("\n") if isinstance(what, str) else 1
        metrics.dropped_log_lines.inc(lines)
        with self._lock:
            self._dropped += lines

    def _report_drops(self) -> None:
        with self._lock:
            dropped, self._dropped = self._dropped, 0
        self.report(dropped)


def _joined(entries: list[Entry]) -> Iterator[Entry]:
    """Texts for one output go out together, up to the size that a pipe keeps apart from other processes' writes."""
    held: Entry | None = None
    for entry in entries:
        if held and held.write == entry.write and held.size + entry.size <= select.PIPE_BUF:
            held = Entry(held.write, held.what + entry.what, held.size + entry.size)
            continue
        if held:
            yield held
        held = entry
    if held:
        yield held
