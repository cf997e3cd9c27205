"""The chaos benchmark's shop and far side, with processes that stop at a named point."""

import signal
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg

from benchmarks.chaos import shop
from benchmarks.chaos.far_side import FarSide, far_side
from benchmarks.chaos.processes import Child, die
from executor import Client
from executor.broker.worker import Worker
from executor.engine.runtime import faults
from tests.support.proposals import chat
from tests.support.servers import wait_until

TOOLS = {"read": "look", "transactional": "book", "idempotent": "charge", "external": "send"}
INSIDE = "inside the tool"  # before its effect; the engine has no point of its own there


def request(tool, job=1, call_id="call_0"):
    response = chat((TOOLS.get(tool, tool), {"job": job, "mood": "plain"}, call_id))
    return {"response": response, "request_id": f"request-{job}", "principal": "bot"}


class Stage(ExitStack):
    """The lease is long unless a test shortens it, so that a slow machine expires nothing by accident."""

    def __init__(self, directory, database_url):
        super().__init__()
        self.directory = directory
        self.settings = {"database_url": database_url, "broker_url": "", "lease_seconds": 30, "retry_seconds": 0.01}
        shop.install(self.settings)
        self.far = self.enter_context(far_side(directory))
        self.client = self.enter_context(Client(**self.settings))

    def app(self, **settings):
        return self.enter_context(shop.make_app(self.far, self.settings | settings))

    def spawn(self, role, *arguments, at=None, then=die, only=None):
        """A process in a role, which calls `then` on reaching the point `at`, with any call or `only` with that one."""
        trap = at, then, only
        return self.enter_context(
            Child(self.directory, role.__name__, _play, role, self.far.path, self.settings, trap, arguments)
        )

    def sql(self, statement, *parameters):
        with psycopg.connect(self.settings["database_url"]) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.description and cursor.fetchall()

    def pass_a_lease(self):
        self.sql(
            "UPDATE executor.jobs SET due_at = now(), reserved_until = NULL WHERE status IN ('pending', 'running')"
        )

    def effects(self, job=1):
        [(rows,)] = self.sql("SELECT count(*) FROM bookings WHERE job = %s", job)
        return rows + self.far.ask("count", job)

    def story(self, outcome):
        """Its status, its effects, and how often its tool was started."""
        job = int(outcome.request_id.removeprefix("request-"))
        return outcome.status, self.effects(job), self.far.ask("started", outcome.reference)

    def await_status(self, reference, status, seconds=30):
        wait_until(lambda: self.client.outcome(reference).status == status, seconds, status)
        return self.client.outcome(reference)


def freeze():
    Path("frozen").touch()
    signal.raise_signal(signal.SIGSTOP)  # aimed at this thread, so that it goes not a step further


def await_freeze(child):
    wait_until(child.log.with_name("frozen").exists, what="the process to freeze")


def hold(gate):
    """Wait at a point until the test makes the file `gate`."""
    gate.with_suffix(".reached").touch()
    wait_until(gate.exists, 120)


def await_hold(gate):
    wait_until(gate.with_suffix(".reached").exists, what="the process to reach its point")


# Roles


def submit(app, keywords):
    app.submit(**keywords)


def execute(app, keywords):
    app.execute(**keywords)


def work(app):
    Worker(app).run()


def work_once(app):
    """Take one call, and end when nothing more is to be done for it."""
    worker, trap = Worker(app), faults.hook

    def hook(point, ref):
        if point == "claimed":
            worker.stop()
        trap(point, ref)

    faults.hook = hook
    worker.run()


class _Trapped(FarSide):
    @contextmanager
    def visit(self, ref):
        with super().visit(ref):
            faults.hook(INSIDE, ref)
            yield


def trapped_app(far_path, settings, at, then, only=None):
    sprung = threading.Event()

    def hook(point, ref):
        if point == at and only in (None, ref) and not sprung.is_set():
            sprung.set()
            then()

    faults.hook = hook
    return shop.make_app(_Trapped(far_path), settings)


def _play(role, far_path, settings, trap, arguments):
    role(trapped_app(far_path, settings, *trap), *arguments)
