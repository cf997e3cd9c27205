"""Which calls are the same call."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from hashlib import sha256

import agents
import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool as langchain_tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic_ai import DeferredToolResults
from pydantic_ai.messages import ModelRequest, ModelResponse, ToolCallPart, ToolReturnPart, UserPromptPart

from executor.integrations import langgraph, openai_agents
from tests.integrations.agents_under_test import LangGraph, OpenAIAgents, PydanticAI
from tests.integrations.test_order import DECISION, OPTIONS, orders, response
from tests.integrations.test_particulars import run_node

BEEP = [("call_0", "beep", {})]


@pytest.fixture
def beeps(shop):
    """A repeatable effect, so that only its key can keep it from running again."""
    made = []

    @shop.tool(effect="external", repeatable=True)
    def beep():
        made.append("beep")
        return len(made)

    return made


def test_agents_that_each_send_call_0_do_not_collide_and_each_retry_replays(kind, shop, paid, beeps):
    def run(job):
        agent = kind(asynchronous=False)
        agent.guarded(shop)
        agent.prompt, calls = job
        agent.run("req-1", calls)
        return agent.answers

    jobs = [("Same", response("A")), ("Same", response("B")), ("First", BEEP), ("Second", BEEP)]
    with ThreadPoolExecutor(4) as pool:
        first, again = list(pool.map(run, jobs)), list(pool.map(run, jobs))
    assert (first, sorted(orders(paid)), len(beeps)) == (again, ["A", "B"], 2)


@pytest.mark.parametrize("kind", [OpenAIAgents, PydanticAI])
def test_one_agent_that_is_used_as_a_tool_twice_acts_twice(kind, shop, beeps):
    inner, outer = kind(asynchronous=True), kind(asynchronous=True)
    inner.guarded(shop)
    if kind is OpenAIAgents:

        async def quoted(result):
            return json.dumps(result.final_output)

        outer.build([inner.agent.as_tool("ask", "Ask.", custom_output_extractor=quoted)])
    else:

        async def ask(input: str) -> str:
            return json.dumps((await inner.agent.run(input, deps="req-1")).output)

        outer.plain(ask)
    for _ in range(2):
        inner.script = [BEEP, [], BEEP, []]
        outer.run("req-1", [("a", "ask", {"input": "Beep."})], [("b", "ask", {"input": "Beep."})])
        assert len(beeps) == 2


def test_openai_agents_resumes_agents_that_are_used_as_tools(shop, paid):
    async def quoted(result):
        return json.dumps(result.final_output)

    shop.policy.add(principal="*", tool="refund", decision="approve", when="args.order_id != 'C'")
    inner, outer = OpenAIAgents(asynchronous=True), OpenAIAgents(asynchronous=True)
    inner.guarded(shop)
    inner.agent.name, inner.script = "Inner", [response("A", "B")]
    ask = inner.agent.as_tool("ask", "Ask.", custom_output_extractor=quoted)
    outer.build([ask, *openai_agents.tools(shop, **OPTIONS)])
    outer.run("req-1", [("ask", "ask", {"input": "Go."}), *response("C")])
    for made in ([], ["A"]):
        assert (outer.paused, orders(paid)) == (True, made)
        [held] = openai_agents.release(outer.result.to_state(), outer.context)
        shop.approve(held.reference, **DECISION)
        outer.resume()
    assert (outer.paused, orders(paid)) == (False, ["A", "B", "C"])


def test_langgraph_subgraphs_that_send_the_same_call_each_act_and_resume(shop, beeps):
    @langchain_tool
    def ask() -> str:
        """Pauses the node, which then runs again."""
        return interrupt("Go on?")

    calls = [{"id": f"call_{at}", "name": name, "args": {}} for at, name in enumerate(["beep", "ask"])]
    inner = StateGraph(MessagesState).add_node("tools", ToolNode([ask, *langgraph.tools(shop, **OPTIONS)]))
    inner.add_node("model", lambda state: {"messages": [AIMessage("", tool_calls=calls)]})
    inner.add_edge(START, "model").add_edge("model", "tools")
    outer = StateGraph(MessagesState).add_node("inner", inner.compile())
    outer.add_conditional_edges(START, lambda state: [Send("inner", state)] * 2)
    agent = LangGraph(asynchronous=False)
    agent.build([])
    agent.graph = outer.compile(checkpointer=agent.graph.checkpointer)
    agent.run("req-1")
    agent.go(Command(resume={pause.id: "Yes." for pause in agent.result["__interrupt__"]}))
    assert (agent.paused, len(beeps), len(list(shop.outcomes()))) == (False, 2, 2)


@pytest.mark.parametrize("call_id", ["call_0", ""])
def test_a_poll_under_a_reused_or_missing_id_is_fresh(agent, shop, call_id):
    ticks = iter(range(10))
    shop.tool(effect="read", name="poll")(lambda: next(ticks))
    agent.guarded(shop)
    if isinstance(agent, PydanticAI) and not call_id:
        call_id = "none"  # its models give an ID to a call that has none
    agent.run("req-1", *[[(call_id, "poll", {})]] * 3)
    assert agent.answers == [0, 1, 2]


def test_a_poll_is_fresh_when_the_history_keeps_no_earlier_response(shop, paid):
    call = {"id": "call_0", "name": "count_refunds", "args": {}}
    for step in range(3):
        assert run_node(shop, AIMessage("", id=f"message-{step}", tool_calls=[call]))[0].content == str(step)
        paid.append("one more")


def test_langgraph_cannot_change_a_call_that_the_ledger_has(shop, paid):
    for order in "AB":
        call = {"id": "call_0", "name": "refund", "args": {"order_id": order}}
        [answer] = run_node(shop, AIMessage("", id="message", tool_calls=[call]))
    assert (json.loads(answer.content)["status"], orders(paid)) == ("conflict", ["A"])


def test_pydantic_ai_resumes_from_a_history_that_was_trimmed(shop, beeps):
    shop.policy.add(principal="*", tool="beep", decision="approve")
    agent = PydanticAI(asynchronous=False)
    agent.guarded(shop)
    agent.run("req-1", BEEP)
    shop.approve(next(shop.outcomes()).reference, **DECISION)
    history = [ModelRequest([UserPromptPart("A summary.")]), *agent.result.all_messages()[1:]]
    agent.go(message_history=history, deferred_tool_results=DeferredToolResults(approvals={"call_0": True}))
    assert (agent.answers, len(list(shop.outcomes()))) == ([1], 1)


def _hash(*parts):
    return sha256(json.dumps(parts, separators=(",", ":")).encode()).hexdigest()[:32]


def store_as_first_released(shop, call_id, *marks):
    """Release 0.1 sent each call alone, with a `turn` only once an ID had been reused."""
    turn = int(_hash("value", marks)[:13], 16) if marks else None
    item = {"type": "function_call", "call_id": call_id or "x", "name": "beep", "arguments": "{}"}
    [one] = shop.execute([item], request_id="req-1", principal="bot", turn=turn).outcomes
    parts = None, "bot", "req-1", turn, call_id or None, None if call_id else 0
    key = "op_" + _hash("request", "req-1")[:8] + _hash("call", *parts)[:24]
    assert one.reference == key or not call_id
    if not call_id:  # `execute` no longer derives this key
        shop.engine.database.run("UPDATE executor.calls SET ref = $1 WHERE ref = $2", key, one.reference)


def test_a_key_of_the_first_release_replays(agent, shop, paid, beeps):
    store_as_first_released(shop, "call_0")
    agent.guarded(shop)
    agent.run("req-1", [*BEEP, ("call_1", "refund", {"order_id": "A"})])
    assert (agent.answers[0], len(beeps), orders(paid)) == (1, 1, ["A"])
    agent.run("req-1", response("B"))
    assert orders(paid) == ["A", "B"]


@pytest.mark.parametrize(
    ("ids", "stored"),
    [([[""]], [""]), ([["c"], ["c"]], ["c", 2, "m1", None]), ([["c", "c"]], ["c", 2, "m0", 1])],
    ids=["missing", "reused", "shared"],
)
def test_langgraph_keys_of_the_first_release_replay(shop, beeps, ids, stored):
    store_as_first_released(shop, *stored)
    history = []
    for at, (*reads, last) in enumerate(ids):
        calls = [{"id": id_, "name": "count_refunds", "args": {}} for id_ in reads]
        history.append(AIMessage("", id=f"m{at}", tool_calls=[*calls, {"id": last, "name": "beep", "args": {}}]))
    assert (run_node(shop, history)[-1].content, len(beeps)) == ("1", 1)


def test_pydantic_ai_keys_of_the_first_release_replay(shop, beeps):
    when = datetime(2026, 1, 1, tzinfo=UTC)
    store_as_first_released(shop, "c", 2, when.isoformat())
    history = [
        ModelRequest([UserPromptPart("Go.")]),
        ModelResponse([ToolCallPart("count_refunds", "{}", "c")]),
        ModelRequest([ToolReturnPart("count_refunds", "0", "c")]),
        ModelResponse([ToolCallPart("beep", "{}", "c")], timestamp=when),
    ]
    agent = PydanticAI(asynchronous=False)
    agent.guarded(shop)
    agent.request_id = "req-1"
    agent.go(message_history=history, deferred_tool_results=DeferredToolResults(approvals={"c": True}))
    assert (agent.answers, len(beeps)) == ([0, 1], 1)


def test_openai_agents_tools_can_be_called_by_other_code(shop, paid):
    [refund] = openai_agents.tools(shop, only=["refund"], **OPTIONS)
    text = '{"order_id": "A"}'
    context = agents.tool_context.ToolContext(None, tool_name="refund", tool_call_id="c", tool_arguments=text)
    first, again = (asyncio.run(refund.on_invoke_tool(context, text)) for _ in range(2))
    assert (first, orders(paid)) == (again, ["A"])


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_rerun_of_a_whole_graph_replays_each_run_of_its_subgraphs(shop, beeps, asynchronous):
    call = {"id": "call_0", "name": "beep", "args": {}}
    inner = StateGraph(MessagesState).add_node("tools", ToolNode(langgraph.tools(shop, **OPTIONS)))
    inner.add_node("model", lambda state: {"messages": [AIMessage("", tool_calls=[call])]})
    inner = inner.add_edge(START, "model").add_edge("model", "tools").compile()
    visits = []

    def twice(state):
        visits.append([inner.invoke(state), inner.invoke(state)])

    middle = StateGraph(MessagesState).add_node("twice", twice).add_edge(START, "twice")
    middle.add_conditional_edges("twice", lambda state: "twice" if len(visits) % 2 else END)
    outer = StateGraph(MessagesState).add_node("inner", inner).add_node("middle", middle.compile())
    outer.add_conditional_edges(START, lambda state: [Send(node, state) for node in ("inner", "inner", "middle")])
    agent = LangGraph(asynchronous)
    agent.build([])
    agent.graph = outer.compile(checkpointer=agent.graph.checkpointer)
    for _ in range(2):
        agent.run("req-1")
        assert len(beeps) == 6


@pytest.mark.parametrize("kind", [PydanticAI, LangGraph])
def test_a_later_response_is_no_retry_when_ids_restart_and_the_history_is_trimmed(kind, shop):
    door = []

    @shop.tool(effect="idempotent", repeatable=True)
    def set_lock(locked: bool):
        door.append(locked)
        return {"locked": locked}

    agent = kind(asynchronous=False)
    agent.forgets = True
    agent.guarded(shop)
    agent.run("req-1", *[[("call_0", "set_lock", {"locked": locked})] for locked in (True, False, True)])
    assert (agent.answers[-1], door) == ({"locked": True}, [True, False, True])


def test_a_retry_of_the_node_around_a_subgraph_replays(shop, beeps):
    call = {"id": "call_0", "name": "beep", "args": {}}
    inner = StateGraph(MessagesState).add_node("tools", ToolNode(langgraph.tools(shop, **OPTIONS)))
    inner.add_node("model", lambda state: {"messages": [AIMessage("", tool_calls=[call])]})
    inner = inner.add_edge(START, "model").add_edge("model", "tools").compile()
    errors = [ConnectionError()]

    def delegate(state):
        inner.invoke(state)
        if errors:
            raise errors.pop()

    outer = StateGraph(MessagesState).add_node(delegate, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    outer.add_edge(START, "delegate").compile().invoke({"messages": [("user", "Beep.")]})
    assert (errors, len(beeps)) == ([], 1)
