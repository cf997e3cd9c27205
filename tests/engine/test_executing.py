"""The life of a call, in process."""

import asyncio
import gc
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import psycopg
import pytest

from executor import Client, ExecutorError, ToolContext, ToolError
from tests.support.proposals import chat, responses
from tests.support.servers import wait_until

WHO = {"request_id": "req-1", "principal": "bot"}


@pytest.fixture
def paid(app):
    paid = []

    @app.tool(effect="external")
    def refund(order: str, cents: int = 100):
        time.sleep(0.02)
        paid.append((order, cents))
        return {"id": f"re_{len(paid)}", "api_key": "planted"}

    return paid


def test_a_call_runs_and_is_answered_under_its_own_id(app, paid):
    turn = app.execute(chat(("refund", {"order": "A"}, "call_9")), **WHO)
    [outcome] = turn.outcomes
    assert paid == [("A", 100)]
    assert (outcome.status, outcome.call_id, outcome.attempts, outcome.replayed) == ("succeeded", "call_9", 1, False)
    assert outcome.result == {"id": "re_1", "api_key": "[REDACTED]"}
    assert turn.messages[-1] == {"role": "tool", "tool_call_id": "call_9", "content": turn.contents[0]}
    assert app.outcome(outcome.reference) == outcome
    assert [event.kind for event in app.audit(outcome.reference)] == ["accepted", "started", "succeeded"]


def test_a_repeat_in_any_format_gets_the_same_bytes(app, paid):
    first = app.execute(responses(("refund", '{"order":"A","cents":5}')), **WHO)
    again = app.execute(chat(("refund", '{ "cents": 5.0, "order": "A" }')), **WHO)
    assert len(paid) == 1
    assert again.outcomes[0].replayed
    assert again.results[0]["content"] == first.results[0]["output"]


def test_racing_repeats_have_one_effect(app, make_app, paid):
    other = make_app()
    other.tool(effect="external")(app.tools["refund"].__wrapped__)
    with ThreadPoolExecutor(16) as pool:
        turns = list(
            pool.map(lambda n: (app, other)[n % 2].execute(chat(("refund", {"order": "A"})), **WHO), range(16))
        )
    assert len(paid) == 1
    assert {turn.contents[0] for turn in turns} == {'{"id":"re_1","api_key":"[REDACTED]"}'}
    assert sum(not turn.outcomes[0].replayed for turn in turns) == 1


@pytest.mark.parametrize("change", [{"arguments": {"order": "B"}}, {"context": {"customer": 2}}])
def test_the_same_key_for_another_call_is_a_conflict(app, paid, change):
    [first] = app.execute(chat(("refund", {"order": "A"})), **WHO).outcomes
    response = chat(("refund", change.get("arguments", {"order": "A"})))
    [second] = app.execute(response, context=change.get("context"), **WHO).outcomes
    assert (second.status, second.related, second.result) == ("conflict", first.reference, None)
    assert "turn=" in second.error.message
    assert app.outcome(second.reference).status == "conflict"
    assert app.outcome(first.reference) == first
    assert len(paid) == 1


@pytest.mark.parametrize(
    ("call", "code"),
    [
        (("nothing", {}), "unknown_tool"),
        (("refund", {"order": 5}), "invalid_arguments"),
        (("refund", {"order": "A", "cents": "5"}), "invalid_arguments"),
        (("refund", {"order": "A", "more": 1}), "invalid_arguments"),
        (("refund", '{"order": "A"'), "invalid_arguments"),
    ],
)
def test_a_bad_call_is_rejected_and_nothing_runs(app, paid, call, code):
    [outcome] = app.execute(chat(call), **WHO).outcomes
    assert (outcome.status, outcome.error.code, paid) == ("rejected", code, [])


def test_a_response_with_no_call_stores_nothing(app):
    turn = app.execute(chat(), **WHO)
    assert (turn.outcomes, turn.results, turn.text) == ([], [], "Nothing to do.")
    assert list(app.outcomes()) == []


