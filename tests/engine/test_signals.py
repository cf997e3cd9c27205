"""A signal's handler raises in the main thread, as Ctrl-C and Celery's soft time limit do."""

import os
import random
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from celery import Celery

from tests.support.proposals import chat
from tests.support.servers import wait_until


class TimeIsUp(Exception):
    pass


@pytest.fixture(params=[TimeIsUp, KeyboardInterrupt])
def error(request):
    def handler(*_):
        raise request.param

    before = signal.signal(signal.SIGUSR1, handler)
    yield request.param
    signal.signal(signal.SIGUSR1, before)


def interrupt():
    os.kill(os.getpid(), signal.SIGUSR1)


@pytest.mark.parametrize("method", ["execute", "submit"])
def test_a_signal_at_any_moment_leaks_nothing_and_changes_no_answer(app, error, method):
    app.configure(concurrency=4, lease_seconds=30)
    paid, dice = [], random.Random(1)

    @app.tool(effect="external")
    def pay(order: str):
        paid.append(order)

    def request(number):
        response = chat(("pay", {"order": f"{number}a"}), ("pay", {"order": f"{number}b"}))
        return {"response": response, "request_id": str(number), "principal": "bot"}

    app.execute(**request(0))
    for number in range(1, 150):
        keywords, timer = request(number), threading.Timer(dice.uniform(0, 0.004), interrupt)
        sleep = threading.Lock()
        sleep.acquire()
        with pytest.raises(error):
            timer.start()
            getattr(app, method)(**keywords)
            for _ in range(1000):
                sleep.acquire(timeout=0.01)
        timer.join()

    wait_until(lambda: not app.engine.slots.taken and not app.engine.watchers._watches)
    statuses = {one.status for number in range(150) for one in app.execute(**request(number), timeout=20).outcomes}
    assert statuses == {"succeeded"}
    assert len(paid) == len(set(paid)) == 300


def test_an_interrupted_execute_starts_no_further_call(app, error):
    left, ran = threading.Event(), []
    app.tool(effect="external", name="first")(lambda: interrupt() or left.wait(10))
    app.tool(effect="external", name="second")(lambda: ran.append(1))
    with suppress(error):
        app.execute(chat(("first", {}), ("second", {})), request_id="r", principal="bot")
    left.set()

    wait_until(lambda: not app.engine.slots.taken and not app.engine.watchers._watches)
    assert [one.status for one in app.outcomes()] == ["succeeded", "pending"] and not ran


SHOP = """
import time
from celery import Celery
from executor import Executor
from executor.testing import propose

celery, tools = Celery(broker={broker!r}), Executor(database_url={database!r})
tools.tool(effect="external", name="pay")(lambda: time.sleep(4))

@celery.task(name="agent", soft_time_limit=2)
def agent():
    tools.execute(propose(("pay", {{}}), format="chat"), request_id="r", principal="bot")
"""


def test_a_celery_child_finishes_the_tool_that_outlived_its_soft_limit(app, database_url, redis_server, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP.format(broker=redis_server.url, database=database_url))
    with Celery(broker=redis_server.url, set_as_current=False) as producer:
        producer.send_task("agent")
    command = [sys.executable, "-m", "celery", "-A", "shop.celery", "worker", "-c1", "--max-tasks-per-child=1"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as worker:
        try:
            wait_until(lambda: list(app.outcomes(status="succeeded")), 60)
        finally:
            worker.terminate()
        assert b"SoftTimeLimitExceeded" in worker.communicate(timeout=60)[1]
