"""What docs/production.md says of TLS, on real servers."""

import time
from urllib.parse import urlsplit

import psycopg
import pytest

from executor import Executor
from executor.broker import Publisher
from executor.errors import BrokerUnavailable, DatabaseUnavailable
from tests.conftest import running
from tests.support import tls
from tests.support.proposals import chat
from tests.support.relays import Relay
from tests.support.servers import wait_until
from tests.support.transports import ConsumerProcess, outside_producer, send


@pytest.fixture(scope="module")
def certificates():
    with tls.certificates() as folder:
        yield folder


@pytest.fixture(scope="module")
def postgres(tmp_path_factory, certificates):
    with tls.tls_postgres(tmp_path_factory.mktemp("tls"), certificates) as url:
        yield urlsplit(url)


@pytest.fixture(scope="module", params=[tls.TlsRedis, tls.TlsRabbit])
def broker(request, tmp_path_factory, certificates):
    with running(request.param, tmp_path_factory.mktemp("tls"), certificates) as server:
        yield server


def verifying(postgres, authority, host="localhost"):
    return f"postgresql://postgres@{host}:{postgres.port}/postgres?sslmode=verify-full&sslrootcert={authority}"


@pytest.mark.parametrize("place", ["PGPASSWORD", "PGPASSFILE"])
def test_the_ledger_pgmq_and_listen_work_with_no_password_in_the_url(
    postgres, certificates, place, start_worker, monkeypatch, tmp_path
):
    url, passfile = verifying(postgres, certificates / "ca.pem"), tmp_path / "pgpass"
    passfile.touch(0o600)
    passfile.write_text(f"localhost:{postgres.port}:*:postgres:{postgres.password}\n")
    with Executor(database_url=url) as app:
        with pytest.raises(DatabaseUnavailable, match="no password"):
            app.migrate()
        monkeypatch.setenv(place, postgres.password if place == "PGPASSWORD" else str(passfile))
        app.migrate()
        app.policy.add(principal=place, tool="*", decision="allow")
        app.tool(effect="external", name="refund")(lambda: None)
        worker = start_worker(app)
        turn = app.submit(chat(("refund", {})), request_id="1", principal=place).wait(timeout=20)
        assert turn.outcomes[0].status == "succeeded"
        send(
            outside_producer(None, postgres.geturl()),
            {"response": chat(("refund", {})), "request_id": "2", "principal": place},
        )
        wait_until(lambda: [one.status for one in app.outcomes(principal=place)] == ["succeeded"] * 2)
        with psycopg.connect(url, autocommit=True) as admin:
            listening = "SELECT 1 FROM pg_stat_activity JOIN pg_stat_ssl USING (pid) WHERE ssl AND query ~ '^LISTEN'"
            wait_until(lambda: admin.execute(listening).fetchone())
        worker.stop()


@pytest.mark.parametrize(
    ("authority", "host", "cause"),
    [
        ("other-ca.pem", "localhost", "certificate verify failed"),
        ("ca.pem", "127.0.0.1", "does not match host name"),
        ("absent.pem", "localhost", "root certificate file .* does not exist"),
    ],
)
def test_postgresql_with_a_wrong_certificate_is_refused(postgres, certificates, monkeypatch, authority, host, cause):
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    url = verifying(postgres, certificates / authority, host)
    with Executor(database_url=url) as app, pytest.raises(DatabaseUnavailable, match=cause):
        app.migrate()
    with pytest.raises(BrokerUnavailable, match="certificate"):
        Publisher(None, lambda: url).check()


def test_a_broker_with_a_private_authority_carries_messages_and_is_left_when_silent(broker, certificates, tmp_path):
    with Relay(f"{broker.tls_url}?ssl_ca_certs={certificates}/ca.pem") as relay:
        publisher = Publisher(relay.url, str)
        with ConsumerProcess(relay.url, "", tmp_path) as consumer:
            publisher.publish("executor")
            consumer.wait_for("woken")
            time.sleep(0.5)  # for its acknowledgement
            relay.go_silent()
            publisher.publish("executor")
            wait_until(lambda: len(consumer.events("woken")) > 1, 25)
        publisher.close()


def test_a_brokers_authority_may_come_from_the_environment(broker, certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))
    Publisher(broker.tls_url, str).check()


def test_a_clients_certificate_is_shown_to_the_broker(broker, certificates):
    url = f"{broker.tls_url}?ssl_ca_certs={certificates}/ca.pem&ssl_certfile={certificates}"
    Publisher(f"{url}/client.pem&ssl_keyfile={certificates}/client.pem", str).check()
    with tls.certificates() as strangers, pytest.raises(BrokerUnavailable):
        Publisher(f"{url}/../{strangers.name}/client.pem", str).check()


@pytest.mark.parametrize(
    ("host", "authority", "cause"),
    [
        ("localhost", None, "not from a trusted authority.*ssl_ca_certs"),
        ("localhost", "other-ca.pem", "not from a trusted authority"),
        ("127.0.0.1", "ca.pem", "certificate is for another host name"),
        ("localhost", "absent.pem", "a file that the URL names is missing"),
    ],
)
def test_a_broker_with_a_wrong_certificate_is_refused(broker, certificates, host, authority, cause):
    query = f"?ssl_ca_certs={certificates / authority}" if authority else ""
    with pytest.raises(BrokerUnavailable, match=cause):
        Publisher(broker.tls_url.replace("localhost", host) + query, str).check()
