"""The main job through each real broker and a real worker process. Effects are counted in a file."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from celery import Celery
from psycopg.conninfo import make_conninfo

from executor import Client
from executor.testing import propose
from tests.support.servers import wait_until

APP = """
import os, signal, time
from executor import Executor, ToolContext, ToolError

app = Executor()

def effect(line):
    with open("effects", "a") as file:
        file.write(line + "\\n")

@app.tool(effect="read")
def get_delivery_status(order_id: str, seconds: float = 0):
    time.sleep(seconds)
    effect("read " + order_id)
    return {"order_id": order_id, "status": "shipped"}

@app.tool(effect="external")
def refund(order_id: str, amount_cents: int):
    time.sleep(0.05)
    effect("refund " + order_id)
    return {"refunded": amount_cents}

@app.tool(effect="external", redact=("note",))
def connect(ctx: ToolContext, password: str, note: str, ending: str):
    ctx.label("url", f"https://user:{password}@host/")
    if ending == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if ending == "refuse":
        raise ToolError(f"bad password={password}")
    if ending == "raise":
        raise RuntimeError(password)
    return {"nested": [{"accessToken": password, "note": note}], "log": f"Authorization: Bearer {password}"}
"""


class Service:
    def __init__(self, folder, database_url, broker_url):
        self.folder, self.workers = folder, []
        (folder / "shop.py").write_text(APP)
        (folder / "effects").touch()
        settings = {
            "APP": "shop:app",
            "DATABASE_URL": database_url,
            "BROKER_URL": broker_url or "",
            "LEASE_SECONDS": "2",
        }
        self.environment = os.environ | {f"EXECUTOR_{name}": value for name, value in settings.items()}
        self.client = Client(database_url=database_url, broker_url=broker_url)
        self.client.policy.add(principal="bot", tool="*", decision="allow")

    def start_worker(self):
        with open(self.folder / "log", "a") as log:
            command = [sys.executable, "-m", "executor", "worker"]
            self.workers.append(subprocess.Popen(command, cwd=self.folder, env=self.environment, stderr=log))
        wait_until(lambda: (self.folder / "log").read_text().count("worker_ready") == len(self.workers), 60)

    def run(self, request_id, *calls, format="chat", **options):
        turn = self.client.submit(propose(*calls, format=format), request_id=request_id, principal="bot", **options)
        return turn.wait(30)

    def take_effects(self):
        lines = (self.folder / "effects").read_text().splitlines()
        (self.folder / "effects").write_text("")
        return lines


@pytest.fixture
def service(tmp_path, database_url, broker_url):
    service = Service(tmp_path, database_url, broker_url)
    try:
        service.start_worker()
        yield service
    finally:
        service.client.close()
        for worker in service.workers:
            worker.kill()
            worker.wait()


def answered(turn):
    """Each result's call ID and content, from either format."""
    return [(r.get("call_id") or r["tool_call_id"], json.loads(r.get("output") or r["content"])) for r in turn.results]


@pytest.mark.parametrize("format", ["responses", "chat"])
def test_the_main_job(service, format):
    def run(request_id, *calls):
        return service.run(request_id, *calls, format=format)

    turn = run("read", ("get_delivery_status", {"order_id": "A"}, "call_x"))
    assert (turn.outcomes[0].tool, turn.outcomes[0].arguments) == ("get_delivery_status", {"order_id": "A"})
    assert answered(turn) == [("call_x", {"order_id": "A", "status": "shipped"})]
    assert service.take_effects() == ["read A"]

    [(_, invalid)] = answered(run("invalid", ("refund", {"order_id": "A", "amount_cents": "5"})))
    assert invalid["status"] == "rejected"
    assert "amount_cents" in invalid["error"]["message"]
    assert run("unknown", ("drop_tables", {})).outcomes[0].error.code == "unknown_tool"
    assert (run("none").results, service.take_effects()) == ([], [])

    refund = ("refund", {"order_id": "A", "amount_cents": 5})
    first, again = run("repeat", refund), run("repeat", refund)
    other = service.run("repeat", refund, format="chat" if format == "responses" else "responses")
    assert (again.results, again.outcomes[0].replayed) == (first.results, True)
    assert answered(other) == answered(first) == [("call_0", {"refunded": 5})]
    assert service.take_effects() == ["refund A"]

    turn = run("several", *[("get_delivery_status", {"order_id": o, "seconds": s}, o) for o, s in (("A", 1), ("B", 0))])
    assert [(call_id, content["order_id"]) for call_id, content in answered(turn)] == [("A", "A"), ("B", "B")]
    assert service.take_effects() == ["read B", "read A"]

    with ThreadPoolExecutor(16) as pool:
        turns = list(pool.map(lambda _: run("race", refund), range(16)))
    assert [answered(turn) for turn in turns] == [[("call_0", {"refunded": 5})]] * 16
    assert service.take_effects() == ["refund A"]


