"""What every worker does in the background, several times a lease: report in, recover and reconcile."""

import os
import secrets
import socket
import threading
import time
from collections.abc import Sequence

from executor.calls import Status
from executor.engine.process.engine import Engine
from executor.engine.runtime.callers import Caller
from executor.engine.worker import reconciler, rescuer
from executor.engine.worker.fetcher import Fetcher
from executor.errors import ExecutorError
from executor.ledger.access import workers
from executor.ledger.calls import scheduling
from executor.telemetry.logs import describe_exception, log

_LONGEST_ROUND = 1.0


class Maintenance:
    def __init__(self, engine: Engine, fetcher: Fetcher, queues: Sequence[str]) -> None:
        self.id = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"
        self._engine = engine
        self._fetcher = fetcher
        self._queues = list(queues)
        self._caller = Caller()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="executor-maintenance", daemon=True)
        self._failed_at: float | None = None
        self._failing = False
        self._slow_round_at = 0.0

    def start(self) -> None:
        self._register()
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(_LONGEST_ROUND)
        try:
            workers.report(self._engine.database.run, self.id, 0, 0, stopped=True)
        except ExecutorError:
            return  # its silence says the same within a lease

    def _register(self) -> None:
        engine, settings = self._engine, self._engine.settings
        tools = [listing._asdict() for listing in engine.catalog.own()]
        workers.register(
            engine.database.run, self.id, self._queues, tools, settings.lease_seconds, settings.concurrency
        )

    def _run(self) -> None:
        while True:
            try:
                self._round()
            except Exception as error:
                if not self._failing:
                    log().error("ledger_away", **describe_exception(error))
                self._failing, self._failed_at = True, time.monotonic()
            else:
                if self._failing:
                    log().info("ledger_back")
                self._failing = False
            if self._stopping.wait(min(self._engine.settings.lease_seconds / 4, _LONGEST_ROUND)):
                return

    def _round(self) -> None:
        engine, lease = self._engine, self._engine.settings.lease_seconds
        if not workers.report(engine.database.run, self.id, len(engine.slots.taken), engine.slots.overruns):
            self._register()
        # Nobody could renew a lease during an outage, so holders get a moment to do that first.
        if self._failed_at is None or time.monotonic() > self._failed_at + lease / 2:
            rescuer.sweep(engine, Status.RUNNING)
        reconciler.sweep(engine, self._caller)
        if self._fetcher.others_tools:
            self._fetcher.learn_others_tools()
        if time.monotonic() >= self._slow_round_at:
            rescuer.sweep(engine, Status.AWAITING_APPROVAL)
            rescuer.sweep(engine, Status.PENDING)
            engine.writer.wake_unblocked(scheduling.lines(engine.database.run))  # a crash can lose a wake-up
            self._adopt()
            self._slow_round_at = time.monotonic() + min(lease / 2, 5)

    def _adopt(self) -> None:
        """A deploy may have moved a tool to our queue, and retired the workers of its old one."""
        engine = self._engine
        ours = {listing.name: listing.queue for listing in engine.catalog.own() if listing.queue in self._queues}
        served = {queue for worker in workers.known(engine.database.run) if worker.live for queue in worker.queues}
        if scheduling.adopt(engine.database.run, ours, served, engine.settings.lease_seconds):
            self._fetcher.wake()
