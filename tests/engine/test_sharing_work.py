"""Several workers and several tenants on one ledger, and the parts of a process that must not wait for each other."""

import asyncio
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from executor import Client, ToolContext, ToolError
from executor.engine.execution import reports
from executor.engine.worker.lanes import Lanes
from executor.ledger.calls import budgets
from tests.support.proposals import chat
from tests.support.servers import wait_until


def requests(number, tool="pay", principal="bot", **options):
    return [
        {"response": chat((tool, {"n": n})), "request_id": f"{tool} {n}", "principal": principal, **options}
        for n in range(number)
    ]


def test_four_workers_check_each_call_once(app, make_app, start_worker):
    checked, paid = Counter(), Counter()
    turns = make_app(Client).submit_many(requests(300))
    for _ in range(4):
        worker = make_app(concurrency=8, lease_seconds=30)

        @worker.tool(effect="external")
        def pay(n: int):
            paid[n] += 1

        @pay.authorize
        def check(n: int):
            checked[n] += 1
            time.sleep(0.02)
            return True

        start_worker(worker)
    assert all(turn.wait(60).settled for turn in turns)
    assert checked == paid == Counter(range(300))


def test_a_slow_hook_keeps_its_reservation(app, make_app, start_worker):
    checked = []
    for worker in (make_app(lease_seconds=1), make_app(lease_seconds=1)):
        tool = worker.tool(effect="external", name="pay")(lambda: None)
        tool.authorize(lambda: checked.append(1) or time.sleep(2.5) or True)
        start_worker(worker)
    turn = make_app(Client).submit(chat(("pay", {})), request_id="req", principal="bot").wait(20)
    assert (turn.outcomes[0].status, checked) == ("succeeded", [1])


@pytest.mark.parametrize("effect", ["external", "transactional"])
def test_a_backlog_takes_turns_between_tenants_and_then_principals(app, make_app, start_worker, effect):
    worker, served = make_app(concurrency=4, tool_pool_size=2), []

    @worker.tool(effect=effect)
    def pay(ctx: ToolContext, n: int):
        served.append((ctx.tenant, ctx.principal))

    for principal in "abc":
        app.submit_many(requests(300, principal=principal, tenant="large"))
    app.submit_many(requests(300, tenant="small"))
    start_worker(worker)
    wait_until(lambda: len(served) >= 250)
    shares = Counter(served[10:250])
    assert 100 <= shares["small", "bot"] <= 140
    assert all(25 <= shares["large", principal] <= 55 for principal in "abc")


def test_one_call_does_not_wait_for_another_tenants_backlog(app, make_app, start_worker):
    worker, served = make_app(concurrency=2), []

    @worker.tool(effect="external")
    def pay(n: int):
        served.append(n)
        time.sleep(0.02)

    app.submit_many(requests(2000, tenant="large"))
    start_worker(worker)
    wait_until(lambda: len(served) > 10)
    assert app.submit(**requests(1, tenant="small")[0]).wait(60).settled
    assert len(served) < 500


@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1), st.lists(st.integers(1, 9), max_size=60))
def test_lanes_share_all_the_room_and_starve_none(known, rooms):
    lanes, now, served = Lanes(), datetime.now(UTC), Counter()
    lanes.add(dict.fromkeys(known, now))
    for room in [*rooms, *[1] * 25]:
        shares = lanes.share(room)
        assert sum(calls for _, calls in shares.values()) == room
        for lane, (_, calls) in shares.items():
            lanes.served(lane, now)
            served[lane] += calls
    assert served.keys() == known


