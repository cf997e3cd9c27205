"""The order within a turn, and across turns, in process and through a worker."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from executor import ToolError
from tests.support.proposals import chat
from tests.support.servers import wait_until


@pytest.fixture(params=["execute", "submit"])
def run(request, app, start_worker):
    started = threading.Lock()

    def run(*calls, request_id="req", **options):
        options |= {"request_id": request_id, "principal": "bot"}
        if request.param == "execute":
            return app.execute(chat(*calls), timeout=20, **options)
        if started.acquire(blocking=False):
            start_worker(app)
        return app.submit(chat(*calls), **options).wait(20)

    return run


@pytest.fixture
def log(app):
    log = []

    def work(name: str, account: str = "", seconds: float = 0.02):
        log.append("+" + name)
        time.sleep(seconds)
        log.append("-" + name)
        if name == "refused":
            raise ToolError("no")
        if name == "lost":
            raise OSError

    app.tool(effect="read", name="read")(work)
    app.tool(effect="external", name="write")(work)
    app.tool(effect="external", name="serial", serialize_by=("account",))(work)
    app.tool(effect="external", name="capped", max_concurrency=2)(work)
    return log


def statuses(turn):
    return [outcome.status for outcome in turn.outcomes]


def most_at_once(log):
    return max(sum(1 if entry[0] == "+" else -1 for entry in log[: end + 1]) for end in range(len(log)))


def test_reads_run_together_and_effects_in_order(run, log):
    calls = [("read", "a", 0.5), ("read", "b", 0.3), ("write", "c", 0), ("write", "d", 0), ("read", "e", 0)]
    turn = run(*[(tool, {"name": name, "seconds": seconds}) for tool, name, seconds in calls])
    assert sorted(log[:2]) == ["+a", "+b"]
    assert log[4:] == ["+c", "-c", "+d", "-d", "+e", "-e"]
    assert [result["tool_call_id"] for result in turn.results] == [f"call_{n}" for n in range(5)]


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        (("write", {"name": "refused"}), ["failed", "skipped", "succeeded", "skipped"]),
        (("write", {"name": "lost"}), ["unknown", "skipped", "succeeded", "skipped"]),
        (("write", {}), ["rejected", "skipped", "succeeded", "skipped"]),
        (("write", "{"), ["rejected", "skipped", "succeeded", "skipped"]),
        (("nothing", {}), ["rejected", "skipped", "succeeded", "skipped"]),
        (("read", {"name": "refused"}), ["failed", "succeeded", "succeeded", "succeeded"]),
        (("read", "{"), ["rejected", "succeeded", "succeeded", "succeeded"]),
        (("write", {"name": "b"}), ["succeeded", "duplicate", "succeeded", "succeeded"]),
    ],
)
def test_an_effect_runs_only_if_those_before_it_succeeded(run, log, first, expected):
    turn = run(first, ("write", {"name": "b"}), ("read", {"name": "c"}), ("write", {"name": "d"}))
    assert statuses(turn) == expected
    assert ("+d" in log) == (expected[-1] == "succeeded")


def test_on_failure_continue_keeps_the_order(run, log):
    turn = run(("write", {"name": "refused"}), ("write", {"name": "b"}), on_failure="continue")
    assert (statuses(turn), log) == (["failed", "succeeded"], ["+refused", "-refused", "+b", "-b"])


def test_unordered_calls_run_at_once(run, log):
    run(*[("write", {"name": str(n), "seconds": 0.5}) for n in range(8)], ordered=False)
    assert most_at_once(log) == 8


def test_the_longest_turn_keeps_its_order(run, log):
    run(*[("write", {"name": str(n), "seconds": 0}) for n in range(128)])
    assert log == [sign + str(n) for n in range(128) for sign in "+-"]


def test_a_call_whose_key_conflicts_stops_those_after_it(run, log):
    run(("write", {"name": "a"}))
    assert statuses(run(("write", {"name": "x"}), ("write", {"name": "b"}))) == ["conflict", "skipped"]


def test_calls_behind_an_approval_wait_with_it(app, run, log):
    app.policy.add(principal="*", tool="write", decision="approve", when="args.name == 'big'")
    calls = ("write", {"name": "big"}), ("write", {"name": "b"}), ("write", {"name": "c"})
    began = time.monotonic()
    turn = run(*calls)
    assert (statuses(turn), log) == (["awaiting_approval", "pending", "pending"], [])
    assert statuses(app.turn(request_id="req", principal="bot").wait(20))[1] == "pending"
    assert time.monotonic() - began < 10
    app.approve(turn.references[0], actor="ops", reason="fine")
    assert (statuses(run(*calls)), log[::2]) == (["succeeded"] * 3, ["+big", "+b", "+c"])


def test_serialize_by_runs_one_at_a_time_for_each_value(run, log):
    def call(n):
        return run(("serial", {"name": "xy"[n % 2], "account": "xy"[n % 2]}), request_id=str(n))

    with ThreadPoolExecutor(10) as pool:
        assert {statuses(turn)[0] for turn in pool.map(call, range(10))} == {"succeeded"}
    for account in "xy":
        assert [entry for entry in log if entry[1] == account] == ["+" + account, "-" + account] * 5


def test_serialize_by_stops_at_an_unknown(app, run, log):
    lost = run(("serial", {"name": "lost", "account": "x"}))
    began = time.monotonic()
    assert statuses(run(("serial", {"name": "b", "account": "x"}), request_id="2")) == ["pending"]
    assert time.monotonic() - began < 10
    assert statuses(run(("serial", {"name": "c", "account": "y"}), request_id="3")) == ["succeeded"]
    assert "+b" not in log
    app.resolve(lost.references[0], status="failed", actor="ops", reason="checked")
    assert statuses(run(("serial", {"name": "b", "account": "x"}), request_id="2")) == ["succeeded"]


def test_max_concurrency_caps_a_tool(run, log):
    turn = run(*[("capped", {"name": str(n), "seconds": 0.1}) for n in range(8)], ordered=False)
    assert (statuses(turn), most_at_once(log)) == (["succeeded"] * 8, 2)


def test_a_line_moves_on_past_calls_that_end_without_starting(app, make_app, log, start_worker):
    def submit(n):
        return app.submit(chat(("serial", {"name": n, "account": "x"})), request_id=n, principal="bot")

    patient = make_app(lease_seconds=600)  # so that only a wake-up can move the line in time
    patient.tool(effect="external", name="serial", serialize_by=("account",))(app.tools["serial"].__wrapped__)
    start_worker(patient)
    lost = submit("lost").wait(10)
    turns = [submit(str(n)).wait(10) for n in range(12)]
    app.policy.add(principal="*", tool="*", decision="deny", when="args.name != '11'")
    app.resolve(lost.references[0], status="failed", actor="ops", reason="checked")
    wait_until(lambda: "-11" in log, 15)
    assert [app.outcome(turn.references[0]).status for turn in turns[:11]] == ["denied"] * 11


def test_a_read_whose_key_conflicts_blocks_nothing(run, log):
    for n in range(15):
        run(("read", {"name": "a", "seconds": 0}), request_id=str(n))
        turn = run(("read", {"name": "x"}), ("write", {"name": "b", "seconds": 0}), request_id=str(n))
        assert statuses(turn) == ["conflict", "succeeded"]


def test_time_in_a_line_does_not_count_against_the_start(app, make_app, log, start_worker):
    hasty = make_app(lease_seconds=0.1, start_within_seconds=0.8)
    hasty.tool(effect="read", name="capped", max_concurrency=1)(app.tools["capped"].__wrapped__)
    start_worker(hasty)
    calls = [("capped", {"name": str(n), "seconds": 0.2}) for n in range(8)]
    turn = hasty.submit(chat(*calls), request_id="r", principal="bot", ordered=False).wait(30)
    assert "skipped" not in statuses(turn)
    assert turn.settled
