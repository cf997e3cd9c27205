"""Brokers that are away at the start, restart, or come back empty."""

import pytest

from executor.broker import Publisher
from executor.embedded import Cluster
from tests.support.servers import wait_until
from tests.support.transports import ConsumerProcess, outside_producer, send, with_pgmq


@pytest.mark.parametrize("fixture", ["redis_server", "rabbit_server"])
def test_both_ends_ride_out_a_broker_that_is_down_and_then_wiped(request, fixture, tmp_path):
    server = request.getfixturevalue(fixture)
    publisher = Publisher(server.url, str)
    server.wipe()  # RabbitMQ, killed just after the fixture deleted a queue, can come back with half of it
    with ConsumerProcess(server.url, "", tmp_path) as consumer:
        for outage in (1, 2):
            wait_until(lambda outage=outage: consumer.output.count("broker_away") == outage)
            server.start()
            publisher.publish("executor")
            consumer.wait_for("woken", outage)
            wait_until(lambda outage=outage: consumer.output.count("broker_back") == outage)
            server.wipe()
    publisher.close()
    assert consumer.process.returncode == 0


def test_pgmq_goes_on_after_a_crash_that_failed_every_acknowledgement(tmp_path):
    cluster = Cluster(tmp_path / "postgres")
    url = with_pgmq(cluster.start())
    try:
        (tmp_path / "away").touch()
        send(outside_producer(None, url), *({"n": n} for n in range(40)))
        with ConsumerProcess(None, url, tmp_path) as consumer:
            consumer.wait_for("tried", 16)
            cluster.crash()
            (tmp_path / "away").unlink()
            wait_until(lambda: "broker_away" in consumer.output)
            cluster.start()
            wait_until(lambda: {task["n"] for task in consumer.events("executed")} == set(range(40)))
    finally:
        cluster.stop()
