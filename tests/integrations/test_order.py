"""The calls of one response get the order and the stop of `execute`."""

import asyncio
import json
import pickle
import subprocess
import sys
import threading
import time

import agents
import pydantic_ai
import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool as langchain_tool
from langgraph.types import interrupt
from pydantic_ai.toolsets import WrapperToolset

from executor.integrations import langgraph, openai_agents
from executor.integrations.pydantic_ai import toolset
from tests.integrations.agents_under_test import LangGraph, OpenAIAgents, PydanticAI
from tests.integrations.test_particulars import run_node

DECISION = {"actor": "operator", "reason": "Checked."}
OPTIONS = {"request_id": lambda run: "req-1", "principal": "bot", "timeout": 20}


def response(*steps):
    """An order's name is a refund of it; `count` is our read, and `own` the application's own tool."""
    tools = {"count": "count_refunds", "own": "own", "nobodys": "nobodys"}
    return [
        (f"call_{at}", tools.get(step, "refund"), {} if step in tools else {"order_id": step})
        for at, step in enumerate(steps)
    ]


def told(agent):
    return [one.get("status", "succeeded") if isinstance(one, dict) else one for one in agent.answers]


def orders(paid):
    return [order for order, _ in paid]


def decide(shop, verb="approve"):
    [held] = shop.outcomes(status="awaiting_approval")
    getattr(shop, verb)(held.reference, **DECISION)


@pytest.fixture(params=["OpenAI", "OpenAI 1", "Pydantic", "graph", "graph 1", "Send", "Send 1"])
def runner(request):
    """Each way in which a framework starts a response's calls. `1` is one at a time."""
    name, _, at_once = request.param.partition(" ")

    def make(asynchronous):
        agent = {"OpenAI": OpenAIAgents, "Pydantic": PydanticAI}.get(name, LangGraph)(asynchronous)
        agent.at_once, agent.singly = int(at_once) if at_once else None, name == "Send"
        return agent

    return make


@pytest.fixture(params=["sync", "async"])
def any_agent(request, runner):
    return runner(request.param == "async")


def test_an_effect_starts_after_all_before_it_have_ended(guarded, shop, paid):
    guarded.run("req-1", response("slow", "count", "B", "count"))
    assert (told(guarded), orders(paid)) == (["succeeded", 1, "succeeded", 2], ["slow", "B"])
    [members] = shop.engine.database.run("SELECT members FROM executor.turns")
    assert [member.split()[0] for member in members[0]] == [one.reference for one in shop.outcomes()]


def test_an_effect_that_went_wrong_stops_the_later_effects_and_no_read(guarded, shop, paid):
    shop.policy.add(principal="*", tool="refund", decision="deny", when="args.order_id == 'barred'")
    for order, status in [("closed", "failed"), ("lost", "unknown"), ("barred", "denied")]:
        guarded.run(order, response(order, "B", "count", "C"))
        assert (told(guarded), paid) == ([status, "skipped", 0, "skipped"], [])
        assert [one.status for one in shop.outcomes(request_id=order, tool="refund")] == [status, "skipped", "skipped"]


def test_an_overtaken_duplicate_stops_the_later_effects(guarded, paid):
    guarded.run("req-1", response("A"), response("B"), response("A", "C"))
    assert (told(guarded)[2:], orders(paid)) == (["duplicate", "skipped"], ["A", "B"])


def test_a_retry_of_the_plan_goes_on_where_it_stopped(guarded, paid):
    guarded.run("req-1", response("A", "B"), response("A", "B", "C"))
    assert (told(guarded)[2:], orders(paid)) == (["duplicate", "duplicate", "succeeded"], ["A", "B", "C"])


def test_neighbouring_reads_run_together_between_effects(agent, shop, paid):
    both = threading.Barrier(2, timeout=10)

    @shop.tool(effect="read", attempts=1)
    def look():
        both.wait()
        time.sleep(0.1)
        return len(paid)

    agent.guarded(shop)
    first, last = response("slow", "B")
    agent.run("req-1", [first, ("x", "look", {}), ("y", "look", {}), last])
    assert told(agent) == ["succeeded", 1, 1, "succeeded"]


