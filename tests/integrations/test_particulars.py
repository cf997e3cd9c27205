"""What differs between the frameworks."""

import asyncio

import agents
import pytest
from langchain_core.messages import AIMessage, AIMessageChunk
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import RetryPolicy
from pydantic_ai import Agent, ToolApproved
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from executor.errors import InvalidRequest, InvalidResponse
from executor.integrations import langgraph, openai_agents
from executor.integrations.pydantic_ai import toolset
from tests.integrations.agents_under_test import LangGraph, OpenAIAgents, PydanticAI

DECISION = {"actor": "operator", "reason": "Checked."}
COUNT = [("call_0", "count_refunds", {})]
with_history = pytest.mark.parametrize("kind", [PydanticAI, LangGraph])


def refund(order_id, call_id="call_0"):
    return [(call_id, "refund", {"order_id": order_id})]


def guarded(kind, shop, held=False):
    if held:
        shop.policy.add(principal="*", tool="refund", decision="approve")
    agent = kind(asynchronous=False)
    agent.guarded(shop)
    return agent


def run_node(shop, message, key="messages", retry=None, around=lambda node: node, **options):
    tools = langgraph.tools(shop, request_id=lambda run: "req-1", principal="bot", **options)
    graph = StateGraph(dict).add_node("tools", around(ToolNode(tools, messages_key=key)), retry_policy=retry)
    return (
        graph.add_edge(START, "tools").compile().invoke({key: message if isinstance(message, list) else [message]})[key]
    )


@pytest.mark.parametrize("make", [openai_agents.tools, toolset, langgraph.tools])
@pytest.mark.parametrize("options", [{}, {"request_id": "always-the-same"}])
def test_a_request_id_is_required_and_cannot_be_a_constant(shop, make, options):
    with pytest.raises(InvalidRequest, match="request_id= must be a function"):
        make(shop, principal="bot", **options)


@with_history
def test_ids_that_restart_in_each_response_are_separate_calls_across_a_pause(kind, shop, paid):
    agent = guarded(kind, shop, held=True)
    agent.run("req-1", COUNT, refund("A"), COUNT)
    [held] = shop.outcomes(status="awaiting_approval")
    assert held.reference in str(agent.result)
    shop.approve(held.reference, **DECISION)
    agent.resume()
    assert (agent.answers[0], agent.answers[2], paid) == (0, 1, [("A", 100)])
    assert [one.status for one in shop.outcomes()] == ["succeeded"] * 3


def test_pydantic_ai_tells_restarted_ids_apart_in_a_trimmed_history(shop, paid):
    agent = PydanticAI(asynchronous=False)
    tools = toolset(shop, request_id=lambda run: run.deps, principal="bot")
    window = ProcessHistory(lambda messages: messages[:1] + messages[1:][-2:])
    agent.build(toolsets=[tools], capabilities=[window])
    agent.run("req-1", COUNT, COUNT, refund("A"), COUNT)
    assert (agent.answers, paid) == ([1], [("A", 100)])


def test_langgraph_tells_restarted_ids_apart_in_a_trimmed_history(shop, paid):
    call = {"id": "call_0", "name": "count_refunds", "args": {}}
    for step in range(3):
        window = [AIMessage("", id=f"message-{at}", tool_calls=[call]) for at in (step, step + 1)]
        assert run_node(shop, window)[0].content == str(step)
        paid.append("one more")


def test_pydantic_ai_streams_with_the_same_rules(shop, paid):
    texts = ['{"order_id": "A"}', '{"order_id": "B"}', '{"order_id": "C", "order_id": "D"}']

    async def stream(messages, info):
        yield {0: DeltaToolCall("refund", texts.pop(0), tool_call_id="call_0")} if texts else "Done"

    async def main():
        tools = toolset(shop, request_id=lambda run: "req-1", principal="bot")
        async with Agent(FunctionModel(stream_function=stream), toolsets=[tools]).run_stream("Go") as run:
            return await run.get_output()

    assert (asyncio.run(main()), paid) == ("Done", [("A", 100), ("B", 100)])


def test_openai_agents_streams_with_the_same_rules(shop, paid):
    agent = guarded(OpenAIAgents, shop)
    agent.script = [refund("A", "a"), refund("A", "b")]

    async def main():
        run = agents.Runner.run_streamed(agent.agent, "Go", context={"id": "req-1"})
        async for _ in run.stream_events():
            pass
        return run.final_output

    assert (asyncio.run(main()), paid) == ("Done", [("A", 100)])


@with_history
def test_a_response_that_was_cut_short_runs_nothing(kind, shop, paid):
    agent = guarded(kind, shop)
    agent.finish_reason = "length"
    with pytest.raises(InvalidResponse):
        agent.run("req-1", refund("A"))
    assert paid == []


@with_history
def test_a_call_over_its_budget_pauses_too(kind, shop, paid):
    shop.policy.add(principal="*", tool="refund", decision="allow", limit=1, per="1h", over="approve")
    agent = guarded(kind, shop)
    agent.run("req-1", refund("A"), refund("B"))
    assert (agent.paused, paid) == (True, [("A", 100)])


@pytest.mark.parametrize(
    ("kind", "field", "marks"),
    [(PydanticAI, "outcome", ["failed", "success", "success"]), (LangGraph, "status", ["error", "success", "success"])],
)
def test_a_failure_is_marked_and_a_duplicate_of_a_success_is_not(kind, field, marks, shop):
    agent = guarded(kind, shop)
    agent.run("req-1", refund("closed"), refund("A"), refund("A"))
    assert [getattr(one, field) for one in agent.returns] == marks


