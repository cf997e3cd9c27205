"""What an MCP call means, through the official client and a server in this process."""

import asyncio
import json
import random
import threading
from contextlib import asynccontextmanager, suppress

import httpx2
import mcp
import pytest

from executor import Client, Retry, ToolError, Unknown
from executor.mcp.calls import Calls, Identity
from executor.mcp.http import endpoint
from executor.mcp.server import make_server
from tests.support.servers import wait_until

pytestmark = pytest.mark.anyio

PERSON = {"actor": "operator", "reason": "looked at it"}


@asynccontextmanager
async def connect(app, principal="bot", tenant=None):
    calls = Calls(app)
    async with mcp.Client(make_server(app, calls, lambda _: Identity(principal, tenant))) as client:
        yield client
    await calls.finish()


async def call(app, name="pay", arguments=None, *, key=None, **who):
    """Each on a connection of its own."""
    async with connect(app, **who) as client:
        meta = None if key is None else {"idempotency_key": key}
        return await client.call_tool(name, {"order": "A"} if arguments is None else arguments, meta=meta)


def status(result):
    return result.meta["executor/status"]


def reference(result):
    return result.meta["executor/reference"]


def repeated(result):
    """The earlier result in a duplicate, whose text must say that it is one."""
    told = json.loads(result.content[0].text)
    earlier = told.pop("result")
    assert (told["status"], status(result), result.is_error) == ("duplicate", "duplicate", False)
    assert "did not run" in told["note"] and result.structured_content == earlier | {"executor/duplicate": told}
    return earlier


def shop(app, paid, raises=(), **options):
    raises = list(raises)

    @app.tool(**{"effect": "external"} | options)
    def pay(order: str, currency: str = "EUR") -> dict:
        """Pay for an order."""
        paid.append(order)
        if raises:
            raise raises.pop(0)
        return {"receipt": len(paid)}

    return app


def ask_a_person(app):
    app.policy.add(principal="*", tool="pay", decision="approve")


@pytest.fixture
def paid():
    return []


async def test_lists_only_what_the_principal_may_call_with_hints_from_the_effect(app):
    for effect in ("read", "transactional", "idempotent", "external"):
        app.tool(effect=effect, name=effect)(lambda: None)
    app.policy.add(principal="guest", tool="*al", decision="deny")
    async with connect(app) as client:
        tools = (await client.list_tools()).tools
    names = ["read_only_hint", "destructive_hint", "idempotent_hint", "open_world_hint"]
    assert {tool.name: [getattr(tool.annotations, name) for name in names] for tool in tools} == {
        "read": [True, False, True, True],
        "transactional": [False, True, False, False],
        "idempotent": [False, True, True, True],
        "external": [False, True, False, True],
    }
    async with connect(app, "guest") as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["read", "idempotent"]