@pytest.mark.parametrize(("verb", "made"), [("approve", ["A", "B", "C"]), ("deny", ["A"])])
def test_each_approval_pauses_the_calls_behind_it(any_agent, shop, paid, verb, made):
    shop.policy.add(principal="*", tool="refund", decision="approve", when="args.order_id != 'C'")
    any_agent.guarded(shop, timeout=20)
    any_agent.run("req-1", response("A", "B", "C", "count"))
    assert (any_agent.paused, paid) == (True, [])
    decide(shop)
    any_agent.resume()
    assert (any_agent.paused, orders(paid)) == (True, ["A"])
    decide(shop, verb)
    any_agent.resume()
    assert (any_agent.paused, orders(paid), told(any_agent)[3]) == (False, made, len(made))


def test_without_pauses_a_worker_keeps_the_order(agent, shop, paid, executor_ledger):
    shop.policy.add(principal="*", tool="refund", decision="approve", when="args.order_id == 'slow'")
    agent.guarded(shop, pause=False)
    agent.run("req-1", response("slow", "B"))
    assert (told(agent), paid) == (["awaiting_approval", "pending"], [])
    executor_ledger.start_worker(shop)
    decide(shop)
    shop.turn(request_id="req-1", principal="bot", turn=next(shop.outcomes()).turn).wait(20)
    assert orders(paid) == ["slow", "B"]


def checked(agent, shop, check, own=None, own_needs_approval=False):
    """`check` is the framework's own look at each refund. It returns the order to refund, or None to hold it back."""
    own = own or (lambda: "{}")
    own.__name__, own.__doc__ = "own", "The application's own tool."
    if isinstance(agent, OpenAIAgents):

        async def guardrail(data):
            if await asyncio.to_thread(check, json.loads(data.context.tool_arguments)["order_id"]):
                return agents.ToolGuardrailFunctionOutput.allow()
            return agents.ToolGuardrailFunctionOutput.reject_content('"no"')

        tools = openai_agents.tools(shop, **OPTIONS)
        tools[0].tool_input_guardrails = [agents.ToolInputGuardrail(guardrail)]
        agent.build([*tools, agents.function_tool(own, needs_approval=own_needs_approval)])
    elif isinstance(agent, PydanticAI):

        class Checked(WrapperToolset):
            async def call_tool(self, name, arguments, ctx, tool):
                if name == "refund" and not (arguments := {"order_id": check(arguments["order_id"])})["order_id"]:
                    return '"no"'
                return await super().call_tool(name, arguments, ctx, tool)

        tools = [pydantic_ai.Tool(own, requires_approval=own_needs_approval)]
        agent.build(toolsets=[Checked(toolset(shop, **OPTIONS))], tools=tools)
    else:

        def edited(request):
            call = request.tool_call
            if call["name"] == "own" and own_needs_approval:
                interrupt("May it?")
            if call["name"] != "refund":
                return request
            order = check(call["args"]["order_id"])
            return order and request.override(tool_call=call | {"args": {"order_id": order}})

        def refusal(request):
            return ToolMessage('"no"', tool_call_id=request.tool_call["id"])

        def around(request, go):
            return go(changed) if (changed := edited(request)) else refusal(request)

        async def async_around(request, go):
            return await go(changed) if (changed := await asyncio.to_thread(edited, request)) else refusal(request)

        tools = [*langgraph.tools(shop, **OPTIONS), langchain_tool(own)]
        agent.build(tools, wrap_tool_call=around, awrap_tool_call=async_around)


def test_a_slow_check_of_the_first_call_does_not_let_the_second_pass_it(any_agent, shop, paid):
    checked(any_agent, shop, lambda order: time.sleep(0.2 * (order == "A")) or order)
    any_agent.run("req-1", response("A", "B"))
    assert orders(paid) == ["A", "B"]


