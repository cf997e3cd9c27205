"""Code that runs while its call is not `running` still counts against the tool's limits."""

import threading
import time
from contextlib import contextmanager

import pytest

from executor import Unknown
from tests.support.proposals import chat
from tests.support.servers import wait_until


class Crowd:
    """The far side's count of the requests that it has at once."""

    def __init__(self):
        self.inside, self.most, self.total = [], 0, 0

    @contextmanager
    def visit(self):
        self.inside.append(None)
        self.most, self.total = max(self.most, len(self.inside)), self.total + 1
        try:
            yield
        finally:
            self.inside.pop()


def calls(tool, count):
    return [{"response": chat((tool, {})), "request_id": f"{tool} {n}", "principal": "bot"} for n in range(count)]


@pytest.mark.parametrize("limit", [{"max_concurrency": 1}, {"serialize_by": ("principal",)}], ids=str)
@pytest.mark.parametrize("effect", ["read", "transactional", "idempotent", "external"])
def test_an_attempt_counts_for_as_long_as_it_runs(app, make_app, start_worker, effect, limit):
    crowd = Crowd()

    def slow():
        with crowd.visit():
            time.sleep(0.4)

    for one in (app, make_app()):
        one.tool(effect=effect, timeout=0.05, attempts=2, **limit)(slow)
        start_worker(one)
    turns = app.submit_many(calls("slow", 3))

    wait_until(lambda: all(turn.wait(0).settled for turn in turns) and not crowd.inside)
    assert (crowd.most, crowd.total >= 3) == (1, True)


def test_an_attempt_counts_past_a_lease(app):
    crowd, gate = Crowd(), threading.Event()

    @app.tool(effect="external", timeout=0.05, max_concurrency=1)
    def stuck():
        with crowd.visit():
            gate.wait(30)

    first, second = calls("stuck", 2)
    assert app.execute(**first).outcomes[0].status == "unknown"
    turn = app.execute(**second, timeout=2 * app.settings.lease_seconds)
    assert (turn.outcomes[0].status, crowd.total) == ("pending", 1)
    gate.set()
    assert turn.wait(10).settled and crowd.total == 2


@pytest.mark.parametrize(("cap", "most"), [(None, 8), (4, 2), (1, 1)])
def test_hanging_reconcilers_get_a_bounded_share(app, start_worker, cap, most):
    crowd, gate, down = Crowd(), threading.Event(), [True]

    @app.tool(effect="external", max_concurrency=cap, timeout=0.5)
    def refund():
        if down:
            raise Unknown
        with crowd.visit():
            return len(crowd.inside)

    @refund.reconcile
    def hang():
        with crowd.visit():
            return gate.wait(60)

    @app.tool(effect="external")
    def ship():
        raise Unknown

    ship.reconcile(lambda: "found")
    *doubtful, last = calls("refund", 81)
    for one in doubtful:
        app.execute(**one)
    down.clear()
    start_worker(app)
    wait_until(lambda: len(crowd.inside) == most)
    time.sleep(2)  # past their timeout
    assert crowd.most == most

    [shipped] = app.submit(**calls("ship", 1)[0]).references
    wait_until(lambda: app.outcome(shipped).result == "found")
    turn = app.submit(**last)
    assert turn.wait(1 if cap == 1 else 10).outcomes[0].result == (None if cap == 1 else most + 1)
    gate.set()
    assert turn.wait(20).outcomes[0].status == "succeeded"
    wait_until(lambda: not list(app.outcomes(status="unknown")))
    assert crowd.most <= (cap or 64)


@pytest.mark.parametrize("limit", [{"max_concurrency": 1}, {"serialize_by": ("principal",)}], ids=str)
@pytest.mark.parametrize(("effect", "status"), [("read", "failed"), ("idempotent", "unknown")])
def test_a_call_that_waits_behind_its_own_attempt_is_answered(app, effect, status, limit):
    gate = threading.Event()
    app.tool(effect=effect, name="stuck", timeout=0.2, **limit)(lambda: gate.wait(30))
    [outcome] = app.execute(**calls("stuck", 1)[0], timeout=10).outcomes
    gate.set()
    assert (outcome.status, outcome.error.code, outcome.attempts) == (status, "timeout", 1)
