"""What the processes of a run do: work, submit, or execute in process. Each can be killed and started again."""

import os
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple

from benchmarks.chaos import sabotage, shop
from benchmarks.chaos.far_side import FarSide
from benchmarks.chaos.pacing import Gate
from executor import Client
from executor.broker.worker import Worker
from executor.engine.runtime import faults
from executor.engine.runtime.outages import persist
from tests.support.servers import wait_until

# Callers move on after this long, and leave the rest of a turn to the workers.
_PATIENCE_SECONDS = 0.5
_BATCH = 16


class Setup(NamedTuple):
    far: FarSide
    settings: dict
    sabotage: str | None


class Lanes(NamedTuple):
    """A caller's requests, in one list for each of its threads."""

    requests: list
    done: object  # shared memory: how many of each list are done, so that a new process repeats only the rest
    gate: Gate

    def position(self):
        """That of the first request that is not done."""
        waiting = (lane[done].position for lane, done in zip(self.requests, self.done, strict=True) if done < len(lane))
        return min(waiting, default=float("inf"))


def work(setup):
    app = _app(setup)
    persist(lambda: Worker(app).run())


def submit(setup, lanes):
    client = Client(**setup.settings)
    # Until a worker has published the tools, a client stores their arguments masked, and the judge needs them.
    wait_until(lambda: persist(client.listings), 120, "a worker")

    def ask(requests):
        began = time.time()
        turns = persist(lambda: client.submit_many(request.keywords() for request in requests))
        _testify(setup.far, requests, turns, began)
        began, give_up_at = time.time(), time.monotonic() + _PATIENCE_SECONDS
        turns = persist(lambda: [turn.wait(max(give_up_at - time.monotonic(), 0)) for turn in turns])
        _testify(setup.far, requests, turns, began)

    _drive(lanes, ask, _BATCH)


def execute(setup, lanes):
    app = _app(setup)

    def ask(requests):
        began = time.time()
        turn = persist(lambda: app.execute(**requests[0].keywords(), timeout=_PATIENCE_SECONDS))
        _testify(setup.far, requests, [turn], began)

    _drive(lanes, ask, 1)
    app.close()


def _app(setup):
    def witness(point, ref):
        if point in ("received", "authorized"):  # the two points that a claim can follow
            setup.far.tell("took", ref, os.getpid(), time.time())

    faults.hook = witness
    if setup.sabotage:
        sabotage.GUARDS[setup.sabotage]()
    return shop.make_app(setup.far, setup.settings)


def _drive(lanes, ask, most):
    def drive(lane, requests):
        while ahead := requests[lanes.done[lane] : lanes.done[lane] + most]:
            if batch := lanes.gate.admit(ahead):
                ask(batch)
                lanes.done[lane] += len(batch)
            else:
                time.sleep(0.02)

    pool = ThreadPoolExecutor(len(lanes.requests))
    for future in as_completed([pool.submit(drive, *lane) for lane in enumerate(lanes.requests)]):
        future.result()


def _testify(far, requests, turns, began):
    """The job is the one that was asked for, so an answer that belongs to another call is caught."""
    words = [
        (
            one.reference,
            tool,
            arguments["job"],
            one.status,
            one.error and one.error.code,
            one.result,
            one.related_status,
        )
        for request, turn in zip(requests, turns, strict=True)
        for (tool, arguments, _), one in zip(request.calls, turn.outcomes, strict=True)
    ]
    far.tell("told", words)
    far.tell("asked", [word[0] for word in words], os.getpid(), began, time.time())
