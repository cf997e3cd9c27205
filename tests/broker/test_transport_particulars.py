"""The traps that belong to one broker."""

import logging
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from celery import current_app
from celery._state import task_join_will_block
from redis import Redis

from executor.broker import REJECTED_QUEUE, Consumer, Publisher, leased, rabbitmq
from executor.broker.pgmq import install
from executor.errors import BrokerUnavailable, ConfigurationError, DatabaseUnavailable
from tests.support.servers import wait_until
from tests.support.transports import ConsumerProcess, drain, engine, outside_producer, send, with_pgmq

NO_ENVELOPES = ["null", "[1]", '"text"', "{}", '{"body": "%", "properties": 3}']


def ask(url, query, *parameters):
    with psycopg.connect(url) as connection:
        return connection.execute(query, parameters).fetchone()[0]


@contextmanager
def consuming(broker_url, database_url, on_execute):
    consumer = Consumer(broker_url, database_url, ["executor"], on_wake=lambda: None, on_execute=on_execute)
    consumer.start()
    try:
        yield
    finally:
        consumer.stop()


def test_pgmq_installs_with_its_transaction_and_any_number_of_times_at_once(empty_database_url):
    with engine(empty_database_url).connect() as connection:
        install(connection)
        connection.rollback()
    with pytest.raises(ConfigurationError, match="executor migrate"):
        Publisher(None, lambda: empty_database_url).check()
    with ThreadPoolExecutor() as pool:
        list(pool.map(with_pgmq, [empty_database_url] * 3))
    assert ask(empty_database_url, "SELECT count(*) FROM pgmq.q_executor") == 0


def test_pgmq_obeys_every_option_in_the_url(empty_database_url):
    url = with_pgmq(empty_database_url) + ("&" if "?" in empty_database_url else "?")
    with pytest.raises(BrokerUnavailable):
        Publisher(None, lambda: url + "target_session_attrs=standby").check()


def test_pgmq_does_not_fall_back_to_plain_text_when_told_to_verify(pgbouncer_url):
    with pytest.raises(BrokerUnavailable, match="connection to PostgreSQL failed"):
        Publisher(None, lambda: pgbouncer_url + "?sslmode=verify-full").check()


def test_pgmq_works_through_transaction_pooling(empty_database_url, pgbouncer_url, tmp_path):
    with_pgmq(pgbouncer_url)
    publisher = Publisher(None, lambda: pgbouncer_url)
    with ConsumerProcess(None, pgbouncer_url, tmp_path) as consumer:
        for n in range(1, 11):  # psycopg would prepare a statement on its sixth use
            publisher.publish("executor")
            send(outside_producer(None, empty_database_url), {"n": n})
            consumer.wait_for("woken", n)
        consumer.wait_for("executed", 10)
    publisher.close()
    assert "broker_away" not in consumer.output


def test_pgmq_needs_one_connection_at_each_end_and_takes_any_queue_name(empty_database_url):
    url, seen = with_pgmq(empty_database_url), []
    publisher = Publisher(None, lambda: url)
    with consuming(None, url, seen.append):
        publisher.publish("Bülk mail; " * 9)
        send(outside_producer(None, url), *[{}] * 50)
        wait_until(lambda: len(seen) == 50 and ask(url, "SELECT sum(queue_length) FROM pgmq.metrics_all()") == 1)
        ours = "datname = current_database() AND application_name = 'executor-broker'"
        assert ask(url, f"SELECT count(*) FROM pg_stat_activity WHERE {ours}") == 2
    publisher.close()


def test_pgmq_sets_aside_rows_that_are_no_celery_message(empty_database_url):
    url = with_pgmq(empty_database_url)
    for row in [*NO_ENVELOPES, None]:
        ask(url, "SELECT pgmq.send('executor', %s::jsonb)", row)
    with consuming(None, url, pytest.fail):
        wait_until(lambda: ask(url, "SELECT count(*) FROM pgmq.q_executor_rejected") == len(NO_ENVELOPES) + 1)
    assert ask(url, "SELECT count(*) FROM pgmq.q_executor") == 0


def test_redis_sets_aside_bytes_that_are_no_celery_message(redis_server):
    items = [b"\xff\0not json", *map(str.encode, NO_ENVELOPES)]
    with Redis.from_url(redis_server.url) as redis:
        redis.rpush("executor", *items)
        with consuming(redis_server.url, "", pytest.fail):
            wait_until(lambda: redis.lrange(REJECTED_QUEUE, 0, -1) == items)
        assert redis.keys() == [REJECTED_QUEUE.encode()]