def test_a_claim_that_waits_for_a_lock_holds_up_no_result_and_no_lease(app, make_app, start_worker, database_url):
    worker, started, go = make_app(pool_size=1, lease_seconds=1), threading.Event(), threading.Event()
    worker.tool(effect="external", name="slow")(lambda: started.set() or go.wait(30))
    worker.tool(effect="external", name="pay")(lambda: None)
    app.policy.add(principal="spender", tool="pay", decision="allow", limit=5, per="1h")
    start_worker(worker)
    slow = app.submit(chat(("slow", {})), request_id="slow", principal="bot")
    assert started.wait(10)
    with psycopg.connect(database_url) as outside:
        outside.execute("SELECT pg_advisory_xact_lock(hashtextextended('executor budget spender', 0))")
        app.submit(chat(("pay", {})), request_id="pay", principal="spender")
        wait_until(lambda: outside.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
        time.sleep(1.5)
        assert outside.execute("SELECT due_at > clock_timestamp() FROM executor.jobs WHERE tool = 'slow'").fetchone()[0]
        go.set()
        assert slow.wait(5).outcomes[0].status == "succeeded"


def test_a_new_budget_counts_its_window_outside_any_claim(app, monkeypatch):
    counting, go, refuse, read = threading.Event(), threading.Event(), threading.Event(), budgets.past_calls

    @app.tool(effect="external", max_concurrency=5)
    def pay(n: int):
        if n == 1 and refuse.wait(30):
            raise ToolError

    def slowly(*arguments):
        found = read(*arguments)
        counting.set()
        go.wait(30)
        return found

    first, fails, new, over = requests(4)
    app.execute(**first)
    failing = app.execute(**fails, timeout=0)
    wait_until(lambda: app.outcome(failing.references[0]).status == "running")
    app.policy.add(principal="bot", tool="pay", decision="allow", limit=2, per="1h")
    monkeypatch.setattr(budgets, "past_calls", slowly)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(app.execute, **new)
        assert counting.wait(10)
        assert app.execute(**first | {"principal": "other"}, timeout=10).outcomes[0].status == "succeeded"
        refuse.set()
        assert failing.wait(10).outcomes[0].status == "failed"  # read as running, and gone before it is charged
        go.set()
        assert waiting.result(20).outcomes[0].status == "succeeded"
    assert app.execute(**over).outcomes[0].error.code == "over_budget"


def test_a_large_result_is_not_redacted_on_the_callers_loop(app, monkeypatch):
    threads, storable = [], reports.storable
    monkeypatch.setattr(reports, "storable", lambda *given: threads.append(threading.get_ident()) or storable(*given))

    @app.tool(effect="read")
    async def export(n: int):
        return {"rows": ["a line of text"] * n}

    for size in (1, 10_000):
        asyncio.run(app.aexecute(chat(("export", {"n": size})), request_id=str(size), principal="bot"))
    assert [thread == threading.get_ident() for thread in threads] == [True, False]


def test_history_is_written_twice_and_a_replay_writes_nothing(make_app, database_url):
    with make_app() as app:
        app.policy.add(principal="*", tool="*", decision="allow")

        @app.tool(effect="external")
        def pay(n: int):
            return n

        for one in requests(200) * 2:
            app.execute(**one)
    with psycopg.connect(database_url, autocommit=True) as connection:
        counts = "SELECT n_tup_ins, n_tup_upd, n_tup_hot_upd FROM pg_stat_user_tables WHERE relname = 'calls'"
        wait_until(lambda: connection.execute(counts).fetchone()[:2] == (200, 200))
        assert connection.execute(counts).fetchone()[2] >= 190
        assert connection.execute("SELECT last_value FROM executor.calls_seq_seq").fetchone() == (200,)
        assert connection.execute("SELECT count(*) FROM executor.jobs").fetchone() == (0,)


def test_a_full_tool_pool_holds_up_no_other_tool(app, make_app, start_worker):
    worker, go = make_app(concurrency=8, tool_pool_size=2), threading.Event()
    worker.tool(effect="read", name="look")(lambda: 1)

    @worker.tool(effect="transactional")
    def pay(n: int):
        go.wait(30)

    app.submit_many(one | {"principal": one["request_id"]} for one in requests(300))
    start_worker(worker)
    wait_until(lambda: list(app.outcomes(status="running")))
    settled = app.submit(chat(("look", {})), request_id="look", principal="bot").wait(3).settled
    go.set()
    assert settled


def test_a_claim_that_waits_for_a_lock_holds_up_no_timeout_and_no_other_call(app, make_app, start_worker, database_url):
    for one in (app, worker := make_app()):
        one.tool(effect="external", name="pay")(lambda: None)
    app.policy.add(principal="spender", tool="pay", decision="allow", limit=5, per="1h")
    start_worker(worker)
    with psycopg.connect(database_url) as outside:
        outside.execute("SET idle_in_transaction_session_timeout = '10s'")
        outside.execute("SELECT pg_advisory_xact_lock(hashtextextended('executor budget spender', 0))")
        assert not app.execute(chat(("pay", {})), request_id="here", principal="spender", timeout=0.3).settled
        assert not app.submit(chat(("pay", {})), request_id="queued", principal="spender").wait(0.3).settled
        assert app.submit(chat(("pay", {})), request_id="other", principal="bot").wait(5).settled


def test_slow_tools_of_one_batch_all_run_at_once(app):
    together = threading.Barrier(40)

    @app.tool(effect="external")
    def pay(n: int):
        together.wait(10)

    turn = app.execute(chat(*(("pay", {"n": n}) for n in range(40))), request_id="r", principal="bot", ordered=False)
    assert {outcome.status for outcome in turn.outcomes} == {"succeeded"}


def test_a_hook_does_not_wait_behind_another_calls_statement(app, database_url):
    @app.tool(effect="external", timeout=0.5)
    def pay(n: int):
        return n

    pay.authorize(lambda n: True)
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(
            """CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
                   $$ BEGIN PERFORM pg_sleep(1); RETURN NULL; END $$;
               CREATE TRIGGER stall AFTER INSERT ON executor.events
                   FOR EACH ROW WHEN (NEW.kind = 'rejected') EXECUTE FUNCTION stall()"""
        )
    turn = app.execute(chat(("pay", {}), ("pay", {"n": 1})), request_id="req", principal="bot", ordered=False)
    assert [outcome.status for outcome in turn.outcomes] == ["rejected", "succeeded"]
