"""Easy slips in a tool, and callers that go away, must not give a wrong answer."""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from uuid import UUID, uuid4

import psycopg
import pytest
from pydantic import BaseModel, Field
from sqlalchemy import text

from executor import Retry, ToolContext, ToolError
from tests.support.proposals import chat
from tests.support.servers import wait_until

WHO = {"request_id": "req", "principal": "bot"}


def run(app, arguments=None, **options):
    return app.execute(chat(("act", arguments or {})), **WHO | options).outcomes[0]


@pytest.mark.parametrize("kind", ["coroutine", "task", "generator", "future"])
def test_work_that_a_tool_hands_back_is_finished_first(app, kind):
    paid = []

    async def pay():
        await asyncio.sleep(0.05)
        paid.append(1)

    async def forgetful():
        return pay() if kind == "coroutine" else asyncio.ensure_future(pay())

    with ThreadPoolExecutor() as pool:
        lazy = {"generator": lambda: (paid.append(n) for n in [1]), "future": lambda: pool.submit(asyncio.run, pay())}
        app.tool(effect="external", name="act")(lazy.get(kind, forgetful))
        assert (run(app).status, paid) == ("succeeded", [1])


@pytest.mark.parametrize("nothing", [False, [], {}, "", 0, iter(())])
def test_a_reconciler_that_found_nothing_settles_nothing(app, nothing):
    app.tool(effect="external", name="act")(lambda: 1 / 0).reconcile(lambda: nothing)
    run(app)
    time.sleep(0.55)
    assert run(app).status == "unknown"
    assert app.audit(run(app).reference)[-1].kind == "reconciler_asked"


class Line(BaseModel):
    sku: str
    id: UUID = Field(default_factory=uuid4)


@pytest.mark.parametrize("decision", ["allow", "approve"])
def test_a_default_factory_gives_one_value_for_a_calls_whole_life(app, decision):
    app.policy.add(principal="bot", tool="act", decision=decision)
    seen = []

    @app.tool(effect="idempotent", attempts=2)
    def act(lines: list[Line]):
        seen.append(lines[0].id)
        raise OSError

    act.reconcile(lambda lines: seen.append(lines[0].id) or "found")
    arguments = {"lines": [{"sku": "a"}]}
    if (outcome := run(app, arguments)).status == "awaiting_approval":
        app.approve(outcome.reference, actor="ops", reason="fine")
    wait_until(lambda: run(app, arguments).status == "succeeded", 10)
    assert (len(seen), len(set(seen))) == (3, 1)
    assert run(app, arguments, turn=2).status == "duplicate"


@pytest.mark.parametrize("refuses", [False, True])
def test_a_secret_argument_that_the_tool_quotes_is_hidden(app, refuses):
    @app.tool(effect="external", redact=("answer",))
    def act(ctx: ToolContext, answer: str):
        said = f"You said {answer} with {ctx.context['password']}."
        ctx.label("said", said)
        if refuses:
            raise ToolError(said)
        return {"message": said}

    outcome = run(app, {"answer": 'Rose"wood'}, context={"password": "Mulberry"})
    assert outcome.labels == {"said": "You said [REDACTED] with [REDACTED]."}
    assert (outcome.error.message if refuses else outcome.result["message"]) == outcome.labels["said"]


def test_one_transactional_tools_session_does_not_reach_the_next(app):
    @app.tool(effect="transactional")
    def act(ctx: ToolContext):
        before = ctx.db.scalar(text("SELECT current_setting('search_path') || current_user"))
        ctx.db.execute(text("SET search_path = acme; SET ROLE pg_monitor"))
        return before

    first, second = run(app), run(app, request_id="other")
    assert (first.status, second.result) == ("succeeded", first.result)


def test_stuck_transactional_tools_leave_the_pool_to_others(app, make_app):
    small = make_app(tool_pool_size=1)

    @small.tool(effect="transactional", timeout=0.5, attempts=1)
    def act(seconds: float):
        time.sleep(seconds)

    assert run(small, {"seconds": 2}).status == "failed"
    assert run(small, {"seconds": 0}, request_id="other").status == "succeeded"


def test_a_check_that_is_cancelled_with_its_loop_is_no_refusal(app):
    app.tool(effect="external", name="act")(lambda: 1).authorize(slow_check)
    asyncio.run(app.aexecute(chat(("act", {})), timeout=0.05, **WHO))
    assert run(app).status == "succeeded"


async def slow_check():
    await asyncio.sleep(0.3)
    return True