def test_an_effect_that_the_framework_holds_back_stops_the_later_effects(any_agent, shop, paid):
    checked(any_agent, shop, lambda order: None if order == "B" else order)
    any_agent.run("req-1", response("A", "B", "count", "C"))
    assert (told(any_agent), orders(paid)) == (["succeeded", "no", 1, "skipped"], ["A"])
    [held_back] = shop.outcomes(status="rejected")
    assert (held_back.error.code, held_back.arguments) == ("held_back", None)
    assert held_back.reference in any_agent.answers[3]["error"]["message"]


@pytest.mark.parametrize("kind", [PydanticAI, LangGraph])
@pytest.mark.parametrize(("edit", "made"), [("X", ["X", "Y"]), ("closed", [])])
def test_edited_calls_keep_their_places(agent, shop, paid, edit, made):
    checked(agent, shop, {"A": edit, "B": "Y"}.get)
    agent.run("req-1", response("A", "B"))
    assert orders(paid) == made


def test_a_check_that_raises_leaves_the_later_calls_for_a_retry(any_agent, shop, paid):
    down = [ConnectionError("The checker is down.")]

    def check(order):
        if order == "A" and down:
            time.sleep(0.1)
            raise down.pop()
        return order

    checked(any_agent, shop, check)
    with pytest.raises(Exception, match=r"checker is down|earlier call"):
        any_agent.run("req-1", response("A", "B"))
    assert paid == []
    any_agent.run("req-1", response("A", "B"))
    assert orders(paid) == ["A", "B"]


def test_an_effect_waits_for_an_earlier_tool_of_the_applications_own(any_agent, shop, paid):
    checked(any_agent, shop, str, lambda: time.sleep(0.2) or paid.append(("own", 0)) or "{}")
    any_agent.run("req-1", response("own", "A"))
    assert orders(paid) == ["own", "A"]


def test_an_effect_waits_for_the_frameworks_own_approval_of_an_earlier_call(any_agent, shop, paid):
    checked(any_agent, shop, str, lambda: paid.append(("own", 0)) or "{}", own_needs_approval=True)
    any_agent.run("req-1", response("own", "A"))
    assert (any_agent.paused, paid) == (True, [])
    if not isinstance(any_agent, PydanticAI):  # which cannot be resumed with no answer
        any_agent.resume()
        assert (any_agent.paused, paid) == (True, [])
    any_agent.resume(insisting=True)
    assert (any_agent.paused, orders(paid)) == (False, ["own", "A"])


def test_pydantic_ai_keeps_the_order_through_its_own_approval_and_a_prefix(shop, paid):
    agent = PydanticAI(asynchronous=False)
    tools = toolset(shop, **OPTIONS).approval_required(lambda ctx, tool, arguments: arguments["order_id"] == "A")
    agent.build(toolsets=[tools.prefixed("shop")])
    agent.run("req-1", [(id_, "shop_refund", order) for id_, _, order in response("A", "closed", "C")])
    assert (agent.paused, paid) == (True, [])
    agent.resume()
    assert (told(agent), orders(paid)) == (["succeeded", "failed", "skipped"], ["A"])


def test_langgraph_middleware_may_let_one_call_through_at_a_time(shop, paid):
    agent, lock = LangGraph(asynchronous=False), threading.Lock()

    def around(request, go):
        time.sleep(0.1 * (request.tool_call["id"] == "call_0"))
        with lock:
            return go(request)

    agent.build(langgraph.tools(shop, **OPTIONS), wrap_tool_call=around)
    agent.run("req-1", response("A", "B"))
    assert orders(paid) == ["A", "B"]


