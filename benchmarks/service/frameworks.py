"""An agent's run of one tool call, with our adapter and with the framework's own tool. The model is scripted."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain_core.messages import AIMessage
from langchain_core.tools import tool as langchain_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from benchmarks.service import shop
from benchmarks.service.timing import each, in_turns
from benchmarks.speed import work
from executor.integrations import langgraph, openai_agents
from executor.integrations.pydantic_ai import toolset

RUNS = work.sized(150)
OPTIONS: dict[str, Any] = {"principal": "bot", "only": ["refund"]}

Run = Callable[[str], Awaitable[object]]  # the order is the prompt, and the request's ID


def refund(order: str, note: str = "") -> dict[str, str]:
    """Refund an order."""
    return work.append_line(order, note)


def with_openai_agents(guarded: bool) -> Run:
    def respond(call: Any) -> list[Any]:
        if len(call.input) > 1:
            return [assistant_message("Done")]
        return [function_call("refund", json.dumps({"order": call.input[0]["content"]}), call_id="call_0")]

    if guarded:
        tools = openai_agents.tools(shop.app, request_id=lambda run: run.context, **OPTIONS)
    else:
        tools = [agents.function_tool(refund)]
    agent = agents.Agent(name="Support", model=ScriptedModel([ModelStep.respond(respond)] * 2 * RUNS), tools=tools)
    config = agents.RunConfig(tracing_disabled=True)
    return lambda order: agents.Runner.run(agent, order, context=order, run_config=config)


def with_pydantic_ai(guarded: bool) -> Run:
    async def respond(messages: list[Any], info: object) -> ModelResponse:
        call = ToolCallPart("refund", json.dumps({"order": messages[0].parts[0].content}), "call_0")
        return ModelResponse([TextPart("Done") if len(messages) > 1 else call])

    if guarded:
        tools = {"toolsets": [toolset(shop.app, request_id=lambda run: run.deps, **OPTIONS)]}
    else:
        tools = {"tools": [refund]}
    agent = pydantic_ai.Agent(FunctionModel(respond), **tools)
    return lambda order: agent.run(order, deps=order)


def with_langgraph(guarded: bool) -> Run:
    async def respond(state: MessagesState) -> dict[str, Any]:
        prompt, *later = state["messages"]
        call = {"id": "call_0", "name": "refund", "args": {"order": prompt.content}}
        return {"messages": [AIMessage("Done") if later else AIMessage("", tool_calls=[call])]}

    if guarded:
        tools = langgraph.tools(shop.app, request_id=lambda run: run.context["id"], **OPTIONS)
    else:
        tools = [langchain_tool(refund)]
    graph = StateGraph(MessagesState).add_node("model", respond).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    compiled = graph.compile()
    return lambda order: compiled.ainvoke({"messages": [("user", order)]}, context={"id": order})


FRAMEWORKS = {"OpenAI Agents": with_openai_agents, "Pydantic AI": with_pydantic_ai, "LangGraph": with_langgraph}


async def main() -> None:
    for name, build in FRAMEWORKS.items():
        sides = {"with us": each(build(True), work.orders(RUNS)), "without": each(build(False), work.orders(RUNS))}
        for step in in_turns(f"An agent's run of one call, {name}", sides):
            await step()


if __name__ == "__main__":
    shop.prepare()
    asyncio.run(main())