def test_pydantic_ai_runs_side_effects_in_the_order_proposed(shop, paid):
    agent = guarded(PydanticAI, shop)
    agent.run("req-1", [*refund("A", "a"), *refund("B", "b"), *COUNT, *refund("C", "c")])
    assert (agent.answers[2], [order for order, _ in paid]) == (2, ["A", "B", "C"])


def test_pydantic_ai_cannot_change_the_arguments_that_the_ledger_approved(shop, paid):
    agent = guarded(PydanticAI, shop, held=True)
    agent.run("req-1", refund("A"))
    shop.approve(next(shop.outcomes()).reference, **DECISION)
    agent.resume(verdict=ToolApproved(override_args={"order_id": "B"}))
    assert (agent.answers[0]["status"], paid) == ("conflict", [])


def test_langgraph_retrying_its_node_does_not_pay_again(shop, paid):
    tries = []

    def flaky(node):
        def run(state, config):
            tries.append(node.invoke(state, config))
            if len(tries) == 1:
                raise ConnectionError
            return tries[-1]

        return run

    message = AIMessage("", tool_calls=[{"id": "call_0", "name": "refund", "args": {"order_id": "A"}}])
    run_node(shop, message, retry=RetryPolicy(initial_interval=0, jitter=False), around=flaky)
    first, second = (one["messages"][0].content for one in tries)
    assert (first, paid) == (second, [("A", 100)])


@pytest.mark.parametrize("call_id", ["call_0", ""])
def test_langgraph_calls_that_share_an_id_or_have_none_each_run(shop, paid, call_id):
    agent = guarded(LangGraph, shop)
    for _ in range(2):
        agent.run("req-1", refund("A", call_id) + refund("B", call_id))
    assert sorted(paid) == [("A", 100), ("B", 100)]


CUT = '{"order_id": "A", "cents": 12'
REPAIRED = [{"id": "c", "name": "refund", "args": {"order_id": "A", "cents": 12}}]


@pytest.mark.parametrize(
    "message",
    [
        AIMessageChunk("", tool_call_chunks=[{"id": "c", "name": "refund", "args": CUT, "index": 0}]),
        AIMessage([{"type": "tool_use", "id": "c", "partial_json": CUT}], tool_calls=REPAIRED),
        AIMessage([{"type": "function_call", "id": "fc", "call_id": "c", "arguments": CUT}], tool_calls=REPAIRED),
    ],
)
def test_langgraph_does_not_run_json_that_langchain_closed(shop, paid, message):
    assert message.tool_calls[0]["args"]["cents"] == 12
    [answer] = run_node(shop, message)
    assert ('"rejected"' in answer.content, paid) == (True, [])


def test_langgraph_runs_an_edited_call_as_edited(shop, paid):
    raw = {"id": "c", "function": {"name": "refund", "arguments": '{"order_id": "A", "cents": 9000}'}}
    run_node(shop, AIMessage("", tool_calls=REPAIRED, additional_kwargs={"tool_calls": [raw]}))
    assert paid == [("A", 12)]


def test_langgraph_must_be_able_to_find_the_call(shop, paid):
    message = AIMessage("", tool_calls=REPAIRED)
    with pytest.raises(InvalidRequest, match="Pass messages_key="):
        run_node(shop, message, "history")
    with pytest.raises(InvalidRequest, match="through a ToolNode"):
        langgraph.tools(shop, request_id=lambda run: "req-1", principal="bot")[0].invoke({"order_id": "A"})
    run_node(shop, message, "history", messages_key="history")
    assert paid == [("A", 12)]


def test_openai_agents_release_leaves_other_tools_pauses_alone(shop, paid):
    @agents.function_tool(needs_approval=True)
    def delete_account() -> str:
        paid.append("deleted")
        return "{}"

    agent = guarded(OpenAIAgents, shop, held=True)
    agent.agent.tools.append(delete_account)
    agent.run("req-1", [*refund("A"), ("call_1", "delete_account", {})])
    agent.resume()
    [held] = agent.waiting
    shop.approve(held.reference, **DECISION)
    agent.resume()
    assert ([item.name for item in agent.result.interruptions], paid) == (["delete_account"], [("A", 100)])


def test_openai_agents_guardrails_see_a_call_before_the_ledger_does(shop):
    agent = guarded(OpenAIAgents, shop, held=True)
    refusal = agents.ToolGuardrailFunctionOutput.reject_content('"no"')
    agent.agent.tools[0].tool_input_guardrails = [agents.ToolInputGuardrail(lambda data: refusal)]
    agent.run("req-1", refund("A"))
    assert (agent.answers, list(shop.outcomes())) == (["no"], [])


def test_openai_agents_asks_nobody_to_approve_ambiguous_arguments(shop, paid):
    agent = guarded(OpenAIAgents, shop, held=True)
    agent.run("req-1", [("call_0", "refund", '{"order_id": "A", "cents": 5, "cents": 500}')])
    assert (agent.paused, agent.answers[0]["status"], paid) == (False, "rejected", [])


def test_openai_agents_tells_the_model_of_a_call_held_by_its_budget(shop, paid):
    shop.policy.add(principal="*", tool="refund", decision="allow", limit=1, per="1h", over="approve")
    agent = guarded(OpenAIAgents, shop)
    agent.run("req-1", refund("A", "a"), refund("B", "b"))
    assert (agent.answers[1]["status"], paid) == ("awaiting_approval", [("A", 100)])
