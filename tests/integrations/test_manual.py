"""Each page's examples, with a model that refunds what it is asked to."""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain_core.messages import AIMessage
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import executor
from tests.support.docs import blocks

call_ids = (f"call_{number}" for number in count())


def asked_for(text):
    found = re.match(r"Refund (\d+)\.00 on (\S+)\.", str(text))
    return found and {"order_id": found[2], "cents": int(found[1]) * 100}


def openai_model():
    def respond(call):
        order = asked_for(call.input[-1].get("content"))
        return [function_call("refund", order, call_id=next(call_ids)) if order else assistant_message("Done")]

    return ScriptedModel([ModelStep.respond(respond) for _ in range(6)])


def pydantic_model():
    def respond(messages, info):
        order = asked_for(messages[-1].parts[-1].content)
        return ModelResponse([ToolCallPart("refund", order, next(call_ids)) if order else TextPart("Done")])

    return FunctionModel(respond)


class ChatModel:
    def bind_tools(self, tools):
        return self

    def invoke(self, messages):
        order = asked_for(messages[-1].content)
        return AIMessage("Done", tool_calls=[{"id": next(call_ids), "name": "refund", "args": order}] if order else [])


@pytest.mark.parametrize(
    ("page", "model"), [("openai-agents", openai_model), ("pydantic-ai", pydantic_model), ("langgraph", ChatModel)]
)
def test_the_examples_run(page, model, executor_ledger, monkeypatch):
    real = executor.Executor
    monkeypatch.setattr(executor, "Executor", lambda: executor_ledger.use(real()))
    names = {"model": model()}
    with ThreadPoolExecutor(1) as pool:  # `run_sync` leaves an event loop on its thread
        pool.submit(exec, "\n".join(blocks(f"docs/{page}.md", "python")), names).result()
    assert names["refunds"] == ["ORDER-1001", "ORDER-1002"]
    assert [one.status for one in names["app"].outcomes()] == ["succeeded", "duplicate", "succeeded"]
