import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from redis import Redis
from redis.exceptions import ClusterCrossSlotError
from structlog.testing import capture_logs

from executor.broker import Consumer, Publisher, broker_kind
from executor.broker.address import explain
from executor.broker.publisher import SPACING_SECONDS
from executor.errors import BrokerUnavailable, ConfigurationError
from tests.support.servers import wait_until
from tests.support.transports import drain, outside_producer, with_pgmq

PASSWORD = "hunter" + "2222"


def published(broker_url, database_url="", queue="executor"):
    messages = drain(outside_producer(broker_url, database_url), queue)
    for message in messages:
        assert (message.headers["task"], *message.decode()[:2]) == ("executor.wake", [], {})
    return len(messages)


@pytest.fixture(params=["redis", "amqp", "postgresql"])
def absent(request):
    """A publisher whose broker's port is ours, and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"{request.param}://user:{PASSWORD}@127.0.0.1:{reserved.getsockname()[1]}/0"
        yield Publisher(None if request.param == "postgresql" else url, lambda: url)


def test_importing_and_constructing_load_no_broker_library():
    script = """
import sys, executor.broker
executor.broker.Publisher(None, str)
assert not {"celery", "kombu", "redis", "amqp"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_burst_is_coalesced(redis_server):
    publisher = Publisher(redis_server.url, str)
    began = time.monotonic()
    for _ in range(200):
        publisher.publish("executor")
        time.sleep(0.002)
    publisher.close()
    most = (time.monotonic() - began) / SPACING_SECONDS + 2
    assert 1 <= published(redis_server.url) <= most


def test_urgent_wakes_are_not_spaced_out(redis_server, monkeypatch):
    monkeypatch.setattr("executor.broker.publisher.SPACING_SECONDS", 600)
    publisher = Publisher(redis_server.url, str)
    with Redis.from_url(redis_server.url) as redis:
        for _ in range(3):
            publisher.publish("executor", urgent=True)
            assert redis.brpop("executor", 4)
    publisher.close()


@pytest.mark.parametrize("pause", [0, 1], ids=["while importing", "while connected"])
def test_a_parent_and_its_forked_child_each_flush_as_they_exit(broker_url, empty_database_url, pause):
    script = f"""
import os, time
from executor.broker import Publisher
publisher = Publisher({broker_url!r}, lambda: {with_pgmq(empty_database_url)!r})
publisher.publish("before")
time.sleep({pause} or 0.02)
child = os.fork()
if child:
    os.waitpid(child, 0)
publisher.publish("parent" if child else "child")
"""
    ran = subprocess.run([sys.executable, "-W", "ignore", "-c", script], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert [published(broker_url, empty_database_url, queue) for queue in ("before", "child", "parent")] == [1, 1, 1]


def test_sending_imports_nothing_that_a_fork_could_catch_half_done(broker_url, empty_database_url):
    script = f"""
import sys
from executor.broker import Publisher
publisher = Publisher({broker_url!r}, lambda: {with_pgmq(empty_database_url)!r})
publisher._load()
loaded = set(sys.modules)
publisher.publish("executor")
publisher.close()
print(*set(sys.modules) - loaded)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
    assert published(broker_url, empty_database_url) == 1


def test_a_process_that_exits_straight_after_its_first_publish_still_sends_it(broker_url, empty_database_url):
    script = f"""
from executor.broker import Publisher
Publisher({broker_url!r}, lambda: {with_pgmq(empty_database_url)!r}).publish("executor")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert published(broker_url, empty_database_url) == 1


def test_an_absent_broker_costs_one_warning_with_no_password(absent):
    with capture_logs() as logs:
        for _ in range(3):
            absent.publish("executor")
            wait_until(lambda: logs)
            absent.close()
    assert [log["event"] for log in logs] == ["publish_failed"]
    with pytest.raises(BrokerUnavailable, match=r"connection (was refused|to PostgreSQL failed)") as caught:
        absent.check()
    assert PASSWORD not in f"{logs} {caught.value}"


def test_a_broker_that_never_answers_holds_up_neither_end():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"redis://127.0.0.1:{silent.getsockname()[1]}"
        publisher, consumer = Publisher(url, str), Consumer(url, "", ["executor"], on_wake=print, on_execute=print)
        consumer.start()
        publisher.publish("executor")
        with silent.accept()[0] as first, silent.accept()[0] as second:
            publisher.close()
            consumer.stop()
            for connection in (first, second):  # both still wait for their answer
                connection.recv(65536)
                with pytest.raises(BlockingIOError):
                    connection.recv(1, socket.MSG_DONTWAIT)


@pytest.mark.parametrize(
    ("wrong", "cause"), [(("guest:guest", f"guest:{PASSWORD}"), "password was refused"), (("//$", "/no"), "virtual")]
)
def test_check_names_a_wrong_password_or_virtual_host(rabbit_server, wrong, cause):
    with pytest.raises(BrokerUnavailable, match=cause) as caught:
        Publisher(re.sub(*wrong, rabbit_server.url), str).check()
    assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        (f"sqla+postgresql://user:{PASSWORD}@localhost/db", "killed worker would lose it"),
        ("filesystem://", "killed worker would lose it"),
        (f"pgmq://user:{PASSWORD}@localhost/db", "ledger's own database"),
        (f"{PASSWORD}@localhost", "not one that we support"),
        (f"redis://:{PASSWORD}/x@localhost", "Percent-encode"),
        (f"amqp://user:12#{PASSWORD}@localhost", "Percent-encode"),
        ("redis://", "not of the form"),
    ],
)
def test_other_transports_and_unreadable_urls_are_refused_with_the_reason(url, reason):
    with pytest.raises(ConfigurationError, match=reason) as caught:
        Publisher(url, str).check()
    assert PASSWORD not in str(caught.value)
    with pytest.raises(ConfigurationError, match=reason):
        Consumer(url, "", ["executor"], on_wake=print, on_execute=print)


def test_a_cause_is_told_from_the_errors_type_and_not_its_words(redis_server):
    def cause(url):
        with pytest.raises(BrokerUnavailable) as caught:
            Publisher(url, str).check()
        return caught.value.message

    assert "Redis Cluster" in explain(ClusterCrossSlotError("CROSSSLOT Keys in request"), redis_server.url).message
    assert ": ValueError." in explain(ValueError("ssl password refused"), redis_server.url).message
    assert "password was refused" in cause(redis_server.url.replace("//", f"//nobody:{PASSWORD}@"))
    with socket.create_server(("127.0.0.1", 0)) as plain, ThreadPoolExecutor() as pool:
        checked = pool.submit(cause, f"rediss://127.0.0.1:{plain.getsockname()[1]}")
        with plain.accept()[0] as connection:
            connection.sendall(b"-ERR this is not TLS\r\n")
            assert "TLS connection failed" in checked.result()


@given(st.text(), st.text(), st.booleans())
def test_no_message_repeats_any_password(before, after, encoded):
    password = before + PASSWORD + after
    url = f"redis://user:{quote(password, safe='') if encoded else password}@localhost/0"
    try:
        broker_kind(url)
        error = explain(ValueError(f"cannot reach {url}"), url)
    except ConfigurationError as refusal:
        assert not encoded
        error = refusal
    assert PASSWORD not in str(error)
