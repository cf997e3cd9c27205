"""The one thread that renews this process's leases and enforces its tools' deadlines."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from executor.engine.process.slots import Slot, Slots
from executor.engine.runtime.threads import Threads
from executor.engine.signals import Signal
from executor.errors import ExecutorError
from executor.ledger.calls import scheduling
from executor.ledger.connection.database import Database

# A lease is renewed once it is a quarter old, and that is checked twice as often, so several renewals may fail.
_RENEW_AFTER = 1 / 4
_IDLE_SECONDS = 60


class Keeper:
    def __init__(self, database: Database, threads: Threads, slots: Slots, lease: float) -> None:
        self._database = database
        self._threads = threads
        self._slots = slots
        self._lease = lease
        self._lock = threading.Lock()
        self._signal = Signal()
        self._deadlines: dict[Callable[[], None], float] = {}
        self._wakes_at: float | None = None  # None while there is no thread
        self._used_at = 0.0
        self._renewing = False

    def watch(self, on_overrun: Callable[[], None], seconds: float) -> None:
        """Call `on_overrun` in `seconds`, unless it is dismissed first."""
        with self._lock:
            now = self._used_at = time.monotonic()
            self._deadlines[on_overrun] = now + seconds
            if self._wakes_at is None:
                threading.Thread(target=self._keep, name="executor-keeper", daemon=True).start()
                self._wakes_at = now
            elif now + seconds < self._wakes_at:
                self._signal.send()

    def dismiss(self, on_overrun: Callable[[], None]) -> bool:
        """False if it came too late. The caller then owes `Slots.count_overrun(-1)`."""
        with self._lock:
            return self._deadlines.pop(on_overrun, None) is not None

    def _keep(self) -> None:
        while True:
            with self._lock:
                now = time.monotonic()
                if not (self._deadlines or self._slots.taken) and now > self._used_at + _IDLE_SECONDS:
                    self._wakes_at = None
                    return
                for on_overrun in [call for call, deadline in self._deadlines.items() if deadline <= now]:
                    del self._deadlines[on_overrun]
                    self._slots.count_overrun(+1)
                    self._threads.run(on_overrun)
                wakes_at = self._wakes_at = min([now + self._lease * _RENEW_AFTER / 2, *self._deadlines.values()])
            old = now - self._lease * _RENEW_AFTER
            slots = [slot for slot in list(self._slots.taken.values()) if slot.token and slot.renewed_at <= old]
            if slots and not self._renewing:
                self._renewing = True
                self._threads.run(lambda slots=slots: self._renew(slots))  # type: ignore[misc]
            self._signal.wait(wakes_at - time.monotonic())

    def _renew(self, slots: list[Slot]) -> None:
        try:
            with suppress(ExecutorError):
                began = time.monotonic()
                tokens = {slot.ref: slot.token for slot in slots if slot.token}
                renewed = scheduling.renew_if_running(self._database.run, tokens, self._lease)
                for slot in slots:
                    if slot.ref in renewed:
                        slot.renewed_at = began
        finally:
            self._renewing = False