def outside_producer(database_url, broker_url):
    producer = Celery(broker=broker_url or "pgmq://", set_as_current=False)
    if broker_url is None:
        producer.conf.broker_transport_options = {"conn_string": make_conninfo(database_url, connect_timeout=5)}
        producer.conf.broker_transport_options["init_extension"] = False
    elif broker_url.startswith("amqp"):
        producer.conf.update(task_default_queue="executor", task_default_queue_type="quorum")
        # A pooled connection outlives its test, and would not declare again the queue that a fixture has deleted.
        producer.conf.update(broker_pool_limit=0, broker_transport_options={"confirm_publish": True})
    return producer


def test_any_celery_producer_can_submit(service, database_url, broker_url):
    response = json.dumps(propose(("refund", {"order_id": "A", "amount_cents": 5})))
    good = {"response": response, "request_id": "r", "principal": "bot"}
    with outside_producer(database_url, broker_url) as producer:
        for kwargs in (good | {"response": "{"}, {"response": response}, good, good):
            producer.send_task("executor.execute", queue="executor", kwargs=kwargs)
    wait_until(lambda: list(service.client.outcomes(status="succeeded")))
    wait_until(lambda: (service.folder / "log").read_text().count("message_set_aside") == 2)
    assert service.run("r", ("refund", {"order_id": "A", "amount_cents": 5})).outcomes[0].replayed
    assert service.take_effects() == ["refund A"]


def test_an_outside_producers_unanswered_items_do_not_vanish(service, database_url, broker_url):
    shell = {"type": "shell_call", "call_id": "s", "action": {"commands": ["cat private"]}}
    mixed = propose(("refund", {"order_id": "U", "amount_cents": 5}))
    mixed["output"].append(shell)
    with outside_producer(database_url, broker_url) as producer:
        for response in (mixed, [shell]):
            kwargs = {"response": json.dumps(response), "request_id": "unanswered", "principal": "bot"}
            producer.send_task("executor.execute", queue="executor", kwargs=kwargs)
    log = service.folder / "log"
    wait_until(lambda: "items_unanswered" in log.read_text() and "itself: shell_call" in log.read_text())
    turn = service.client.turn(request_id="unanswered", principal="bot").wait(30)
    assert turn.unanswered == [{"type": "shell_call", "id": "s"}]
    assert service.take_effects() == ["refund U"]
    assert "cat private" not in log.read_text()


def test_no_planted_secret_is_kept_anywhere(service, database_url, broker_url):
    secret = "Planted" + "Secret9x7Qz"
    for ending in ("succeed", "refuse", "raise", 5, "crash"):
        call = ("connect", {"password": secret, "note": secret, "ending": ending})
        turn = service.client.submit(propose(call), request_id=str(ending), principal="bot", context={"token": secret})
        if ending == "crash":
            service.workers[0].wait(30)
            service.start_worker()
        assert secret not in json.dumps(turn.wait(30).results)
    statuses = [outcome.status for outcome in service.client.outcomes()]
    assert statuses == ["succeeded", "failed", "unknown", "rejected", "unknown"]

    service.workers[-1].terminate()
    assert service.workers[-1].wait(30) == 0
    unread = service.client.submit(propose(("connect", {"password": secret})), request_id="unread", principal="bot")
    service.client.cancel(unread.references[0], actor="ops", reason=f"token={secret}")
    service.client.close()

    export = [sys.executable, "-m", "executor", "audit", "export"]
    places = {
        "log": (service.folder / "log").read_text(),
        "export": subprocess.check_output(export, cwd=service.folder, env=service.environment, text=True),
    }
    with psycopg.connect(database_url) as connection:
        tables = "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname IN ('executor', 'pgmq')"
        rows = [row for (t,) in connection.execute(tables).fetchall() for row in connection.execute(f"TABLE {t}")]
    places["database"] = repr(rows)
    if broker_url:
        with Celery(broker=broker_url, set_as_current=False).connection_for_read() as connection:
            message = wait_until(lambda: connection.default_channel.basic_get("executor"))
            places["broker"] = repr([message.body, message.headers])
    for name, text in places.items():
        assert ("executor.wake" if name == "broker" else "op_") in text, name
        assert secret not in text, name