def test_an_empty_policy_denies(make_app):
    app = make_app()
    app.tool(effect="read", name="look")(lambda: pytest.fail("it ran"))
    [outcome] = app.execute(chat(("look", {})), **WHO).outcomes
    assert (outcome.status, outcome.error.code) == ("denied", "no_rule")


def test_a_tool_error_is_told_to_the_model_redacted(app):
    @app.tool(effect="external")
    def send():
        raise ToolError("refused by postgres://u:planted@host/db")

    turn = app.execute(chat(("send", {})), **WHO)
    assert turn.outcomes[0].status == "failed"
    assert "refused by" in turn.contents[0]
    assert "planted" not in turn.contents[0]


@pytest.mark.parametrize(
    "result",
    ["a\0b\ud800", float("nan"), object(), {1: {2}}, b"\xff", "x" * 2_000_000, None],
    ids=lambda r: type(r).__name__,
)
def test_any_result_is_recorded(app, result):
    app.tool(effect="external", name="odd")(lambda: result)
    turn = app.execute(chat(("odd", {})), **WHO)
    assert turn.outcomes[0].status == "succeeded"
    assert turn.outcomes[0].truncated == (isinstance(result, str) and len(result) > 100)
    assert json.loads(turn.contents[0]) == app.outcome(turn.references[0]).result


def test_the_context_reaches_the_tool_and_a_label_finds_the_call(app):
    @app.tool(effect="external")
    def pay(ctx: ToolContext):
        ctx.label("provider", "re_77")
        return [ctx.principal, ctx.tenant, ctx.context, ctx.attempt, ctx.reference]

    [outcome] = app.execute(chat(("pay", {})), tenant="t", context={"customer": 7}, labels={"a": "b"}, **WHO).outcomes
    assert outcome.result == ["bot", "t", {"customer": 7}, 1, outcome.reference]
    assert outcome.labels == {"a": "b", "provider": "re_77"}
    assert list(app.outcomes(labels={"provider": "re_77"})) == [outcome]


def test_async_tools_run_on_the_callers_loop_with_its_variables(app):
    user = ContextVar("user")
    loops = []

    @app.tool(effect="read")
    async def look():
        loops.append(asyncio.get_running_loop())
        return user.get()

    async def main():
        user.set("async")
        turn = await app.aexecute(chat(("look", {})), **WHO)
        return turn.outcomes[0].result, loops == [asyncio.get_running_loop()]

    assert asyncio.run(main()) == ("async", True)
    user.set("blocking")
    assert app.execute(chat(("look", {})), request_id="other", principal="bot").outcomes[0].result == "blocking"


def test_a_cancelled_caller_strands_nothing(app, paid):
    async def main():
        for number in range(30):
            task = asyncio.ensure_future(
                app.aexecute(chat(("refund", {"order": "A"})), request_id=str(number), principal="bot")
            )
            await asyncio.sleep(number / 10_000)
            task.cancel()

    asyncio.run(main())
    for number in range(30):
        turn = app.execute(chat(("refund", {"order": "A"})), request_id=str(number), principal="bot")
        assert turn.outcomes[0].status == "succeeded"
    assert len(paid) == 30


def test_at_its_timeout_the_turn_is_returned_as_it_stands(app):
    go = threading.Event()
    app.tool(effect="external", name="slow")(lambda: go.wait(10))
    turn = app.execute(chat(("slow", {})), timeout=0.05, **WHO)
    assert (turn.outcomes[0].status, turn.settled) == ("running", False)
    assert "Do not call again" in turn.contents[0]
    go.set()
    assert turn.wait(5).outcomes[0].result is True


