"""What holds on each of the three brokers, with a consumer in a process of its own."""

import json
import pickle
import time

import psycopg
import pytest
from kombu.utils.encoding import ensure_bytes
from structlog.testing import capture_logs

from executor.broker import REJECTED_QUEUE, Publisher
from executor.testing import propose
from tests.support.servers import wait_until
from tests.support.transports import ConsumerProcess, drain, outside_producer, send, with_pgmq

SECRET = "card-" + "4" * 12


@pytest.fixture
def queue_database(empty_database_url):
    return with_pgmq(empty_database_url)


@pytest.fixture
def producer(broker_url, queue_database):
    return outside_producer(broker_url, queue_database)


@pytest.fixture
def start_consumer(broker_url, queue_database, tmp_path):
    return lambda **environment: ConsumerProcess(broker_url, queue_database, tmp_path, **environment)


def test_a_wake_waits_in_a_queue_that_no_worker_has_made_yet(broker_url, queue_database, start_consumer):
    publisher = Publisher(broker_url, lambda: queue_database)
    publisher.check()
    publisher.publish("slow-lane")
    publisher.close()
    with start_consumer() as consumer:
        assert len(consumer.wait_for("woken")) == 1


def test_any_celery_producers_tasks_arrive_unchanged_and_are_acknowledged(producer, start_consumer):
    tasks = [{"n": n, "response": SECRET} for n in range(200)]
    tasks.append({"n": 200, "context": {"__type__": "decimal", "__value__": "x"}, "text": "\0\ud800é"})
    send(producer, *tasks[:100])
    # Settings meant for the user's own Celery application and database must not reach ours.
    foreign = {"CELERY_BROKER_URL": "memory://", "CELERY_CONFIG_MODULE": "absent", "DATABASE_URL": "postgresql://"}
    with start_consumer(**foreign, CELERY_RESULT_BACKEND="absent://") as consumer:
        send(producer, *tasks[100:200])
        producer.send_task("executor.execute", kwargs=tasks[200], kwargsrepr="-", priority=5, compression="zlib")
        assert sorted(consumer.wait_for("executed", 201), key=lambda task: task["n"]) == tasks
    assert consumer.process.returncode == 0
    assert drain(producer, "executor") == []
    assert SECRET not in consumer.output


def test_malformed_messages_are_set_aside_and_work_goes_on(producer, start_consumer):
    execute = {"task": "executor.execute", "id": SECRET}
    raw = [
        (SECRET, "application/json", execute),
        ("[" * 100_000, "application/json", execute),
        (f'[[], "{SECRET}", null]', "application/json", execute),
        (f'"{SECRET}"', "application/json", {}),
        ("[[], {}, null]", "application/json", {"task": [SECRET]}),
        (SECRET, "application/json", execute | {"compression": "application/x-gzip"}),
        (pickle.dumps([[], {"response": SECRET}, {}]), "application/x-python-serialize", execute),
    ]
    with start_consumer() as consumer, producer.connection_for_write() as connection:
        producer.send_task(SECRET, kwargs={})
        producer.send_task("executor.execute", args=[SECRET])
        producer.send_task("executor.execute", kwargs={"raise": SECRET})
        producer.send_task("executor.execute", kwargs={}, headers={"expires": "2001-01-01T00:00:00+00:00"})
        producer.send_task("executor.execute", kwargs={}, link=producer.signature("sequel"))
        producer.send_task("executor.execute", kwargs={}, headers={"eta": "2999-01-01T00:00:00+00:00"})
        for body, content_type, headers in raw:
            connection.Producer().publish(body, "executor", content_type=content_type, headers=headers)
        send(producer, {"n": 1})
        wait_until(lambda: consumer.output.count("message_set_aside") == 13)
        assert consumer.wait_for("executed") == [{"n": 1}]
    rejected = drain(producer, REJECTED_QUEUE)
    assert len(rejected) == 13
    assert f'"{SECRET}"'.encode() in [ensure_bytes(message.body) for message in rejected]
    assert drain(producer, "executor") == []
    assert SECRET not in consumer.output


def test_a_task_is_held_with_pauses_until_the_ledger_is_back(producer, start_consumer, tmp_path):
    (tmp_path / "away").touch()
    send(producer, {"old_schema": True}, {"old_schema": False})
    with start_consumer() as consumer:
        consumer.wait_for("tried", 2)
        began = time.monotonic()
        tries = len(consumer.wait_for("tried", 6))
        assert tries <= 2 * (time.monotonic() - began + 3)
        (tmp_path / "away").unlink()
        assert len(consumer.wait_for("executed", 2)) == 2
    assert consumer.output.count("messages_held") == 1
    assert drain(producer, "executor") == []


@pytest.mark.parametrize(("state", "passes"), [("42501", True), ("XX000", True), ("22000", False), ("54000", False)])
def test_a_refusal_by_the_database_is_waited_out_unless_it_blames_the_message(
    app, database_url, start_worker, state, passes
):
    effects, producer = [], outside_producer(None, database_url)
    app.tool(effect="external", name="pay")(lambda: effects.append("paid"))
    start_worker(app)
    with psycopg.connect(database_url, autocommit=True) as connection, capture_logs() as logs:
        connection.execute(f"""
            CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE SQLSTATE '{state}'; END $$;
            CREATE TRIGGER refuse BEFORE INSERT ON executor.calls FOR EACH ROW EXECUTE FUNCTION refuse()""")
        send(producer, {"response": json.dumps(propose(("pay", {}))), "request_id": "r", "principal": "bot"})
        wait_until(lambda: any(log["event"] in ("messages_held", "message_set_aside") for log in logs))
        connection.execute("DROP FUNCTION refuse CASCADE")
    assert len(drain(producer, REJECTED_QUEUE)) == (not passes)
    if passes:
        assert wait_until(lambda: effects) == ["paid"]


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_a_task_that_the_ledger_never_took_outlives_its_worker(producer, start_consumer, tmp_path, ending):
    (tmp_path / "away").touch()
    send(producer, {"n": 1})
    with start_consumer(MESSAGE_LEASE_SECONDS="2" if ending == "killed" else "600") as first:
        first.wait_for("tried")
        if ending == "killed":
            first.process.kill()
    (tmp_path / "away").unlink()
    with start_consumer() as second:
        assert second.wait_for("executed") == [{"n": 1}]
