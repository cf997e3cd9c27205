"""A team's own application, under real `celery` processes. Effects are counted in a file."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psycopg
import pytest
from celery import Celery
from psycopg.conninfo import make_conninfo

from executor import Client, Executor
from executor.broker import REJECTED_QUEUE
from executor.errors import ConfigurationError
from executor.testing import propose
from tests.support.docs import blocks
from tests.support.servers import wait_until
from tests.support.transports import drain, outside_producer, send

SECRET = "card-" + "4" * 12
PROJECT = """
import json, os, time
from celery import Celery, shared_task
from executor import Executor
from executor.engine.worker.runner import Runner

celery = Celery("proj", broker=os.environ["BROKER_URL"])
app = Executor()
if not os.environ.get("UNATTACHED"):
    app.attach(celery)
celery.conf.update(json.loads(os.environ["SETTINGS"]))

def effect(line):
    with open("effects", "a") as file:
        file.write(line + "\\n")

wake = Runner.wake
Runner.wake = lambda runner: (os.write(2, b"the runner was woken\\n"), wake(runner))

@shared_task(name="receipt")
def receipt(order):
    effect("receipt " + order)

@app.tool(effect="external")
def refund(order: str, hold: bool = False, password: str = ""):
    effect("began " + order)
    while hold and not os.path.exists("go"):
        time.sleep(0.02)
    receipt.delay(order)
    effect("refund " + order)
