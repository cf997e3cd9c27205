"""Whether this process makes progress."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from executor.engine.process.slots import Slots
from executor.errors import ExecutorError
from executor.settings import Settings


class Health:
    def __init__(self, settings: Settings, slots: Slots) -> None:
        self._settings = settings
        self._slots = slots
        self._duties: dict[object, tuple[str, float]] = {}  # what is not done yet, and since when
        self._cause: ExecutorError | None = None

    def begin(self, key: object, duty: str) -> None:
        """If an earlier try failed, the time runs on from that one."""
        self._duties.setdefault(key, (duty, time.monotonic()))

    def fail(self, error: BaseException) -> None:
        self._cause = error if isinstance(error, ExecutorError) else None

    def end(self, key: object) -> None:
        if self._duties.pop(key, None) and not self._duties:
            self._cause = None

    @contextmanager
    def doing(self, duty: str) -> Iterator[None]:
        """One round of a loop."""
        self.begin(duty, duty)
        try:
            yield
        except Exception as error:
            self.fail(error)
            raise
        self.end(duty)

    def stuck(self) -> str | None:
        """The trouble that a restart would cure."""
        if self._slots.overruns >= self._settings.max_overruns + self._settings.concurrency:
            return "Every slot is taken by a tool that is stuck past its timeout. Restart it."
        return None

    def trouble(self) -> str | None:
        """Why it has made no progress for a lease, if so."""
        duty, since = min(list(self._duties.values()), key=lambda one: one[1], default=("", time.monotonic()))
        if (seconds := time.monotonic() - since) > self._settings.lease_seconds:
            cause = self._cause
            return f"It has been unable to {duty} for {seconds:.0f} s." + (f" {cause.message}" if cause else "")
        return self.stuck()
