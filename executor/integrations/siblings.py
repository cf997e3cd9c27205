"""Holding a call until the earlier ones of its response are through a framework that starts them all at once.

The ledger keeps the order of the calls that it has. Only here can a call that is still in the framework's own checks
be told from one that those checks have held back.
"""

import threading
import time
from collections.abc import Hashable, Iterable
from concurrent.futures import Future
from enum import Enum, auto

from executor.engine.runtime.callers import Caller
from executor.errors import ExecutorError


class Stage(Enum):
    STARTED = auto()
    ANSWERED = auto()
    PAUSED = auto()
    RAISED = auto()


class Siblings:
    def __init__(self) -> None:
        self.unknown_tools: set[str] = set()  # names that the framework has answered as no tool's
        self._lock = threading.Lock()
        self._stages: dict[Hashable, Stage] = {}
        self._waiters: dict[Hashable, list[Future[None]]] = {}

    def note(self, call: Hashable, stage: Stage) -> None:
        with self._lock:
            self._stages[call] = stage
            waiters = self._waiters.pop(call, ())
        for noted in waiters:
            noted.set_result(None)

    async def are_answered(self, caller: Caller, calls: Iterable[Hashable], start_within: float = 0) -> bool:
        """Wait for these calls. False if one has paused. One that has not started in time is taken not to be coming."""
        deadline = time.monotonic() + start_within
        for call in calls:
            while True:
                noted: Future[None] = Future()
                with self._lock:
                    stage, left = self._stages.get(call), deadline - time.monotonic()
                    if not (stage is Stage.STARTED or (stage is None and left > 0)):
                        break
                    self._waiters.setdefault(call, []).append(noted)
                await caller.wait(noted, None if stage else left)
            if stage is Stage.PAUSED:
                return False
            if stage is Stage.RAISED:  # the ledger never hears of this call, so a retry can still run both
                message = "This call was not started, because an earlier call of its response raised an exception."
                raise ExecutorError(message, code="earlier_call_raised")
        return True