def test_more_callers_than_slots_all_finish(make_app, app):
    small = make_app(concurrency=2)
    running, most = [], []

    @small.tool(effect="read")
    def look():
        running.append(1)
        most.append(len(running))
        time.sleep(0.01)
        running.pop()

    with ThreadPoolExecutor(12) as pool:
        turns = list(pool.map(lambda n: small.execute(chat(("look", {})), request_id=str(n), principal="b"), range(36)))
    assert {turn.outcomes[0].status for turn in turns} == {"succeeded"}
    assert (len(most), max(most)) == (36, 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_and_its_parent_both_work(app, paid):
    app.execute(chat(("refund", {"order": "A"})), **WHO)
    if (child := os.fork()) == 0:
        turn = app.execute(chat(("refund", {"order": "B"})), request_id="child", principal="bot")
        app.close()
        os._exit(0 if turn.outcomes[0].status == "succeeded" else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert app.execute(chat(("refund", {"order": "B"})), request_id="child", principal="bot").outcomes[0].replayed
    assert paid == [("A", 100)]


@pytest.mark.parametrize("wire", [chat, responses])
def test_another_process_picks_the_turn_up(app, make_app, paid, wire):
    app.execute(wire(("refund", {"order": "Z"})), turn=0, **WHO)
    turn = app.execute(wire(("refund", {"order": "A"}), ("refund", {"order": "B"})), turn=1, **WHO)
    client = make_app(Client)
    assert client.turn(**WHO).results == turn.results
    assert client.turn(turn=0, **WHO).outcomes[0].arguments == {"order": "Z"}
    with pytest.raises(ExecutorError) as caught:
        client.turn(request_id="req-1", principal="other")
    assert caught.value.code == "not_found"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"request_id": None}, "request_id"),
        ({"principal": " "}, "principal"),
        ({"request_id": 7}, "request_id must be text"),
        ({"request_id": "x" * 513}, "512"),
        ({"tenant": "a\0"}, "NUL"),
        ({"turn": True}, "turn"),
        ({"context": {"at": object()}}, "context"),
        ({"labels": {"a": 1}}, "label"),
        ({"on_failure": "ignore"}, "on_failure"),
        ({"timeout": -1}, "timeout"),
        ({"tennant": "t"}, "tennant"),
    ],
)
def test_a_bad_request_names_its_cause(app, paid, options, cause):
    with pytest.raises(ExecutorError, match=cause):
        app.execute(chat(("refund", {"order": "A"})), **WHO | options)
    assert (paid, list(app.outcomes())) == ([], [])


def test_submitted_calls_are_run_by_a_worker(app, make_app, paid, start_worker):
    start_worker(app)
    client = make_app(Client)
    requests = [{"response": chat(("refund", {"order": str(n)})), **WHO, "turn": n} for n in range(20)]
    turns = [turn.wait(10) for turn in client.submit_many(requests)]
    assert [turn.outcomes[0].status for turn in turns] == ["succeeded"] * 20
    assert sorted(int(order) for order, _ in paid) == list(range(20))

    async def main():
        return await (await client.asubmit(chat(("refund", {"order": "Z"})), **WHO))

    assert asyncio.run(main()).outcomes[0].arguments == {"order": "Z"}
    assert client.definitions("chat") == app.definitions("chat")


def test_a_call_that_the_database_refuses_holds_up_no_other(app, database_url, paid, start_worker):
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("ALTER TABLE executor.jobs ADD CHECK (seq <> 4 OR status <> 'running')")
    requests = [{"response": chat(("refund", {"order": "A"})), **WHO, "request_id": str(n)} for n in range(8)]
    turns = app.submit_many(requests)
    start_worker(app)
    refused = turns.pop(3)
    assert {turn.wait(20).outcomes[0].status for turn in turns} == {"succeeded"}
    assert (refused.wait(0).outcomes[0].status, len(paid)) == ("pending", 7)


def test_a_forgotten_client_leaves_no_connection(database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        Client(database_url=database_url).submit(chat(("look", {})), **WHO).wait(0.3)
        ours = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'executor'"
        assert connection.execute(ours).rowcount
        wait_until(lambda: gc.collect() >= 0 and not connection.execute(ours).rowcount, 10)


@pytest.mark.parametrize("name", ["note", "password"])
def test_long_arguments_reach_a_workers_tool_whole(app, start_worker, name):
    seen, arguments = [], {name: 'ä"\\ ' * 2000}

    @app.tool(effect="read")
    def look(ctx: ToolContext, note: str = "", password: str = ""):
        seen.append(({name: note or password}, ctx.context))

    start_worker(app)
    app.submit(chat(("look", arguments)), context={"customer": 7}, **WHO).wait(10)
    assert seen == [(arguments, {"customer": 7})]
