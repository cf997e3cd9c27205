"""Formats that we don't read are refused by name, and never taken for an answer with no calls."""

import json

import pytest
from google.genai import interactions
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, AIMessageChunk, convert_to_openai_messages, message_to_dict

from executor import convert
from executor.errors import InvalidRequest
from tests.formats.wire import PAY, chunk, envelope, framed, item, read, refusal, said

CALL = {"name": "pay", "args": {"n": 1}, "id": "a"}
CHAT = item("chat", *PAY)
STEP = {"type": "function_call", "id": "a", "name": "pay", "arguments": {"n": 1}}
TOOL_USE = {"toolUse": {"toolUseId": "a", "name": "pay", "input": {"n": 1}}}


def assistant(**fields):
    return {"role": "assistant", "content": "On it.", **fields}


def is_refused_as(name, response):
    error = refusal(response)
    return error.code == "unknown_format" and name in error.message.partition(". ")[0]


@pytest.mark.parametrize("kind", [AIMessage, AIMessageChunk])
@pytest.mark.parametrize("content", ["", [{"type": "text", "text": "On it."}]])
def test_a_langchain_message_is_refused_in_every_form(kind, content):
    message = kind(content, tool_calls=[CALL])
    dumps = (message.model_dump(), message.model_dump(exclude_unset=True), message_to_dict(message), dumpd(message))
    for form in (message, [message], [message, message], message.tool_calls, message.content_blocks, *dumps):
        assert is_refused_as("LangChain", form)
    assert is_refused_as("LangChain", message.model_dump_json())
    assert read(convert_to_openai_messages(message)) == [("pay", {"n": 1})]


def test_an_interaction_is_refused_whole_streamed_or_as_its_steps():
    whole = interactions.Interaction(id="i", status="requires_action", steps=[STEP])
    events = [{"event_type": "step.start", "index": 0, "step": STEP}, {"event_type": "step.stop", "index": 0}]
    for form in (whole, whole.model_dump(), whole.steps, whole.steps[0], json.dumps([STEP]), events):
        assert is_refused_as("Interactions", form)
    with pytest.raises(InvalidRequest, match="Interactions"):
        convert.transcript([STEP], to="chat")


def test_converse_is_refused_whole_streamed_or_bare():
    message = {"role": "assistant", "content": [{"text": "On it."}, TOOL_USE]}
    events = [{"messageStart": {"role": "assistant"}}, {"contentBlockStart": {"start": TOOL_USE}}]
    for form in ({"output": {"message": message}, "stopReason": "tool_use"}, message, message["content"], events):
        assert is_refused_as("Converse", form)


@pytest.mark.parametrize(
    ("name", "response"),
    [
        ("toolCalls", assistant(toolCalls=[CHAT])),
        ("toolCalls", assistant(content=[said("anthropic", "On it.")], toolCalls=[CHAT])),
        ("toolCalls", {"choices": [{"message": assistant(toolCalls=[CHAT]), "finishReason": "tool_calls"}]}),
        ("toolCalls", framed("chat", [chunk(toolCalls=[CHAT])])),
        ("toolCalls", {"text": "On it.", "toolCalls": [CALL], "finishReason": "stop"}),
        ("toolCalls", {"text": "On it.", "toolCalls": [CALL]}),
        ("tool_calls", {"choices": [{"message": assistant(), "tool_calls": [CHAT], "finish_reason": "stop"}]}),
        ("tool_calls", envelope("responses", [said("responses", "On it.") | {"tool_calls": [CHAT]}])),
        ("tool_calls", {"role": "model", "parts": [{"text": "On it."}], "tool_calls": [CHAT]}),
        ("functionCall", assistant(functionCall=CHAT["function"])),
        ("additional_kwargs", assistant(additional_kwargs={"tool_calls": [CHAT]})),
        ("actions", assistant(actions=[CALL])),
        ("functionCalls", [{"text": "On it."}, {"toolCall": {"functionCalls": [CALL]}}]),
        ("toolCall", assistant(content=[{"type": "toolCall", "id": "a", "name": "pay", "arguments": {}}])),
        ("tool-pay", {"role": "assistant", "parts": [{"type": "tool-pay", "toolCallId": "a", "input": {}}]}),
        ("tool-call", {"parts": [{"part_kind": "tool-call", "tool_name": "pay", "args": {}}]}),
        ("a call", assistant(tool_calls=[{"id": "a", "name": "pay", "arguments": "{}"}])),
    ],
)
def test_calls_under_a_name_that_we_do_not_read_refuse_the_response(name, response):
    assert is_refused_as(name, response)


def test_what_only_resembles_a_call_is_read_as_before():
    ran = [{"type": "function", "name": "search", "arguments": "{}", "output": "Found."}]
    assert read(assistant(executed_tools=ran, parsed=CALL, toolCalls=[], name="bot")) == []
    assert read(envelope("responses", []) | {"parallel_tool_calls": True, "max_tool_calls": 3, "tools": [CALL]}) == []
