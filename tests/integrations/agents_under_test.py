"""Each real framework with a scripted model, behind one interface.

A script is a list of responses, each a list of (call ID, tool, arguments) or an exception. When it is used up, the
model says "Done".
"""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.output_parsers.openai_tools import parse_tool_call
from langchain_core.tools import tool as langchain_tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from executor.integrations import langgraph, openai_agents
from executor.integrations.pydantic_ai import toolset


class Framework:
    """`run` starts a request and `resume` goes on from its saved pause. Both leave `answers` and `paused`."""

    prompt = "Refund it."
    forgets = False  # the history is trimmed to the prompt before each response

    def __init__(self, asynchronous):
        self.asynchronous = asynchronous
        self.script = []

    def next_response(self):
        step = self.script.pop(0) if self.script else []
        if isinstance(step, Exception):
            raise step
        return [(id_, name, raw if isinstance(raw, str) else json.dumps(raw)) for id_, name, raw in step]

    def call(self, blocking, coroutine, *arguments, **keywords):
        if self.asynchronous:
            return asyncio.run(coroutine(*arguments, **keywords))
        with ThreadPoolExecutor(1) as pool:  # `run_sync` leaves an event loop on its thread
            return pool.submit(blocking, *arguments, **keywords).result()


class OpenAIAgents(Framework):
    at_once = None

    def plain(self, function):
        self.build([agents.function_tool(function)])

    def guarded(self, app, **options):
        self.build(openai_agents.tools(app, request_id=lambda run: run.context["id"], **{"principal": "bot"} | options))

    def build(self, tools):
        def respond(call):
            self.shown = {tool.name: tool.params_json_schema for tool in call.tools}
            self.answers = [json.loads(item["output"]) for item in call.input if "output" in item]
            calls = [function_call(name, text, call_id=id_) for id_, name, text in self.next_response()]
            return calls or [assistant_message("Done")]

        model = ScriptedModel([ModelStep.respond(respond) for _ in range(20)])
        self.agent = agents.Agent(name="Support", model=model, tools=tools)

    def run(self, request_id, *script):
        self.script, self.context = list(script), {"id": request_id}
        self.go(self.prompt, context=self.context)

    def resume(self, insisting=False):
        state = asyncio.run(agents.RunState.from_string(self.agent, self.result.to_state().to_string()))
        for item in state.get_interruptions() if insisting else ():
            state.approve(item)
        self.waiting = self.call(openai_agents.release, openai_agents.arelease, state, self.context)
        self.go(state)

    def go(self, start, **more):
        limit = agents.ToolExecutionConfig(max_function_tool_concurrency=self.at_once)
        config = agents.RunConfig(tracing_disabled=True, tool_execution=limit)
        runner = agents.Runner
        self.result = self.call(runner.run_sync, runner.run, self.agent, start, run_config=config, **more)
        self.paused = bool(self.result.interruptions)


class PydanticAI(Framework):
    finish_reason = None

    def plain(self, function):
        self.build(tools=[function])

    def guarded(self, app, **options):
        self.build(toolsets=[toolset(app, request_id=lambda run: run.deps, **{"principal": "bot"} | options)])

    def build(self, **tools):
        def respond(messages, info):
            self.shown = {tool.name: tool.parameters_json_schema for tool in info.function_tools}
            self.returns = [part for one in messages for part in one.parts if isinstance(part, ToolReturnPart)]
            self.answers = [json.loads(part.content) for part in self.returns]
            calls = [ToolCallPart(name, text, id_) for id_, name, text in self.next_response()]
            return ModelResponse(calls or [TextPart("Done")], finish_reason=self.finish_reason)

        output = [str, pydantic_ai.DeferredToolRequests]
        if self.forgets:
            tools["capabilities"] = [ProcessHistory(lambda messages: messages[:1] if self.script else messages)]
        self.agent = pydantic_ai.Agent(FunctionModel(respond), output_type=output, **tools)

    def run(self, request_id, *script):
        self.script, self.request_id = list(script), request_id
        self.go(self.prompt)

    def resume(self, insisting=False, verdict=True):
        history = ModelMessagesTypeAdapter.validate_json(self.result.all_messages_json())
        approvals = {call.tool_call_id: verdict for call in self.result.output.approvals}
        self.go(message_history=history, deferred_tool_results=pydantic_ai.DeferredToolResults(approvals=approvals))

    def go(self, *prompt, **more):
        self.result = self.call(self.agent.run_sync, self.agent.run, *prompt, deps=self.request_id, **more)
        self.paused = isinstance(self.result.output, pydantic_ai.DeferredToolRequests)


class LangGraph(Framework):
    finish_reason = None
    threads = count()
    at_once = None
    singly = False  # each call is a task of its own, as in LangChain's `create_agent`

    def plain(self, function):
        self.build([langchain_tool(function)])

    def guarded(self, app, **options):
        self.build(langgraph.tools(app, request_id=lambda run: run.context["id"], **{"principal": "bot"} | options))

    def build(self, tools, **node_options):
        def respond(state):
            self.shown = {tool.name: convert_to_openai_tool(tool)["function"]["parameters"] for tool in tools}
            self.returns = [message for message in state["messages"] if isinstance(message, ToolMessage)]
            self.answers = [json.loads(message.content) for message in self.returns]
            raw = [
                {"id": id_, "function": {"name": name, "arguments": text}} for id_, name, text in self.next_response()
            ]
            message = AIMessage(
                "" if raw else "Done",
                tool_calls=[parse_tool_call(call, partial=True) for call in raw],  # as it reads a stream
                additional_kwargs={"tool_calls": raw},
                response_metadata={"finish_reason": self.finish_reason},
            )
            forgotten = state["messages"][1:] if self.forgets else []
            return {"messages": [*(RemoveMessage(one.id) for one in forgotten), message]}

        def route(state):
            calls = state["messages"][-1].tool_calls
            return [Send("tools", [call]) for call in calls] if self.singly and calls else tools_condition(state)

        graph = StateGraph(MessagesState).add_node("model", respond).add_node("tools", ToolNode(tools, **node_options))
        graph.add_edge(START, "model").add_conditional_edges("model", route).add_edge("tools", "model")
        self.graph = graph.compile(checkpointer=InMemorySaver())

    def run(self, request_id, *script):
        self.script, self.context = list(script), {"id": request_id}
        self.config = {"configurable": {"thread_id": str(next(self.threads))}, "max_concurrency": self.at_once}
        self.go({"messages": [("user", self.prompt)]})

    def resume(self, insisting=False):
        self.go(Command(resume=True) if insisting else None)

    def go(self, start):
        self.result = self.call(self.graph.invoke, self.graph.ainvoke, start, self.config, context=self.context)
        self.paused = "__interrupt__" in self.result