@pytest.mark.parametrize(
    ("name", "arguments", "key", "code"),
    [
        ("absent", {}, None, "unknown_tool"),
        ("", {}, None, "unknown_tool"),
        ("pay", {"order": 5}, None, "invalid_arguments"),
        ("pay", {"order": "A" * 2_000_000}, None, "limit_exceeded"),
        ("pay", {"order": "forbidden"}, None, "denied_by_rule"),
        ("pay", {"order": "A"}, 5, "invalid_request"),
        ("pay", {"order": "A"}, " ", "invalid_request"),
        ("pay", {"order": "A"}, "k" * 513, "limit_exceeded"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_refusal_is_an_error_result(app, paid, name, arguments, key, code):
    app.policy.add(principal="*", tool="pay", decision="deny", when="args.order == 'forbidden'")
    result = await call(shop(app, paid), name, arguments, key=key)
    assert (result.is_error, result.structured_content["error"]["code"], paid) == (True, code, [])


async def test_an_equal_call_is_the_same_operation_however_it_is_spelled(app, paid):
    first, second = await call(shop(app, paid)), await call(app, "pay", {"currency": "EUR", "order": "A"})
    assert (first.is_error, first.structured_content, paid) == (False, {"receipt": 1}, ["A"])
    assert json.loads(first.content[0].text) == first.structured_content
    assert repeated(second) == {"receipt": 1}
    assert json.loads(second.content[0].text)["duplicate_of"]["reference"] == reference(first)


async def test_other_arguments_principals_and_tenants_are_other_operations(app, paid):
    await call(shop(app, paid))
    await call(app, "pay", {"order": "B"})
    await call(app, principal="other")
    await call(app, tenant="other")
    assert paid == ["A", "B", "A", "A"]


async def test_an_equal_call_after_the_window_runs_once_more(app, paid):
    shop(app, paid).configure(mcp_window_seconds=0.2)
    await call(app)
    await asyncio.sleep(0.25)
    assert (await call(app)).structured_content == {"receipt": 2}
    app.configure(mcp_window_seconds=600)
    assert repeated(await call(app)) == {"receipt": 2}


@pytest.mark.parametrize("options", [{"effect": "read"}, {"repeatable": True}])
async def test_reads_and_repeatable_tools_always_run(app, paid, options):
    shop(app, paid, **options)
    assert [(await call(app)).structured_content["receipt"] for _ in range(3)] == [1, 2, 3]


async def test_a_key_names_the_operation(app, paid):
    shop(app, paid).configure(mcp_window_seconds=0.001)
    assert [(await call(app, key=key)).structured_content["receipt"] for key in "aba"] == [1, 2, 1]
    conflict = await call(app, "pay", {"order": "B"}, key="a")
    assert (conflict.is_error, status(conflict), paid) == (True, "conflict", ["A", "A"])
    assert "needs a new key" in conflict.structured_content["error"]["message"]


async def test_a_key_is_found_under_any_usual_name(app, paid):
    async with connect(shop(app, paid, repeatable=True)) as client:
        for name in ("idempotency_key", "idempotencyKey", "com.example/idempotency-key"):
            assert not (await client.call_tool("pay", {"order": "A"}, meta={name: "k"})).is_error
        both = await client.call_tool("pay", {"order": "A"}, meta={"idempotency_key": "a", "idempotencyKey": "b"})
    assert (both.is_error, paid) == (True, ["A"])


async def test_a_duplicate_of_a_success_is_that_result_only_for_its_own_principal(app, paid):
    await call(shop(app, paid, once_per=("order",)), key="first")
    own, other = await call(app), await call(app, principal="other")
    assert repeated(own) == {"receipt": 1}
    assert (status(other), paid) == ("duplicate", ["A"])
    assert "receipt" not in other.model_dump_json()


@pytest.mark.parametrize("options", [{}, {"effect": "read"}, {"repeatable": True}])
@pytest.mark.parametrize("worker", [False, True])
async def test_repeats_share_one_approval_and_then_get_its_result(app, make_app, start_worker, paid, options, worker):
    ask_a_person(shop(app, paid, **options))
    if worker:
        start_worker(shop(make_app(), paid, **options))
    first, second = await call(app), await call(app, "pay", {"order": "A", "currency": "EUR"})
    assert (status(first), reference(second)) == ("awaiting_approval", reference(first))
    app.approve(reference(first), **PERSON)
    if worker:
        wait_until(lambda: app.outcome(reference(first)).status == "succeeded")
    collected = await call(app)
    assert (repeated(collected) if worker else collected.structured_content) == {"receipt": 1}
    assert status(await call(app)) == ("awaiting_approval" if options else "duplicate")
    assert paid == ["A"]


async def test_a_state_that_was_set_after_approval_and_changed_since_is_not_collected(
    app, make_app, start_worker, paid
):
    app.policy.add(principal="*", tool="pay", decision="approve", when="args.order == 'A'")
    start_worker(shop(make_app(), paid, repeatable=True))
    app.approve(first := reference(await call(shop(app, paid, repeatable=True))), **PERSON)
    wait_until(lambda: app.outcome(first).status == "succeeded")
    await call(app, "pay", {"order": "B"})
    assert (status(await call(app)), paid) == ("awaiting_approval", ["A", "B"])


async def test_an_approval_is_found_after_the_window(app, paid):
    ask_a_person(shop(app, paid))
    app.configure(mcp_window_seconds=0.001)
    app.approve(reference(await call(app)), **PERSON)
    assert (await call(app)).structured_content == {"receipt": 1}


async def test_a_repeat_of_a_keyed_call_shares_its_approval(app, make_app, start_worker, paid):
    ask_a_person(shop(app, paid, once_per=("order",)))
    first, waiting = reference(await call(app, key="first")), reference(await call(app))
    start_worker(shop(make_app(), paid, once_per=("order",)))
    app.approve(first, **PERSON)
    wait_until(lambda: paid)
    wait_until(lambda: app.outcome(waiting).status == "duplicate")
    assert (repeated(await call(app)), paid) == ({"receipt": 1}, ["A"])


@pytest.mark.parametrize("approval", [False, True])
async def test_racing_servers_agree_on_one_operation(app, make_app, paid, approval):
    if approval:
        ask_a_person(app)
    async with connect(shop(app, paid)) as one, connect(shop(make_app(), paid)) as other:
        for order in "ABCDEFGH":
            spellings = [{"order": order}, {"order": order, "currency": "EUR"}] * 2
            racers = [client.call_tool("pay", arguments) for arguments in spellings for client in (one, other)]
            results = await asyncio.gather(*racers)
            if approval:
                assert len({reference(result) for result in results}) == 1
            else:
                assert sorted(map(status, results)) == ["duplicate"] * 7 + ["succeeded"]
            assert not any(result.is_error for result in results)
    assert paid == ([] if approval else list("ABCDEFGH"))
    assert len(list(app.outcomes(status="awaiting_approval"))) == 8 * approval


@pytest.mark.parametrize("options", [{}, {"effect": "read"}, {"repeatable": True}])
async def test_a_persons_denial_stands_for_the_window(app, paid, options):
    ask_a_person(shop(app, paid, **options))
    app.deny(first := reference(await call(app)), actor="operator", reason="wrong order")
    for _ in range(3):
        told = await call(app)
        assert told.is_error and "wrong order" in told.content[0].text
    assert not list(app.outcomes(status="awaiting_approval"))
    app.configure(mcp_window_seconds=0.001)
    afresh = await call(app)
    assert (status(afresh), reference(afresh) != first, paid) == ("awaiting_approval", True, [])


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_repeat_after_other_effects_is_overtaken(app, paid, key):
    await call(shop(app, paid))
    await call(app, "pay", {"order": "B"}, key=key)
    third = await call(app)
    assert (third.is_error, third.structured_content["error"]["code"], paid) == (True, "overtaken", ["A", "B"])
    assert "receipt" not in third.model_dump_json()


async def test_an_effect_that_waited_for_a_person_overtakes_a_later_call(app, paid):
    app.policy.add(principal="*", tool="pay", decision="approve", when="args.order == 'B'")
    waiting = await call(shop(app, paid), "pay", {"order": "B"})
    await call(app)
    app.approve(reference(waiting), **PERSON)
    await call(app, "pay", {"order": "B"})
    assert ((await call(app)).structured_content["error"]["code"], paid) == ("overtaken", ["A", "B"])


async def test_a_repeatable_tool_does_not_run_while_an_equal_call_is_unknown(app, paid):
    shop(app, paid, [Unknown("no reply")], repeatable=True).configure(mcp_window_seconds=0.001)
    first, second = await call(app), await call(app)
    assert (status(first), status(second), second.is_error, paid) == ("unknown", "duplicate", True, ["A"])
    app.resolve(reference(first), status="succeeded", **PERSON)
    assert (status(await call(app)), paid) == ("succeeded", ["A", "A"])


async def test_a_repeat_after_a_provable_failure_or_a_policy_denial_runs_afresh(make_app, paid):
    app = shop(make_app(), paid, [ToolError("declined")])
    assert status(await call(app)) == "denied"
    app.policy.add(principal="*", tool="*", decision="allow")
    assert [status(await call(app)) for _ in range(3)] == ["failed", "succeeded", "duplicate"]
    assert len(paid) == 2


async def test_a_repeat_after_unknown_never_runs_until_a_person_settles_it(app, paid):
    shop(app, paid, [Unknown("no reply")]).configure(mcp_window_seconds=0.001)
    first, second = await call(app), await call(app)
    assert (status(second), second.is_error, second == first, paid) == ("unknown", True, True, ["A"])
    app.resolve(reference(first), status="failed", **PERSON)
    assert status(await call(app)) == "succeeded"


async def test_a_cancelled_call_goes_on_through_its_retries(app, paid):
    shop(app, paid, [Retry(after=0.3)])
    async with connect(app) as client:
        calling = asyncio.create_task(client.call_tool("pay", {"order": "A"}))
        await asyncio.to_thread(wait_until, lambda: paid)
        calling.cancel()
        with suppress(asyncio.CancelledError):
            await calling
        await asyncio.to_thread(wait_until, lambda: list(app.outcomes(status="succeeded")), 10)
    assert repeated(await call(app)) == {"receipt": 2}


async def test_no_id_is_made_from_the_arguments(app, paid):
    shop(app, paid, [ToolError("declined")])
    await call(app), await call(app)
    assert len({outcome.request_id for outcome in app.outcomes()}) == 2


async def test_a_bare_client_goes_through_the_queue(app, make_app, start_worker, paid):
    slow = threading.Event()
    shop(app, paid).tool(effect="read", name="look")(lambda: slow.wait(0.5) or paid.append("look"))
    worker, front = start_worker(app), make_app(Client, lease_seconds=0.2)
    async with connect(front) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == {"pay", "look"}
    assert (await call(front)).structured_content == repeated(await call(front)) == {"receipt": 1}
    assert [status(await call(front, "look", {})) for _ in range(2)] == ["succeeded"] * 2
    assert paid == ["A", "look", "look"]

    worker.stop()
    wait_until(lambda: not front.listings()[0].live)
    first, second = [await call(front, "pay", {"order": "B"}) for _ in range(2)]
    assert (status(first), reference(second)) == ("pending", reference(first))


@pytest.mark.parametrize("seed", range(3))
async def test_in_any_order_of_calls_and_decisions_an_order_is_asked_and_paid_for_once(app, paid, seed):
    ask_a_person(shop(app, paid))
    chance, approved = random.Random(seed), []
    async with connect(app) as client:
        for _ in range(60):
            await asyncio.gather(*(client.call_tool("pay", {"order": chance.choice("ABCDEF")}) for _ in range(2)))
            waiting = list(app.outcomes(status="awaiting_approval"))
            orders = [one.arguments["order"] for one in waiting] + approved
            assert len(orders) == len(set(orders))
            if waiting and chance.random() < 0.5:
                one, decide = chance.choice(waiting), chance.choice([app.approve, app.approve, app.deny, app.cancel])
                if decide(one.reference, **PERSON).status == "pending":
                    approved.append(one.arguments["order"])
        for order in approved:
            assert status(await client.call_tool("pay", {"order": order})) in ("succeeded", "duplicate")
    assert approved and sorted(paid) == sorted(approved)


async def test_a_ledger_that_is_away_is_not_described_to_clients(app, paid, tmp_path):
    shop(app, paid).configure(database_url=f"postgresql://private_role@/ledger?host={tmp_path}")
    async with connect(app) as client:
        called = await client.call_tool("pay", {"order": "A"})
        with pytest.raises(mcp.MCPError) as listed:
            await client.list_tools()
    served = endpoint(app, lambda _: app.alistings(principal="bot"))
    async with served.lifespan(), httpx2.AsyncClient(transport=httpx2.ASGITransport(served.asgi)) as http:
        refused = await http.post("http://test/mcp")
    assert (called.is_error, refused.status_code, paid) == (True, 503, [])
    for text in (called.content[0].text, listed.value.message, refused.text):
        assert "its log says why" in text and tmp_path.name not in text


@pytest.mark.parametrize("key", [None, "key-1"])
@pytest.mark.parametrize("has_tools", [True, False])
async def test_a_paused_call_says_so_at_once_and_runs_once_after(app, make_app, start_worker, paid, key, has_tools):
    shop(app, paid).pause("pay")
    server = app if has_tools else make_app(Client)
    if not has_tools:
        start_worker(app)
    first, again = [await asyncio.wait_for(call(server, key=key), 10) for _ in range(2)]
    assert (status(first), status(again), reference(again), paid) == ("pending", "pending", reference(first), [])
    assert "is paused" in first.content[0].text and "is paused" in again.content[0].text
    app.resume("pay")
    assert ((await call(server, key=key)).structured_content["receipt"], paid) == (1, ["A"])
