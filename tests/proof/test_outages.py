"""Workers are told to stop, the database restarts, the broker is away, and a tool kills its process."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

from executor.broker import DEFAULT_QUEUE
from executor.embedded import Cluster
from tests.proof.expected import UNHARMED
from tests.proof.stage import INSIDE, TOOLS, Stage, await_hold, hold, request, work
from tests.support.docs import ROOT
from tests.support.servers import RabbitServer, RedisServer, ServerMissing, new_database, wait_until


def test_sigterm_finishes_what_started_and_claims_nothing_new(stage, tmp_path):
    first = stage.client.submit(**request("external"))
    gate, log = tmp_path / "gate", tmp_path / "worker.log"
    command = [sys.executable, "-m", "executor", "worker", "--app", "tests.proof.held_app:app"]
    variables = {"EXECUTOR_DATABASE_URL": stage.settings["database_url"], "FAR_SIDE": stage.far.path}
    with log.open("w") as output:
        worker = subprocess.Popen(
            command, cwd=tmp_path, env=os.environ | variables | {"PYTHONPATH": str(ROOT)}, stderr=output
        )
    try:
        await_hold(gate)
        worker.terminate()
        wait_until(lambda: "worker_draining" in log.read_text())
        second = stage.client.submit(**request("external", job=2))
        assert second.wait(0.3).outcomes[0].status == "pending"
        assert worker.poll() is None
        gate.touch()
        assert worker.wait(30) == 0
    finally:
        worker.kill()
        worker.wait()

    assert stage.story(first.wait(5).outcomes[0]) == ("succeeded", 1, 1)
    assert stage.story(second.wait(0).outcomes[0]) == ("pending", 0, 0)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("restarted"))
    yield cluster
    cluster.stop()


@pytest.mark.parametrize("effect", TOOLS)
def test_a_result_outlasts_a_database_crash_longer_than_the_lease(cluster, tmp_path, effect):
    gate = tmp_path / "gate"
    with new_database(cluster.start()) as url, Stage(tmp_path, url) as stage:
        stage.settings["lease_seconds"] = lease = 1.5
        turn = stage.client.submit(**request(effect))
        worker = stage.spawn(work, at="returned", then=partial(hold, gate))
        await_hold(gate)
        cluster.crash()
        gate.touch()
        time.sleep(lease)
        cluster.start()

        # Only a transactional tool's work goes down with the database, and is done again.
        expected = ("succeeded", 1, 2) if effect == "transactional" else UNHARMED[effect]
        assert stage.story(turn.wait(30).outcomes[0]) == expected
        assert stage.story(stage.client.submit(**request(effect, job=2)).wait(30).outcomes[0]) == UNHARMED[effect]
        assert worker.exit_code is None


@pytest.mark.parametrize("kind", [RedisServer, RabbitServer])
def test_calls_run_although_the_broker_is_down(stage, tmp_path, kind):
    try:
        stage.settings["broker_url"] = kind(tmp_path).url  # never started
    except ServerMissing as missing:
        pytest.skip(str(missing))
    client = stage.app()
    before = client.submit(**request("external"))
    stage.spawn(work)

    assert stage.story(before.wait(30).outcomes[0]) == UNHARMED["external"]
    assert stage.story(client.submit(**request("external", job=2)).wait(30).outcomes[0]) == UNHARMED["external"]


def test_calls_run_although_the_broker_came_back_empty(stage, broker_url, request):
    stage.settings["broker_url"] = broker_url or ""
    turns = submit_and_flush(stage)
    if broker_url is None:
        assert stage.sql("SELECT pgmq.purge_queue(%s)", DEFAULT_QUEUE) != [(0,)]
    elif broker_url.startswith("redis"):
        request.getfixturevalue("redis_server").wipe()
        request.getfixturevalue("redis_server").start()
    else:
        request.getfixturevalue("rabbit_server").delete_queues(DEFAULT_QUEUE)
    stage.spawn(work)

    assert [stage.story(turn.wait(30).outcomes[0]) for turn in turns] == list(UNHARMED.values())


def submit_and_flush(stage):
    with stage.app() as client:
        return [client.submit(**request(effect, job)) for job, effect in enumerate(TOOLS)]


@pytest.mark.parametrize(
    ("effect", "ending"),
    [
        ("read", ("failed", 0, 3)),
        ("transactional", ("failed", 0, 3)),
        ("idempotent", ("unknown", 0, 3)),
        ("external", ("unknown", 0, 1)),
    ],
)
def test_a_tool_that_kills_its_process_ends_and_spares_the_rest(stage, effect, ending):
    stage.settings["lease_seconds"] = 3
    poison = stage.client.submit(**request(effect, job=0))
    kinds = ["read", "transactional", "idempotent"] * 3
    others = [stage.client.submit(**request(kind, job)) for job, kind in enumerate(kinds, 1)]
    worker = stage.spawn(work, at=INSIDE, only=poison.references[0])
    deaths = []

    def supervise():
        if worker.exit_code is not None:
            deaths.append(worker.exit_code)
            stage.pass_a_lease()
            worker.start()
        return all(turn.wait(0).settled for turn in [poison, *others])

    wait_until(supervise, 60)

    assert stage.story(poison.outcomes[0]) == ending
    assert deaths == [-signal.SIGKILL] * ending[2]
    assert [stage.story(turn.outcomes[0])[:2] for turn in others] == [UNHARMED[kind][:2] for kind in kinds]
    assert stage.client.submit(**request("external", job=99)).wait(30).outcomes[0].status == "succeeded"
