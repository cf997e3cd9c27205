"""The providers' own clients, fed from memory."""

import asyncio
import json

import anthropic
import httpx2
import openai
import pytest
from google.genai import types

from executor.calls import Answer, ToolSpec
from executor.formats import Accumulator, aparse, definitions, messages, parse, rebuild, results
from tests.formats.wire import (
    FALLBACK,
    LOOK,
    PAY,
    block_events,
    call_events,
    framed,
    ours,
    read,
    refusal,
    sse,
    stream,
    theirs,
    whole,
)

REQUESTS = {
    "responses": {"model": "m", "input": "Hi"},
    "chat": {"model": "m", "messages": []},
    "anthropic": {"model": "m", "messages": [], "max_tokens": 9},
}
each_client = pytest.mark.parametrize("format", REQUESTS)


def endpoint(format, events=None, *, is_async=False):
    def reply(request):
        if not json.loads(request.content).get("stream"):
            return httpx2.Response(200, json=whole(format, PAY, LOOK, text="On it."))
        body = sse(events or stream(format, PAY, LOOK, text="On it."))
        return httpx2.Response(200, text=body, headers={"content-type": "text/event-stream"})

    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=httpx2.MockTransport(reply))
    if format == "anthropic":
        return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(api_key="x", http_client=http).messages
    client = (openai.AsyncOpenAI if is_async else openai.OpenAI)(api_key="x", http_client=http)
    return client.responses if format == "responses" else client.chat.completions


def expected(format):
    return parse(whole(format, PAY, LOOK, text="On it."))


@each_client
def test_responses_streams_and_stream_helpers_read_as_the_json_does(format):
    api, request = endpoint(format), REQUESTS[format]
    assert parse(api.create(**request)) == expected(format)
    assert parse(api.create(**request, stream=True)) == expected(format)
    assert parse(api.stream(**request)) == expected(format)


@each_client
def test_async_streams_and_helpers_are_drained(format):
    async def both():
        api, request = endpoint(format, is_async=True), REQUESTS[format]
        return [await aparse(await api.create(**request, stream=True)), await aparse(api.stream(**request))]

    assert asyncio.run(both()) == [expected(format)] * 2


@each_client
def test_a_helpers_events_show_text_once_and_its_final_object_goes_back_clean(format):
    accumulator = Accumulator()
    final = {"responses": "get_final_response", "chat": "get_final_completion", "anthropic": "get_final_message"}
    with endpoint(format).stream(**REQUESTS[format]) as events:
        assert "".join(map(accumulator.add, events)) == "On it."
        proposal = parse(getattr(events, final[format])())
    assert parse(accumulator) == expected(format)
    assert proposal.calls == expected(format).calls
    assert not any(word in json.dumps(proposal.output) for word in ("parsed", "json_buf"))


@each_client
def test_a_cut_stream_is_refused_through_the_sdk_too(format):
    api = endpoint(format, stream(format, PAY)[:-1])
    assert refusal(api.create(**REQUESTS[format], stream=True)).code == "incomplete_response"
    assert refusal(api.stream(**REQUESTS[format])).code == "incomplete_response"


@each_client
def test_bare_sdk_messages_and_full_dumps_are_read(format):
    response = endpoint(format).create(**REQUESTS[format])
    if format == "chat":
        bare = [response.choices[0], response.choices[0].message, response.choices[0].message.tool_calls]
    else:
        bare = [response.output] if format == "responses" else [response.content]
        bare += [{"role": "assistant", "content": response.content}] if format == "anthropic" else []
    for form in (*bare, response.model_dump(), response.to_json()):
        assert parse(form).calls == expected(format).calls


def test_the_anthropic_beta_client_shows_whose_each_call_is():
    *cut, stop = call_events("anthropic", 1, ("cut", "pay", '{"n":8}'))
    other = theirs("anthropic", LOOK)
    events = [*call_events("anthropic", 0, ("declined", "pay", '{"n":9}')), *cut, stop | {"incomplete": True}]
    events += [*block_events(1, FALLBACK, []), *call_events("anthropic", 2, PAY), *block_events(3, other, [])]
    api, request = endpoint("anthropic", framed("anthropic", events))._client.beta.messages, REQUESTS["anthropic"]
    with api.stream(**request) as helper:
        final = helper.get_final_message()
    for form in (api.create(**request, stream=True), api.stream(**request), final):
        proposal = parse(form)
        assert (read(proposal), proposal.unanswered) == ([("pay", {"n": 1})], [other])
        assert proposal.output[0]["content"] == [FALLBACK, ours("anthropic", PAY), other]


def test_gemini_objects_and_their_snake_case_dumps_read_as_the_wire_does():
    wire = whole("gemini", ("a", "pay", '{"snake_key":null,"o":{"a_b":1}}'), text="On it.")
    wire["candidates"][0]["content"]["parts"][1]["thoughtSignature"] = "+/+/c2ln"
    response = types.GenerateContentResponse.model_validate(wire)
    candidate = response.candidates[0]
    for form in (response, response.model_dump(), candidate, candidate.content, candidate.content.parts, [response]):
        assert parse(form) == parse(wire)
    assert parse(response.model_dump_json()).calls == parse(wire).calls
    assert parse(response).output == [wire["candidates"][0]["content"]]


def test_gemini_sdk_streams_endings_and_nan_are_seen():
    def objects(*events):
        return map(types.GenerateContentResponse.model_validate, events)

    assert parse(objects(*stream("gemini", PAY, LOOK, text="On it."))) == expected("gemini")
    assert "MAX_TOKENS" in refusal(objects(*stream("gemini", PAY, ending="MAX_TOKENS"))).message
    assert read(objects(whole("gemini", ("a", "pay", '{"n":NaN}')))) == [("pay", "invalid_arguments")]


def test_the_gemini_sdk_takes_what_we_write():
    calls = expected("gemini").calls
    transcript = messages("gemini", rebuild("gemini", calls), results("gemini", [Answer(c, "1", False) for c in calls]))
    tools = definitions("gemini", [ToolSpec("pay", "Pay.", {"type": "object", "properties": {}})])
    for model, written in ((types.Content, transcript), (types.Tool, tools)):
        dumps = [
            model.model_validate(each).model_dump(mode="json", by_alias=True, exclude_none=True) for each in written
        ]
        assert dumps == written
