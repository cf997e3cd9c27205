"""Brokers that go silent, turn read-only, have no room, or are a Redis Cluster."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psycopg
import pytest
from redis import Redis

from executor import Client
from executor.broker import Publisher
from executor.embedded import Cluster
from executor.errors import BrokerUnavailable
from tests.conftest import running
from tests.support.proposals import chat
from tests.support.relays import Relay
from tests.support.servers import RedisServer, free_port, wait_until
from tests.support.transports import ConsumerProcess, drain, outside_producer, send, with_pgmq

SHOP = "from executor import Executor\napp = Executor()\napp.tool(effect='external', name='refund')(lambda: None)"


@pytest.fixture
def own_postgres(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("own"), {"max_connections": 8}, port=free_port())
    yield with_pgmq(cluster.start())
    cluster.stop()


@pytest.fixture
def route(request, broker_url):
    """A relay, and the broker's and the database's URLs: direct, and through it."""
    database_url = "" if broker_url else request.getfixturevalue("own_postgres")
    with Relay(broker_url or database_url) as relay:
        yield relay, (broker_url, database_url), (relay.url, "") if broker_url else (None, relay.url)


def test_both_ends_leave_a_silent_connection(route, tmp_path):
    relay, direct, (broker_url, database_url) = route
    publisher = Publisher(broker_url, lambda: database_url)
    with ConsumerProcess(broker_url, database_url, tmp_path) as consumer:
        publisher.publish("executor")
        consumer.wait_for("woken")
        relay.go_silent()
        publisher.publish("unread")
        send(outside_producer(*direct), {"n": 1})
        wait_until(lambda: "broker_away" in consumer.output, 14)
        assert "did not answer in time" in consumer.output
        wait_until(lambda: drain(outside_producer(*direct), "unread") if exists(direct, "unread") else None, 5)
        assert consumer.wait_for("executed") == [{"n": 1}]
    publisher.close()


def exists(direct, queue):
    with suppress(Exception), outside_producer(*direct).connection_for_write() as connection:
        return connection.default_channel.queue_declare(queue, passive=True)


def test_a_broker_that_stays_silent_holds_up_no_check_and_no_ending(route, tmp_path):
    relay, _, (broker_url, database_url) = route
    publisher = Publisher(broker_url, lambda: database_url)
    with ThreadPoolExecutor() as pool:
        with ConsumerProcess(broker_url, database_url, tmp_path) as consumer:
            publisher.publish("executor")
            consumer.wait_for("woken")
            relay.go_silent(for_good=True)
            began, checked = time.monotonic(), pool.submit(publisher.check)
            publisher.publish("executor")
            publisher.close()
        assert consumer.process.returncode == 0 and time.monotonic() - began < 8
        with pytest.raises(BrokerUnavailable, match="did not answer in time"):
            checked.result(8)


@pytest.mark.parametrize("fixture", ["redis_server", "rabbit_server"])
def test_a_publisher_leaves_a_silent_connection_to_an_attached_applications_broker(request, fixture):
    server = request.getfixturevalue(fixture)
    with Relay(server.url) as relay:
        publisher = Publisher(None, str, outside_producer(relay.url, ""))
        for queue in ("first", "second"):
            publisher.publish(queue)
            wait_until(lambda: exists((server.url, ""), queue) and drain(outside_producer(server.url, ""), queue), 14)  # noqa: B023
            relay.go_silent()
        publisher.close()


@pytest.mark.parametrize("fixture", ["redis_server", "rabbit_server"])
def test_a_worker_on_a_silent_broker_runs_calls_and_ends_on_sigterm(request, fixture, app, database_url, tmp_path):
    server = request.getfixturevalue(fixture)
    (tmp_path / "shop.py").write_text(SHOP)
    command = [sys.executable, "-m", "executor", "worker", "--app", "shop:app"]
    with Relay(server.url) as relay, Client(database_url=database_url, broker_url=relay.url) as client:
        settings = {"EXECUTOR_DATABASE_URL": database_url, "EXECUTOR_BROKER_URL": relay.url}
        worker = subprocess.Popen(command, cwd=tmp_path, env=os.environ | settings)
        request.addfinalizer(worker.kill)
        asked = {"response": chat(("refund", {})), "request_id": "1", "principal": "bot"}
        send(outside_producer(server.url, ""), asked)
        wait_until(lambda: list(app.outcomes()))  # so its consumer is connected
        relay.go_silent(for_good=True)
        assert client.submit(**asked | {"request_id": "2"}).wait(timeout=4).outcomes[0].status == "succeeded"
        worker.terminate()
        assert worker.wait(8) == 0


def test_pgmq_outlasts_a_read_only_spell(own_postgres, tmp_path):
    with (
        psycopg.connect(own_postgres, autocommit=True) as admin,
        ConsumerProcess(None, own_postgres, tmp_path) as consumer,
    ):
        (tmp_path / "away").touch()
        send(outside_producer(None, own_postgres), *({"n": n} for n in range(5)))
        consumer.wait_for("tried", 5)
        admin.execute("ALTER SYSTEM SET default_transaction_read_only = on")
        admin.execute("SELECT pg_reload_conf()")
        wait_until(lambda: "it is read-only" in consumer.output, 10)
        (tmp_path / "away").unlink()
        time.sleep(1)
        admin.execute("ALTER SYSTEM RESET default_transaction_read_only")
        admin.execute("SELECT pg_reload_conf()")
        wait_until(lambda: admin.execute("SELECT count(*) FROM pgmq.q_executor").fetchone() == (0,))
        assert {task["n"] for task in consumer.events("executed")} == set(range(5))
        assert admin.execute("SELECT count(*) FROM pgmq.q_executor_rejected").fetchone() == (0,)
    assert consumer.output.count("broker_away") == consumer.output.count("broker_back") == 1


def test_pgmq_outlasts_a_full_connection_table(own_postgres, tmp_path):
    with ExitStack() as others:
        with suppress(psycopg.OperationalError):
            while True:
                last = others.enter_context(psycopg.connect(own_postgres, autocommit=True))
        assert not last.closed
        with ConsumerProcess(None, own_postgres, tmp_path) as consumer:
            wait_until(lambda: "no room for another connection" in consumer.output, 20)
            others.close()
            send(outside_producer(None, own_postgres), {"n": 1})
            assert consumer.wait_for("executed") == [{"n": 1}]


class ClusterNode(RedisServer):
    def _spawn(self):
        self.bus_port = free_port()
        options = ["--cluster-enabled", "yes", "--cluster-port", str(self.bus_port), "--save", ""]
        return self._run(self.executable, "--bind", "127.0.0.1", "--port", str(self.port), *options, cwd=self.data)


@pytest.fixture(scope="module", params=[1, 3])
def redis_cluster(request, tmp_path_factory):
    with ExitStack() as stack:
        size = request.param
        nodes = [stack.enter_context(running(ClusterNode, tmp_path_factory.mktemp("node"))) for _ in range(size)]
        clients = [stack.enter_context(Redis.from_url(node.url)) for node in nodes]
        for number, client in enumerate(clients):
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", 16384 * number // size, 16384 * (number + 1) // size - 1)
            client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, nodes[0].bus_port)
        wait_until(lambda: all(client.execute_command("CLUSTER INFO")["cluster_state"] == "ok" for client in clients))
        yield nodes


def test_every_node_of_a_redis_cluster_is_named_as_one(redis_cluster):
    for node in redis_cluster:
        attached = Publisher(None, str, outside_producer(node.url, ""))
        for publisher in (Publisher(node.url, str), Publisher(node.url.replace("/0", "/1"), str), attached):
            with pytest.raises(BrokerUnavailable, match=r"Redis Cluster.*cluster mode off"):
                publisher.check()


def test_a_redis_cluster_with_no_slots_yet_is_named_too(tmp_path):
    with running(ClusterNode, tmp_path) as node, pytest.raises(BrokerUnavailable, match="Redis Cluster"):
        Publisher(node.url, str).check()


def test_doctor_and_the_worker_name_a_redis_cluster_and_calls_still_run(redis_cluster, app, database_url, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    settings = {"EXECUTOR_DATABASE_URL": database_url, "EXECUTOR_BROKER_URL": redis_cluster[0].url}
    command, options = [sys.executable, "-m", "executor"], {"cwd": tmp_path, "env": os.environ | settings, "text": True}
    doctor = subprocess.run([*command, "doctor", "--json"], stdout=subprocess.PIPE, **options)
    [finding] = [one for one in json.loads(doctor.stdout)["checks"] if one["name"] == "broker"]
    assert (doctor.returncode, finding["state"]) == (1, "failed") and "Redis Cluster" in finding["message"]
    with subprocess.Popen([*command, "worker", "--app", "shop:app"], stderr=subprocess.PIPE, **options) as worker:
        try:
            assert "Redis Cluster" in next(line for line in worker.stderr if "broker_away" in line)
            with Client(database_url=database_url, broker_url=redis_cluster[0].url) as client:
                turn = client.submit(chat(("refund", {})), request_id="1", principal="bot").wait(timeout=20)
            assert turn.outcomes[0].status == "succeeded"
        finally:
            worker.terminate()