"""


class Team:
    def __init__(self, folder, database_url):
        self.folder, self.database_url, self.processes = folder, database_url, []
        (folder / "proj.py").write_text(PROJECT)
        (folder / "effects").touch()
        self.client = Client(database_url=database_url)
        self.client.policy.add(principal="bot", tool="*", decision="allow")

    def use(self, broker_url, **settings):
        if broker_url is None:
            options = {"conn_string": make_conninfo(self.database_url, connect_timeout=5), "init_extension": False}
            settings["broker_transport_options"] = options | {"wait_time_seconds": 0, "polling_interval": 0.05}
        self.producer = outside_producer(broker_url, self.database_url, task_default_queue_type="classic")
        self.environment = os.environ | {
            "BROKER_URL": broker_url or "pgmq://",
            "SETTINGS": json.dumps(settings),
            "EXECUTOR_DATABASE_URL": self.database_url,
            "EXECUTOR_LEASE_SECONDS": "2",
            "EXECUTOR_LOG_LEVEL": "info",
        }

    def start(self, *arguments):
        with open(self.folder / "log", "a") as log:
            where = {"cwd": self.folder, "env": self.environment, "start_new_session": True}
            self.processes.append(subprocess.Popen([sys.executable, *arguments], stdout=log, stderr=log, **where))
        return self.processes[-1]

    def worker(self, *options, queues="executor,celery"):
        quick = ["--without-mingle", "--without-gossip", "-l", "debug", "-c", "1"]
        return self.start("-m", "celery", "-A", "proj:celery", "worker", "-Q", queues, *quick, *options)

    def submit(self, order, **arguments):
        return self.client.submit(propose(("refund", {"order": order, **arguments})), request_id=order, principal="bot")

    def submit_attached(self, order):
        call = f"submit({propose(('refund', {'order': order}))}, request_id={order!r}, principal='bot')"
        assert self.start("-c", f"from proj import app; app.{call}").wait(60) == 0

    def message(self, order):
        response = json.dumps(propose(("refund", {"order": order, "password": SECRET})))
        return {"response": response, "request_id": order, "principal": "bot"}

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def effects(self):
        return (self.folder / "effects").read_text().splitlines()

    def wait_for(self, text):
        wait_until(lambda: text in self.effects or text in self.log, 60, text)


@pytest.fixture
def team(tmp_path, database_url):
    team = Team(tmp_path, database_url)
    yield team
    team.client.close()
    for process in team.processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(params=["prefork", "threads"])
def pool(request):
    return request.param


def test_stock_workers_run_calls_and_outside_messages_beside_the_teams_tasks(team, broker_url, pool):
    team.use(broker_url, task_default_rate_limit="100/s")
    team.submit_attached("A")  # this makes the queue, and the worker must accept it as it is
    worker = team.worker("-P", pool)
    team.wait_for("receipt A")
    team.submit_attached("E")
    team.wait_for("the runner was woken")
    team.wait_for("receipt E")

    send(team.producer, team.message("B"), team.message("B"), team.message("C") | {"principal": None})
    team.producer.send_task("executor.execute", kwargs=team.message("D"), countdown=600)
    team.wait_for("receipt B")
    wait_until(lambda: team.log.count("message_set_aside") == 2)
    worker.terminate()
    assert worker.wait(60) == 0
    assert sorted(team.effects) == [f"{what} {order}" for what in ("began", "receipt", "refund") for order in "ABE"]
    assert sorted(message.decode()[1]["request_id"] for message in drain(team.producer, REJECTED_QUEUE)) == ["C", "D"]
    assert {message.headers["task"] for message in drain(team.producer, "executor")} <= {"executor.wake"}
    assert SECRET not in team.log


def test_a_warm_shutdown_finishes_the_call_and_a_kill_leaves_it_unknown(team, redis_server, pool):
    team.use(redis_server.url)
    killed, first = team.worker("-P", pool), team.submit("A", hold=True)
    team.wait_for("began A")
    os.killpg(killed.pid, signal.SIGKILL)
    stopped, second = team.worker("-P", pool), team.submit("B", hold=True)
    team.wait_for("began B")
    assert first.wait(60).outcomes[0].status == "unknown"
    stopped.terminate()
    team.wait_for("worker_draining")
    late = team.submit("C")
    (team.folder / "go").touch()
    assert stopped.wait(60) == 0
    assert [team.client.outcome(turn.references[0]).status for turn in (second, late)] == ["succeeded", "pending"]
    assert team.effects == ["began A", "began B", "refund B"]


def test_a_recycled_child_finishes_its_call_and_loses_no_task(team, redis_server):
    team.use(redis_server.url)
    team.worker("--max-tasks-per-child", "1")
    turn = team.submit("A", hold=True)
    team.wait_for("began A")
    for order in "XY":
        team.producer.send_task("receipt", [order], queue="celery")
    team.wait_for("worker_draining")
    (team.folder / "go").touch()
    assert turn.wait(60).outcomes[0].status == "succeeded"
    for order in "XYA":
        team.wait_for(f"receipt {order}")
    assert team.submit("B").wait(60).outcomes[0].status == "succeeded"


def test_a_worker_that_starts_before_its_ledger_runs_the_teams_tasks_and_keeps_our_messages(team, rabbit_server):
    team.use(rabbit_server.url)
    with psycopg.connect(team.database_url, autocommit=True) as connection:
        connection.execute("ALTER TABLE executor.alembic_version RENAME TO hidden")
        team.worker()
        send(team.producer, team.message("A"))
        team.producer.send_task("receipt", ["X"], queue="celery")
        for text in ("receipt X", "worker_not_running", "messages_held"):
            team.wait_for(text)
        connection.execute("ALTER TABLE executor.hidden RENAME TO alembic_version")
    team.wait_for("receipt A")
    assert "message_set_aside" not in team.log
    assert SECRET not in team.log


@pytest.mark.parametrize(
    ("options", "settings", "advice"),
    [
        (["--autoscale", "3,1"], {}, "Use --concurrency"),
        (["-P", "solo"], {}, "Use --pool prefork or --pool threads"),
        ([], {"broker_read_url": "memory://"}, "may lose the messages"),
        ([], {"accept_content": ["yaml"]}, "Add json"),
        ([], {"worker_pool_start_method": "spawn"}, "children are spawned"),
        ([], {"task_annotations": {"*": {"acks_late": False}}}, "acks_late"),
    ],
)
def test_a_worker_that_cannot_be_safe_refuses_to_start(team, redis_server, options, settings, advice):
    team.use(redis_server.url, **settings)
    assert team.worker(*options).wait(60) != 0
    assert advice in team.log.splitlines()[-1]


def test_a_worker_on_other_queues_is_left_alone(team, redis_server):
    team.use(redis_server.url)
    team.worker("-P", "solo", queues="celery")
    turn = team.submit("A")
    team.producer.send_task("receipt", ["X"], queue="celery")
    team.wait_for("receipt X")
    assert team.client.outcome(turn.references[0]).status == "pending"


def test_under_our_worker_a_shared_task_goes_to_the_teams_broker_and_is_not_run_here(team, redis_server):
    team.use(redis_server.url)
    team.environment |= {"UNATTACHED": "yes", "EXECUTOR_APP": "proj:app"}
    team.start("-m", "executor", "worker")
    assert team.submit("A").wait(60).outcomes[0].status == "succeeded"
    assert [message.headers["task"] for message in drain(team.producer, "celery")] == ["receipt"]
    outside_producer(None, team.database_url).send_task("receipt", kwargs={"order": "X"})
    team.wait_for("message_set_aside")
    assert team.effects == ["began A", "refund A"]


def test_attaching_loads_no_settings_and_adds_our_tasks_to_that_application_alone(monkeypatch):
    monkeypatch.setattr("celery._state.default_app", None)
    theirs, other, app = Celery(set_as_current=False), Celery(set_as_current=False), Executor()
    app.attach(theirs)
    app.attach(theirs)
    assert not theirs.configured
    assert not theirs.finalized
    assert theirs.tasks.keys() - other.tasks.keys() == {"executor.execute", "executor.wake"}
    assert dict(theirs.conf) == dict(other.conf)
    for executor, celery in ((app, other), (Executor(), theirs), (Executor(), "proj")):
        with pytest.raises(ConfigurationError, match="Celery application"):
            executor.attach(celery)


def test_an_application_under_the_test_helpers_sends_nothing_to_the_teams_broker(app, redis_server, monkeypatch):
    monkeypatch.setattr("celery._state.default_app", None)
    app.tool(effect="read", name="look")(lambda: None)
    app.attach(theirs := Celery(broker=redis_server.url, set_as_current=False))
    for broker_url, wakes in ((None, 1), ("", 0)):
        app.configure(broker_url=broker_url)
        app.submit(propose(("look", {})), request_id=str(wakes), principal="bot")
        app.close()
        assert len(drain(theirs, "executor")) == wakes


def test_the_how_to_runs(team, redis_server):
    team.use(redis_server.url)
    project, *programs = blocks("docs/celery.md", "python")
    (team.folder / "proj.py").write_text(project)
    team.start("-m", *blocks("docs/celery.md", "sh")[0].split(), "-c", "2")
    for number, program in enumerate(programs, 1):
        assert team.start("-c", program).wait(90) == 0
        team.wait_for(f"receipt sent for A-{number}")
