"""Room to run. A call takes its slot before its claim, so whatever is claimed can start at once."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from executor.ledger.calls.permits import Permit
from executor.settings import Settings
from executor.telemetry import metrics
from executor.tools import Tool


@dataclass(slots=True, eq=False)
class Slot:
    ref: str
    transactional: bool
    suspect: bool  # a process has died while running it
    last_chance: bool
    checks: str | None  # the tool, if this is a check of one of its `unknown` calls
    token: int | None = None  # set while it holds a lease
    renewed_at: float = 0.0  # never later than the moment from which the ledger counts that lease
    reserved: bool = False  # a worker fetched the call, and keeps others off it until the claim


class Slots:
    def __init__(self, settings: Settings) -> None:
        self.taken: dict[str, Slot] = {}
        self.permits: dict[int, Permit] = {}  # those that this process holds
        self.overruns = 0
        self.closed = False
        self._settings = settings
        self._lock = threading.Lock()
        self._transactions = 0
        self._late_until = 0.0
        self._suspects: set[Slot] = set()
        self._waiting: deque[Callable[[], None]] = deque()

    @property
    def free(self) -> int:
        """Stuck tools cost no slot up to `max_overruns`. Past that they do, so their threads cannot pile up."""
        stuck = max(self.overruns - self._settings.max_overruns, 0)
        return 0 if self.closed else max(self._settings.concurrency - len(self.taken) - stuck, 0)

    @property
    def free_connections(self) -> int:
        """For `transactional` tools."""
        return self._settings.tool_pool_size - self._transactions

    def room_for_checks(self, tool: Tool[Any, Any]) -> int:
        """Checks get a quarter of the slots. One tool's, with those that are stuck, get half of that or of its cap."""
        share = max(self._settings.concurrency // 4, 1)
        running = {slot.ref: slot.checks for slot in list(self.taken.values()) if slot.checks}
        stuck = {permit.ref: permit.tool for permit in list(self.permits.values()) if permit.kind != "overrun"}
        own = [*(running | stuck).values()].count(tool.name)
        tools_share = max(min(share, tool.max_concurrency or share) // 2, 1)
        return max(min(self.free, share - len(running), tools_share - own), 0)

    def take(
        self,
        ref: str,
        *,
        transactional: bool = False,
        suspect: bool = False,
        last_chance: bool = False,
        checks: Tool[Any, Any] | None = None,
    ) -> Slot | None:
        with self._lock:
            if checks and not self.room_for_checks(checks):
                return None
            if not self.free or ref in self.taken or (transactional and not self.free_connections):
                return None
            # One suspect may be what kills its process, and must not use up another's last attempt.
            if suspect and any(last_chance or other.last_chance for other in self._suspects):
                return None
            slot = self.taken[ref] = Slot(ref, transactional, suspect, last_chance, checks.name if checks else None)
            slot.renewed_at = time.monotonic()
            self._transactions += transactional
            if suspect:
                self._suspects.add(slot)
            return slot

    def release(self, slot: Slot) -> None:
        """Safe to call twice."""
        with self._lock:
            if self.taken.get(slot.ref) is not slot:
                return
            del self.taken[slot.ref]
            self._transactions -= slot.transactional
            self._suspects.discard(slot)
            waiter = self._waiting.popleft() if self._waiting else None
        if waiter:
            waiter()

    def on_release(self, waiter: Callable[[], None]) -> None:
        """Call `waiter` once, in its turn, when a slot comes free."""
        with self._lock:
            if waiter not in self._waiting:
                self._waiting.append(waiter)

    def count_overrun(self, change: int) -> None:
        with self._lock:
            self.overruns += change
        metrics.overruns.inc(change)

    def drain(self, seconds: float) -> bool:
        """Wait for what has started to be recorded, and then a lease at most for late results."""
        give_up_at = time.monotonic() + seconds
        while self.taken and time.monotonic() < give_up_at:
            time.sleep(0.005)
        self._late_until = self._late_until or time.monotonic() + self._settings.lease_seconds
        give_up_at = min(give_up_at, self._late_until)
        while self.overruns and time.monotonic() < give_up_at:
            time.sleep(0.005)
        return not (self.taken or self.overruns)
