"""The database goes back to an earlier moment under running processes."""

import shutil
import subprocess
import threading
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import psycopg
import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from executor import Client, Executor
from executor.embedded import Cluster, programs
from executor.errors import NotFound, WrongState
from tests.conftest import running
from tests.support.proposals import chat
from tests.support.servers import PgBouncer, free_port, wait_until

OPS = {"actor": "ops", "reason": "checked with the provider"}


def refund(order, call_id="call_0", request_id=None):
    response = chat(("refund", {"order": order}, call_id))
    return {"response": response, "request_id": request_id or order, "principal": "bot"}


class Backups:
    """A base backup and the log since, from which the server is recovered to a named point."""

    def __init__(self, directory):
        self._backup, self._data = directory / "backup", directory / "server/postgres/data"
        self.cluster = Cluster(directory / "server", {"wal_keep_size": "64MB"}, port=free_port())
        self.url = self.cluster.start()
        command = [programs.find() / "pg_basebackup", "-d", self.url, "-D", self._backup, "--checkpoint=fast", "-N"]
        subprocess.run(command, check=True)

    def mark(self):
        with psycopg.connect(self.url) as connection:
            connection.execute("SELECT pg_create_restore_point('mark'), pg_current_xact_id()")

    def restore(self):
        self.cluster.stop()
        owner = self._data.stat()
        if not (self._backup / "archive").exists():
            shutil.move(self._data / "pg_wal", self._backup / "archive")
        shutil.rmtree(self._data)
        shutil.copytree(self._backup, self._data)
        (self._data / "recovery.signal").touch()
        with (self._data / "postgresql.auto.conf").open("a") as file:
            file.write("restore_command = 'cp archive/%f %p'\nhot_standby = off\n")
            file.write("recovery_target_name = 'mark'\nrecovery_target_action = 'promote'\n")
        subprocess.run(["chown", "-R", f"{owner.st_uid}:{owner.st_gid}", self._data], check=True)
        self.cluster.start()


@pytest.fixture(params=["direct", "pgbouncer"])
def site(request, tmp_path, tmp_path_factory):
    with ExitStack() as stack:
        backups = Backups(tmp_path)
        stack.callback(backups.cluster.crash)
        url = backups.url
        if request.param == "pgbouncer":
            url = stack.enter_context(running(PgBouncer, tmp_path_factory.mktemp("pool"), url)).url
        paid, gate = [], threading.Event()

        def make(kind=Executor):
            made = stack.enter_context(kind(database_url=url, broker_url=""))
            if kind is Executor:

                @made.tool(effect="external", once_per=("order",))
                def refund(order: str):
                    paid.append(order)
                    if order == "unsure" and gate.wait(60):
                        raise TimeoutError
                    return order != "slow" or gate.wait(60)

                made.tool(effect="read", name="look")(lambda: "seen")
            return made

        def answers():
            with suppress(psycopg.Error), psycopg.connect(url) as connection:
                return connection.execute("SELECT 1")

        def restore():
            backups.restore()
            wait_until(answers)

        app = make()
        app.migrate()
        app.policy.add(principal="*", tool="*", decision="allow")
        yield SimpleNamespace(app=app, make=make, paid=paid, gate=gate, mark=backups.mark, restore=restore)