def test_waiting_goes_on_with_an_unfinished_execute(app):
    app.tool(effect="external", name="act", repeatable=True)(lambda: time.sleep(0.1))
    turn = app.execute(chat(("act", {}), ("act", {})), timeout=0, **WHO)
    assert turn.wait(10).settled


def test_a_wait_keeps_its_timeout_while_the_database_stalls(app, database_url):
    turn = app.submit(chat(("act", {})), **WHO)
    with psycopg.connect(database_url) as connection:
        connection.execute("LOCK executor.calls")
        assert not turn.wait(0.2).settled


def test_another_callers_call_never_sees_this_ones_variables(app):
    user, seen = ContextVar("user", default=None), []

    @app.tool(effect="external", once_per=("order",))
    def act(ctx: ToolContext, order: str):
        if ctx.attempt == 1:
            raise Retry(after=0.3)
        seen.append((ctx.principal, user.get()))

    run(app, {"order": "A"}, timeout=0.1)
    user.set("other")
    assert run(app, {"order": "A"}, principal="other").status == "duplicate"
    assert seen == [("bot", None)]


def test_a_tool_error_that_is_returned_counts_as_raised(app):
    app.tool(effect="external", name="act")(lambda: ToolError("no"))
    assert run(app).status == "failed"


def test_an_approver_is_shown_the_defaults(app):
    app.policy.add(principal="bot", tool="act", decision="approve")

    @app.tool(effect="external")
    def act(cents: int, currency: str = "usd", password: str = "planted"): ...

    shown = {"cents": 1, "currency": "usd", "password": "[REDACTED]"}
    assert app.approve(run(app, {"cents": 1}).reference, actor="ops", reason="fine").arguments == shown
    assert run(app, {"cents": 1}).arguments == shown


def test_a_tool_that_a_blocked_loop_kept_from_starting_is_not_in_doubt(app):
    paid = []

    @app.tool(effect="read")
    async def hog():
        time.sleep(1)

    @app.tool(effect="external", timeout=0.3)
    async def act():
        paid.append(1)

    app.execute(chat(("hog", {})), request_id="hog", principal="bot", timeout=0.2)
    assert (run(app).status, paid) == ("succeeded", [1])


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize(("effect", "status"), [("external", "unknown"), ("transactional", "failed")])
def test_a_coroutine_left_inside_a_result_is_no_success(app, effect, status):
    app.tool(effect=effect, name="act")(lambda: {"receipt": asyncio.sleep(0)})
    assert run(app).status == status


@pytest.mark.parametrize(("sql", "rows"), [("SELECT 1 AS n", [{"n": 1}]), ("SET LOCAL jit = off", None)])
def test_a_sql_result_can_be_returned(app, sql, rows):
    @app.tool(effect="transactional")
    def act(ctx: ToolContext):
        return ctx.db.execute(text(sql))

    outcome = run(app)
    assert outcome.status == "succeeded"
    assert rows in (None, outcome.result)


def test_hiding_an_echo_spares_keys_and_longer_words(app):
    @app.tool(effect="read", redact=("bank",))
    def act(password: str, bank: dict[str, int]):
        return {"postgres": "postgresql", "said": f"{password!r}", "echo": bank["number"]}

    result = run(app, {"password": "postgres", "bank": {"number": 12345678}}).result
    assert result == {"postgres": "postgresql", "said": "'[REDACTED]'", "echo": "[REDACTED]"}


def test_once_per_tells_the_values_of_a_default_apart(app):
    days = ["monday"]

    @app.tool(effect="external", once_per=("user", "day"))
    def act(user: str, day: str = Field(default_factory=lambda: days[-1])): ...

    statuses = [run(app, {"user": "u"}, request_id=r).status for r in "ab"]
    days.append("tuesday")
    assert [*statuses, run(app, {"user": "u"}, request_id="c").status] == ["succeeded", "duplicate", "succeeded"]


def test_a_default_that_cannot_be_restored_is_not_replaced(app):
    seen = []

    @app.tool(effect="idempotent")
    def act(nonce: bytes = Field(default_factory=lambda: b"\xff" + uuid4().bytes)):
        seen.append(nonce)
        raise OSError

    assert (run(app).status, len(set(seen))) == ("unknown", 1)


def test_an_infinite_default_and_an_endless_timeout_work(app):
    @app.tool(effect="external")
    def act(most: float = float("inf")):
        time.sleep(0.1)

    assert app.execute(chat(("act", {})), timeout=0, **WHO).wait(sys.maxsize).outcomes[0].status == "succeeded"
