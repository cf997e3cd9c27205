"""What every worker does in the background, several times a lease: report in, recover, settle doubts and warn."""

import os
import secrets
import socket
import threading
import time
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from executor.calls import Status
from executor.engine.process.engine import Engine
from executor.engine.worker import doubts, rescuer
from executor.engine.worker.fetcher import Fetcher
from executor.errors import ConfigurationError, ExecutorError
from executor.ledger.access import workers
from executor.ledger.access.workers import WorkerInfo
from executor.ledger.calls import permits, scheduling
from executor.ledger.reporting import gauges
from executor.telemetry.logs import describe_exception, log

_LONGEST_ROUND = 1.0
_WARN_SECONDS = 60


class Maintenance:
    def __init__(self, engine: Engine, fetcher: Fetcher, queues: Sequence[str]) -> None:
        self.id = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"
        self._engine = engine
        self._fetcher = fetcher
        self._queues = list(queues)
        self._sweeper = doubts.Sweeper(engine, self._queues)
        self.refusal: ConfigurationError | None = None  # why this worker had to stop
        self._warn_at: dict[str, float] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="executor-maintenance", daemon=True)
        self._failed_at: float | None = None
        self._failing = False
        self._slow_round_at = self._count_at = 0.0

    def start(self) -> None:
        self._engine.database.refresh_witness()
        if refusal := self._clash(workers.known(self._engine.database.run)):
            raise refusal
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
                with self._engine.health.doing("report in and recover calls"):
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
        if trouble := engine.health.trouble():
            self._warn("worker_stalled", reason=trouble)
        engine.database.refresh_witness()
        trouble = trouble and engine.health.trouble()
        if not workers.report(engine.database.run, self.id, len(engine.slots.taken), engine.slots.overruns, trouble):
            self._register()
        engine.writer.wake_owed()
        # Nobody could renew a lease or a permit during an outage, so holders get a moment to do that first.
        if self._failed_at is None or time.monotonic() > self._failed_at + lease / 2:
            rescuer.sweep(engine, Status.RUNNING)
            self._sweeper.sweep()
        if self._fetcher.others_tools:
            engine.catalog.published()
            self._fetcher.learn_others_tools()
        if time.monotonic() >= self._slow_round_at:
            self._slow_round()
            self._slow_round_at = time.monotonic() + min(lease / 2, 5)

    def _slow_round(self) -> None:
        engine, run = self._engine, self._engine.database.run
        known = workers.known(run)
        if refusal := self._clash(known):  # the two started together, or the other was not heard at the time
            self.refusal, engine.slots.closed = refusal, True
        self._warn_of_delays(known)
        rescuer.sweep(engine, Status.AWAITING_APPROVAL)
        rescuer.sweep(engine, Status.PENDING)
        engine.writer.wake_unblocked(scheduling.lines(run))  # a crash can lose a wake-up
        permits.remove_stale(run)
        self._adopt(known)

    def _clash(self, known: Sequence[WorkerInfo]) -> ConfigurationError | None:
        """A caller with no tool code gives only a tool's name, so the name must stand for one application's code."""
        catalog = self._engine.catalog
        for worker in takewhile(lambda worker: worker.id != self.id, known):
            for tool in worker.tools if worker.heard else ():
                ours = catalog.owners(name := tool["name"])
                if ours and (theirs := tool["application"]) not in ours:
                    return ConfigurationError(
                        f"This worker's tool {name} belongs to the application {ours[0]}, but the live worker "
                        f"{worker.id} has a tool of that name from {theirs}, so a call could run the wrong code. "
                        "Give each application its own database, or rename one of the tools. If the code has only "
                        f"moved, set EXECUTOR_APPLICATION={catalog.names_with(theirs)}, or else stop that worker.",
                        code="another_application",
                    )
        return None

    def _warn_of_delays(self, known: Sequence[WorkerInfo]) -> None:
        engine, limit = self._engine, self._engine.settings.start_within_seconds
        for pause in engine.policy_cache.refresh().pauses:
            if pause.after_loss:
                self._warn("side_effects_held", since=pause.since.isoformat(), reason=pause.reason)
        if late := gauges.near_expiry(engine.database.run, limit):
            self._warn("calls_near_expiry", by_queue=late, start_within_seconds=limit)
        if (now := time.monotonic()) >= self._count_at:  # it reads the whole backlog
            self._count_at = now + engine.settings.lease_seconds
            if stranded := gauges.without_their_application(engine.database.run, known):
                self._warn("calls_of_another_application", applications=sorted({name for _, name in stranded}))

    def _warn(self, event: str, **fields: Any) -> None:
        if (now := time.monotonic()) >= self._warn_at.get(event, 0):
            self._warn_at[event] = now + _WARN_SECONDS
            log().warning(event, **fields)

    def _adopt(self, known: Sequence[WorkerInfo]) -> None:
        """A deploy may have moved a tool to our queue, and retired the workers of its old one."""
        engine, owners = self._engine, self._engine.catalog.owners
        ours = {one.name: (one.queue, owners(one.name)) for one in engine.catalog.own() if one.queue in self._queues}
        served = {queue for worker in known if worker.live for queue in worker.queues}
        if scheduling.adopt(engine.database.run, ours, served, engine.settings.lease_seconds):
            self._fetcher.wake()
