import socket
import threading
from contextlib import ExitStack, suppress

import httpx2
import psycopg
import pytest

from executor.testing import propose
from executor.web import worker_port
from tests.support.servers import wait_until

NAMES = {"request_id": "req-1", "principal": "bot"}


@pytest.fixture
def probe():
    with ExitStack() as stack:

        def serve(app, ready):
            server = worker_port.serve(app, ready, host="127.0.0.1", port=0)
            stack.callback(server.server_close)
            stack.callback(server.shutdown)
            url = f"http://127.0.0.1:{server.server_port}"
            return stack.enter_context(httpx2.Client(base_url=url, timeout=3, trust_env=False))

        yield serve


def statuses(client):
    return client.get("/healthz").status_code, client.get("/readyz").status_code


def test_a_worker_that_cannot_write_is_not_ready_and_not_to_be_restarted(app, start_worker, probe, database_url):
    app.tool(effect="external", name="pay")(lambda: None)
    client = probe(app, start_worker(app).ready)
    assert statuses(client) == (200, 200)
    with psycopg.connect(database_url) as outsider:
        outsider.execute("LOCK executor.workers")
        wait_until(lambda: statuses(client) == (200, 503))
        assert "unable to report in" in client.get("/readyz").json()["reason"]
    wait_until(lambda: statuses(client) == (200, 200))


def test_a_worker_whose_every_slot_is_stuck_is_to_be_restarted(app, make_app, start_worker, probe):
    stuck, release = make_app(concurrency=1, max_overruns=1), threading.Event()

    @stuck.tool(effect="external", timeout=0.05)
    def hang(n: int) -> None:
        release.wait(60)

    client = probe(stuck, start_worker(stuck).ready)
    try:
        stuck.submit(propose(("hang", {"n": 1}), ("hang", {"n": 2})), ordered=False, **NAMES)
        wait_until(lambda: statuses(client) == (503, 503))
        assert "Restart it" in client.get("/healthz").json()["reason"]
    finally:
        release.set()
    wait_until(lambda: statuses(client) == (200, 200))


def test_probes_answer_while_a_scrape_hangs_on_a_silent_database(make_app, probe):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ready = threading.Event()
        client = probe(make_app(database_url=f"postgresql://me@127.0.0.1:{silent.getsockname()[1]}/ledger"), ready)
        with suppress(httpx2.ReadTimeout):
            client.get("/metrics", timeout=0.3)
            pytest.fail("The scrape did not wait for the database.")
        assert statuses(client) == (200, 503)
        ready.set()
        assert statuses(client) == (200, 200)
