"""A signal's handler raises in the main thread, as Ctrl-C and Celery's soft time limit do."""

import os
import random
import signal
import threading
from contextlib import suppress

import pytest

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
