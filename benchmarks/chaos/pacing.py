"""Calls come at a steady rate, and no faster than the machine runs them, so that no queue is the benchmark's own."""

import math
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psycopg

from benchmarks.chaos.processes import context

CALLS_A_SECOND = 400
MOST_DUE = 60
_LONGEST_HOLD = 10  # seconds; a queue that stays so long is stuck, and the run must still end
_STEP_SECONDS = 0.05
_DUE = "SELECT count(*) FROM executor.jobs WHERE status = 'pending' AND due_at <= now() AND waiting_for IS NULL"


class Gate(NamedTuple):
    """In shared memory, with no lock that a killed caller could keep. A race only lets a few more calls by."""

    released: object  # the position up to which requests may be made
    room: object  # for how many more calls

    def admit(self, requests):
        """The first of these that may be made now."""
        admitted = []
        for request in requests:
            if request.position >= self.released.value or self.room.value <= 0:
                break
            self.room.value -= len(request.calls)
            admitted.append(request)
        return admitted


class Pacer:
    """Works the gate. Calls that are already in the ledger are timed all the same, so a closed gate hides no stall."""

    def __init__(self, database_url):
        self.gate = Gate(context.RawValue("d", 0), context.RawValue("q", 0))
        self._url = database_url
        self._slice = 0, 0, 0, 0  # from which position, to which, since when and at what rate
        self._closing = threading.Event()
        self._threads = [threading.Thread(target=target, daemon=True) for target in (self._advance, self._make_room)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *error):
        self._closing.set()
        for thread in self._threads:
            thread.join()

    def release(self, up_to, seconds):
        """Spread the next slice over at least `seconds`, in the background."""
        start = self._position()
        self._slice = start, up_to, time.monotonic(), min((up_to - start) / seconds, CALLS_A_SECOND)

    def finish(self):
        """Wait until the whole slice is out."""
        while self._position() < self._slice[1]:
            time.sleep(0.01)

    def _position(self):
        start, end, since, rate = self._slice
        return min(start + (time.monotonic() - since) * rate, end)

    def _advance(self):
        while not self._closing.wait(_STEP_SECONDS / 2):
            self.gate.released.value = self._position()

    def _make_room(self):
        full_since = math.inf
        while not self._closing.wait(_STEP_SECONDS):
            with suppress(psycopg.OperationalError), psycopg.connect(self._url, autocommit=True) as connection:
                while not self._closing.wait(_STEP_SECONDS):
                    [(due,)] = connection.execute(_DUE)
                    full_since = min(full_since, time.monotonic()) if due >= MOST_DUE else math.inf
                    is_stuck = time.monotonic() - full_since > _LONGEST_HOLD
                    self.gate.room.value = MOST_DUE - (0 if is_stuck else due)