def test_redis_leaves_another_applications_long_task_alone(redis_server):
    producer, seen = outside_producer(redis_server.url, ""), []
    producer.send_task("theirs", queue="theirs")
    with producer.connection_for_read() as theirs, Redis.from_url(redis_server.url) as redis:
        running = theirs.default_channel.basic_get("theirs")
        redis.zadd("unacked_index", {running.delivery_tag: time.time() - 600})
        with consuming(redis_server.url, "", seen.append):
            send(producer, {})
            wait_until(lambda: seen)
        assert (redis.llen("theirs"), redis.hlen("unacked")) == (0, 1)


@pytest.mark.parametrize("store", ["pgmq", "redis"])
def test_a_task_that_outlasts_its_lease_is_not_delivered_again(request, store, empty_database_url, monkeypatch):
    monkeypatch.setattr(leased, "LEASE_SECONDS", 2)
    broker_url = request.getfixturevalue("redis_server").url if store == "redis" else None
    url, seen, finish = with_pgmq(empty_database_url), [], threading.Event()
    send(outside_producer(broker_url, url), {})
    with consuming(broker_url, url, lambda kwargs: (seen.append(kwargs), finish.wait(30))):
        wait_until(lambda: seen)
        time.sleep(3)
        finish.set()
    assert seen == [{}]


def test_rabbitmq_queues_are_quorum_queues(rabbit_server):
    publisher = Publisher(rabbit_server.url, str)
    publisher.publish("executor")
    publisher.close()
    with pytest.raises(Exception, match="x-queue-type"):
        send(outside_producer(rabbit_server.url, "", task_default_queue_type="classic"), {})


def test_rabbitmq_loses_no_wake_when_publishers_race_to_make_the_queue(rabbit_server):
    publishers = [Publisher(rabbit_server.url, str) for _ in range(4)]
    for _ in range(10):
        for publisher in publishers:
            publisher.publish("executor")
        for publisher in publishers:
            publisher.close()
        assert len(drain(outside_producer(rabbit_server.url, ""), "executor")) == len(publishers)
        rabbit_server.delete_queues("executor")


def test_rabbitmq_accepts_a_classic_queue_that_a_producer_made_first(rabbit_server):
    seen = []
    send(outside_producer(rabbit_server.url, "", task_default_queue_type="classic", task_protocol=1), {"n": 1})
    with consuming(rabbit_server.url, "", seen.append):
        assert wait_until(lambda: seen) == [{"n": 1}]


def test_rabbitmq_counts_no_redeliveries_through_a_long_outage_of_the_ledger(rabbit_server, monkeypatch):
    monkeypatch.setattr("executor.broker.tasks.RETRY_SECONDS", 0.01)
    producer, tries = outside_producer(rabbit_server.url, ""), []

    def refuse(kwargs):
        tries.append(kwargs)
        raise DatabaseUnavailable("it is away")

    send(producer, {"n": 1})
    with consuming(rabbit_server.url, "", refuse):
        wait_until(lambda: len(tries) > 40)
    [message] = wait_until(lambda: drain(producer, "executor"))
    assert message.decode()[1] == {"n": 1}
    assert message.headers.get("x-delivery-count", 0) <= 1


def test_rabbitmq_over_tls_checks_the_certificate_and_the_name():
    options = rabbitmq.connection("amqps://localhost/", 0).ssl
    assert (options["cert_reqs"].name, options["server_hostname"]) == ("CERT_REQUIRED", "localhost")


def test_only_the_consumers_thread_acknowledges_and_no_socket_timeout_is_set(redis_server, monkeypatch):
    threads, timeouts, acknowledge = [], [], leased.Channel.basic_ack

    def spy(*args, **options):
        threads.append(threading.current_thread().name)
        acknowledge(*args, **options)

    monkeypatch.setattr(leased.Channel, "basic_ack", spy)
    monkeypatch.setattr(socket, "setdefaulttimeout", timeouts.append)
    send(outside_producer(redis_server.url, ""), {})
    with consuming(redis_server.url, "", lambda kwargs: None):
        wait_until(lambda: threads)
    assert (threads, timeouts) == (["executor-consumer"], [])
    wait_until(lambda: not any(thread.name.startswith("executor-task") for thread in threading.enumerate()))


def test_a_consumer_leaves_signals_logging_and_the_current_celery_application_alone(redis_server):
    def process_state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
        return handlers, logging.root.handlers[:], logging.root.level, current_app.main, task_join_will_block()

    before, seen = process_state(), []
    send(outside_producer(redis_server.url, ""), {})
    with consuming(redis_server.url, "", seen.append):
        wait_until(lambda: seen)
        assert process_state() == before
