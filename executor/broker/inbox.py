"""The messages that one connection has received and not yet acknowledged."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from executor.broker.protocol import REJECTED_QUEUE, WAKE, Malformed, read_task, task_id
from executor.errors import DatabaseUnavailable, ExecutorError, SchemaMismatch
from executor.telemetry.logs import log

RETRY_SECONDS = 1.0
# Often enough that a task starts within a tenth of a second, and seldom enough to cost under 1% of a core.
IDLE_POLL_SECONDS = 0.09
BUSY_POLL_SECONDS = 0.002


@dataclass
class _Task:
    message: Any
    received: float = field(default_factory=time.monotonic)
    due: float = 0.0


class Inbox:
    """An `executor.execute` message is the only copy of its request, so it is held until the ledger has it."""

    def __init__(self, pool: Any, on_wake: Callable[[], None], on_execute: Callable[[dict[str, Any]], None]) -> None:
        self.running = 0
        self._pool = pool
        self._on_wake = on_wake
        self._on_execute = on_execute
        self._ended: deque[tuple[_Task, BaseException | None]] = deque()
        self._held: deque[_Task] = deque()
        self._last_busy = 0.0
        self._closed = False
        self._ledger_away = False

    def receive(self, message: Any) -> None:
        self._dispatch(_Task(message))

    def settle(self) -> None:
        """Acknowledge, hold or set aside what has ended, and try again what is due."""
        while self._ended:
            task, error = self._ended.popleft()
            self.running -= 1
            if isinstance(error, DatabaseUnavailable | SchemaMismatch):
                self._hold(task, error)
                continue
            if error is None:
                task.message.ack()
            elif isinstance(error, ExecutorError):
                self.set_aside(task.message, f"{error.code}: {error.message}")
            elif not isinstance(error, _NotStarted):
                self.set_aside(task.message, f"it raised {type(error).__name__}")  # its text may quote the payload
        while self._held and self._held[0].due <= time.monotonic() and not self._closed:
            task = self._held.popleft()
            if task.message.channel.hold(task.message, time.monotonic() - task.received):
                self._dispatch(task)
        self._ledger_away &= bool(self._held or self.running)

    def patience(self) -> float:
        """How long to wait for a message before looking again: briefly under load, longer as things go quiet."""
        return min(max((time.monotonic() - self._last_busy) / 4, BUSY_POLL_SECONDS), IDLE_POLL_SECONDS)

    def set_aside(self, message: Any, reason: str) -> None:
        message.channel.set_aside(message)
        log().error("message_set_aside", reason=reason, task_id=task_id(message), kept_in=REJECTED_QUEUE)

    def close(self) -> None:
        """Start nothing more. The broker will deliver the rest again."""
        self._closed = True

    def _dispatch(self, task: _Task) -> None:
        try:
            name, kwargs = read_task(task.message)
        except Malformed as error:
            self.set_aside(task.message, str(error))
            return
        self.running += 1
        if name == WAKE:
            self._attempt(task, self._on_wake)  # not on the pool, where it could wait behind slow tasks
        else:
            self._last_busy = time.monotonic()  # not for a wake: those come spaced out, so haste gains nothing
            # A closure, because the pool logs its arguments.
            self._pool.apply_async(lambda: self._attempt(task, lambda: self._on_execute(kwargs)), callback=_ignore)

    def _attempt(self, task: _Task, callback: Callable[[], None]) -> None:
        try:
            if self._closed:
                raise _NotStarted
            callback()
        except BaseException as error:
            self._ended.append((task, error))
        else:
            self._ended.append((task, None))

    def _hold(self, task: _Task, error: ExecutorError) -> None:
        if not self._ledger_away:
            self._ledger_away = True
            log().warning("messages_held", code=error.code, reason=error.message)
        task.due = time.monotonic() + RETRY_SECONDS
        self._held.append(task)


class _NotStarted(Exception):
    """The inbox closed while the task waited for a thread."""


def _ignore(result: None) -> None:
    """The pool insists on a callback."""