def test_a_lost_call_is_not_paid_again_until_an_operator_resumes(site):
    app, idle, counted = site.app, site.make(), REGISTRY.get_sample_value("executor_lost_commits_total")
    site.mark()
    app.execute(**refund("A"))
    idle.execute(**refund("B"))
    site.restore()

    with capture_logs() as logs:
        [again] = app.execute(**refund("A")).outcomes
    newcomer = site.make()
    [other] = newcomer.execute(**refund("C")).outcomes

    assert (again.status, other.status, site.paid) == ("pending", "pending", ["A", "B"])
    assert [line["log_level"] for line in logs if line["event"] == "commits_lost"] == ["error"]
    assert REGISTRY.get_sample_value("executor_lost_commits_total") == counted + 1
    assert [pause.after_loss for pause in newcomer.pauses()] == [True]
    assert app.execute(chat(("look", {})), request_id="r", principal="bot").outcomes[0].result == "seen"

    with pytest.raises(WrongState):
        newcomer.resolve(again.reference, status="failed", **OPS)
    newcomer.resolve(again.reference, status="succeeded", result="found", **OPS)
    newcomer.resume("*", **OPS)

    # A process that only now finds its commit gone has found the same loss.
    assert idle.execute(**refund("C")).outcomes[0].status == "succeeded"
    assert app.execute(**refund("A")).outcomes[0].result == "found"
    assert app.execute(**refund("A", "call_1", "later")).outcomes[0].status == "duplicate"
    assert site.paid == ["A", "B", "C"]


def test_a_worker_does_not_run_a_call_whose_claim_was_lost(site, start_worker):
    client = site.make(Client)
    done, slow = client.submit(**refund("A")), client.submit(**refund("slow"))
    site.mark()
    worker = start_worker(site.app)
    assert done.wait(20).settled
    wait_until(lambda: "slow" in site.paid)
    site.restore()
    site.gate.set()

    wait_until(lambda: site.make(Client).outcome(slow.references[0]).status == "succeeded")  # it was still in hand
    assert client.turn(request_id="A", principal="bot").wait().outcomes[0].status == "pending"
    assert client.cancel(done.references[0], **OPS).status == "unknown"  # not `skipped`, which would be untrue
    client.pause("*")
    client.resume("*")
    assert [pause.after_loss for pause in client.pauses()] == [True]
    client.resume("*", **OPS)

    assert client.submit(**refund("slow", "call_1", "later")).wait(20).outcomes[0].status == "duplicate"
    assert sorted(site.paid) == ["A", "slow"]
    worker.stop()
    wait_until(lambda: site.app._engine is None)


def test_a_waiter_is_told_that_its_call_is_gone(site):
    site.mark()
    turn = site.make(Client).submit(**refund("A"))
    site.restore()

    with pytest.raises(NotFound, match="restore"):
        turn.wait(30)
    assert site.app.pauses()[0].after_loss


def test_an_idle_worker_notices_a_loss_of_other_processes_commits(site, start_worker):
    worker = start_worker(site.app)
    site.mark()
    with site.make() as gone:
        reference = gone.execute(**refund("A")).references[0]
    wait_until(lambda: (seen := site.app.engine.database.witness) and seen.ref == reference)
    site.restore()

    wait_until(lambda: site.make(Client).pauses())
    worker.stop()
    wait_until(lambda: site.app._engine is None)


def test_a_doubt_in_hand_is_recorded_although_its_claim_was_lost(site, start_worker):
    client = site.make(Client)
    [reference] = client.submit(**refund("unsure")).references
    site.mark()
    worker = start_worker(site.app)
    wait_until(lambda: site.paid)
    site.restore()
    site.gate.set()
    wait_until(lambda: client.outcome(reference).status == "unknown")
    client.resume("*", **OPS)

    assert client.submit(**refund("unsure", "call_1", "later")).wait(20).outcomes[0].status == "duplicate"
    client.resolve(reference, status="failed", **OPS)
    assert site.paid == ["unsure"]
    assert client.submit(**refund("unsure", "call_2", "last")).wait(20).outcomes[0].status == "unknown"
    worker.stop()
    wait_until(lambda: site.app._engine is None)


def test_a_second_restore_that_takes_the_hold_away_brings_it_back(site):
    site.app.submit(**refund("A"))
    site.mark()
    site.app.execute(**refund("A"))
    for _ in range(2):
        site.restore()
        site.app.engine.database.refresh_witness()  # as a worker does
        assert site.app.pauses()[0].after_loss
