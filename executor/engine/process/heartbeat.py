"""The one thread that renews this process's leases, permits and reservations, and enforces its tools' deadlines."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from executor.engine.process.slots import Slots
from executor.engine.runtime.threads import Threads
from executor.errors import ExecutorError
from executor.ledger.calls import fetching, permits, scheduling
from executor.ledger.connection.database import Database

# A lease is renewed once it is a quarter old, and that is checked twice as often, so several renewals may fail.
_RENEW_AFTER = 1 / 4
_LONGEST_RESERVATION = 5.0  # so long does a dead worker keep others from a call that it had not claimed
_IDLE_SECONDS = 60


class Heartbeat:
    def __init__(self, database: Database, threads: Threads, slots: Slots, lease: float) -> None:
        self.reservation = min(lease / 2, _LONGEST_RESERVATION)
        self._run = database.for_leases
        self._threads = threads
        self._slots = slots
        self._lease = lease
        self._changed = threading.Condition(threading.Lock())
        self._deadlines: dict[Callable[[], None], float] = {}
        self._wakes_at: float | None = None  # None while there is no thread
        self._used_at = self._permits_renewed_at = 0.0
        self._renewing = False

    def watch(self, on_overrun: Callable[[], None], seconds: float) -> None:
        """Call `on_overrun` in `seconds`, unless it is dismissed first."""
        with self._changed:
            now = self._used_at = time.monotonic()
            self._deadlines[on_overrun] = now + seconds
            if self._wakes_at is None:
                threading.Thread(target=self._beat, name="executor-heartbeat", daemon=True).start()
                self._wakes_at = now
            elif now + seconds < self._wakes_at:
                self._changed.notify()

    def dismiss(self, on_overrun: Callable[[], None]) -> bool:
        """False if it came too late. The caller then owes `Slots.count_overrun(-1)`."""
        with self._changed:
            return self._deadlines.pop(on_overrun, None) is not None

    @property
    def _holds_any(self) -> bool:
        return bool(self._slots.taken or self._slots.permits)

    def _beat(self) -> None:
        with self._changed:
            while (now := time.monotonic()) < self._used_at + _IDLE_SECONDS or self._deadlines or self._holds_any:
                for on_overrun in [call for call, deadline in self._deadlines.items() if deadline <= now]:
                    del self._deadlines[on_overrun]
                    self._slots.count_overrun(+1)
                    self._threads.run(on_overrun)
                if self._holds_any and not self._renewing:
                    self._renewing = True
                    self._threads.run(self._renew)
                self._wakes_at = min([now + self.reservation * _RENEW_AFTER / 2, *self._deadlines.values()])
                self._changed.wait(self._wakes_at - now)
            self._wakes_at = None

    def _renew(self) -> None:
        began, slots = time.monotonic(), list(self._slots.taken.values())
        leased = {
            slot: slot.token for slot in slots if slot.token and began - slot.renewed_at >= self._lease * _RENEW_AFTER
        }
        age = self.reservation * _RENEW_AFTER
        reserved = [slot.ref for slot in slots if slot.reserved and not slot.token and began - slot.renewed_at >= age]
        try:
            with suppress(ExecutorError):
                if leased:
                    tokens = {slot.ref: token for slot, token in leased.items()}
                    renewed = scheduling.renew_if_running(self._run, tokens, self._lease)
                    for slot in leased:
                        if slot.ref in renewed:
                            slot.renewed_at = began
                if reserved:
                    fetching.renew_reservations(self._run, reserved, self.reservation)
                if self._slots.permits and began - self._permits_renewed_at >= self._lease * _RENEW_AFTER:
                    permits.renew(self._run, list(self._slots.permits), self._lease)
                    self._permits_renewed_at = began
        finally:
            self._renewing = False