def test_langgraph_stops_after_a_call_that_it_cannot_read_or_has_no_tool_for(shop, paid):
    call = {"id": "b", "name": "refund", "args": {"order_id": "B"}}
    broken = {"id": "a", "name": "refund", "args": "{'order", "error": None}
    [answer] = run_node(shop, AIMessage("", id="1", tool_calls=[call], invalid_tool_calls=[broken]))
    assert json.loads(answer.content)["status"] == "skipped"
    calls = [{"id": "c", "name": "refnud", "args": {}}, call | {"id": "d"}]
    _, answer = run_node(shop, AIMessage("", id="2", tool_calls=calls))
    assert (json.loads(answer.content)["status"], paid) == ("skipped", [])


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("verdict", ["trips", "raises", "passes"])
def test_openai_agents_runs_nothing_before_its_input_guardrails_have_passed(shop, paid, streamed, nested, verdict):
    @agents.input_guardrail
    async def slow(context, agent, text):
        await asyncio.sleep(0.4)
        assert (verdict, list(shop.outcomes())) in (("trips", []), ("passes", []))
        return agents.GuardrailFunctionOutput(None, verdict == "trips")

    inner = outer = OpenAIAgents(asynchronous=True)
    inner.build(openai_agents.tools(shop, **OPTIONS))
    inner.script = [response("A")]
    if nested:

        async def own() -> str:
            return json.dumps((await agents.Runner.run(inner.agent, "Go")).final_output)

        outer = OpenAIAgents(asynchronous=True)
        outer.build([agents.function_tool(own)])
        outer.script = [response("own")]
    outer.agent.input_guardrails = [slow]

    async def main():
        if not streamed:
            return await agents.Runner.run(outer.agent, "Go")
        async for _ in agents.Runner.run_streamed(outer.agent, "Go").stream_events():
            pass
        return None

    if verdict == "passes":
        asyncio.run(main())
    else:
        with pytest.raises(agents.InputGuardrailTripwireTriggered if verdict == "trips" else AssertionError):
            asyncio.run(main())
    assert orders(paid) == ["A"] * (verdict == "passes")


RESUME = """
import asyncio, pickle, sys
import agents, pydantic_ai
from executor import Client
from executor.integrations import openai_agents
from tests.integrations import agents_under_test

kind, url, saved = pickle.load(sys.stdin.buffer)
agent = getattr(agents_under_test, kind)(asynchronous=True)
agent.guarded(Client(database_url=url))
agent.context, agent.request_id = {"id": "req-1"}, "req-1"
if kind == "OpenAIAgents":
    state = asyncio.run(agents.RunState.from_string(agent.agent, saved))
    openai_agents.release(state, agent.context)
    agent.go(state)
elif kind == "PydanticAI":
    history = pydantic_ai.ModelMessagesTypeAdapter.validate_json(saved[0])
    results = pydantic_ai.DeferredToolResults(approvals=dict.fromkeys(saved[1], True))
    agent.go(message_history=history, deferred_tool_results=results)
else:
    agent.config, storage, writes, blobs = saved
    for name, values in (("storage", storage), ("writes", writes), ("blobs", blobs)):
        getattr(agent.graph.checkpointer, name).update(values)
    agent.go(None)
print([answer.get("status", "succeeded") for answer in agent.answers])
"""


def test_a_paused_response_is_resumed_in_another_process(kind, shop, paid, executor_ledger):
    shop.policy.add(principal="*", tool="refund", decision="approve", when="args.order_id == 'slow'")
    agent = kind(asynchronous=False)
    agent.guarded(shop)
    agent.run("req-1", response("A", "slow", "C", "closed", "E"))
    assert orders(paid) == ["A"]
    if kind is OpenAIAgents:
        saved = agent.result.to_state().to_string()
    elif kind is PydanticAI:
        saved = agent.result.all_messages_json(), list(agent.result.output.metadata)
    else:
        saver = agent.graph.checkpointer
        storage = {thread: dict(spaces) for thread, spaces in saver.storage.items()}
        saved = agent.config, storage, dict(saver.writes), dict(saver.blobs)
    executor_ledger.start_worker(shop)
    decide(shop)
    sent = pickle.dumps((kind.__name__, executor_ledger.url, saved))
    done = subprocess.run([sys.executable, "-c", RESUME], input=sent, capture_output=True)
    assert done.stdout.decode().strip() == str(["succeeded"] * 3 + ["failed", "skipped"]), done.stderr.decode()
    assert orders(paid) == ["A", "slow", "C"]
