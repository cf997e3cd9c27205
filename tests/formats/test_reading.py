"""The forms that a response may come in, and the limits on it."""

import asyncio
import copy
import io
import itertools
import json
import subprocess
import sys

import pytest

from executor.calls import Limits
from executor.errors import InvalidResponse, LimitExceeded
from executor.formats import Accumulator, aparse, describe, parse
from tests.formats.wire import (
    FORMATS,
    LOOK,
    PAY,
    call_events,
    chunk,
    envelope,
    item,
    jsonl,
    read,
    refusal,
    sse,
    stream,
    whole,
    whole_text,
)

every_format = pytest.mark.parametrize("format", FORMATS)
PAID = [("pay", {"n": 1})]


def in_threes(body):
    return (body[start : start + 3] for start in range(0, len(body), 3))


FORMS = {
    "list": list,
    "iterator": iter,
    "JSON array": json.dumps,
    "JSON Lines": jsonl,
    "events": sse,
    "events with no last blank line": lambda events: sse(events).rstrip(),
    "events with a mark and CRLF": lambda events: sse(events).replace("\n", "\r\n").encode("utf-8-sig"),
    "lines with a mark and CRLF": lambda events: "\ufeff" + jsonl(events).replace("\n", "\r\n"),
    "UTF-16": lambda events: jsonl(events).encode("utf-16"),
    "open file": lambda events: io.StringIO(sse(events)),
    "chunks of bytes": lambda events: in_threes(sse(events).encode()),
    "chunks of one line": lambda events: in_threes(json.dumps(events)),
    "lines of bytes without ends": lambda events: [line for line in sse(events).encode().splitlines() if line],
    "lines without ends": lambda events: [line for line in sse(events).splitlines() if line] + ["data: [DONE]"],
}


@every_format
@pytest.mark.parametrize("form", FORMS)
def test_a_stream_reads_as_the_whole_response_in_every_form(format, form):
    events = stream(format, PAY, LOOK, text="On it.")
    assert parse(FORMS[form](events)) == parse(whole(format, PAY, LOOK, text="On it."))


@every_format
def test_bare_messages_lists_and_lone_items_are_read(format):
    proposal = parse(whole(format, PAY))
    lone = item(format, "a", "pay", {"n": 1})
    for bare in (proposal.output, proposal.output[0], lone, [lone], json.dumps(lone), iter([whole(format, PAY)])):
        assert (parse_result := parse(bare)).calls == proposal.calls
        assert parse_result.format == format
    assert parse(proposal) is proposal


@pytest.mark.parametrize(
    ("response", "code"),
    [
        ("I will refund it.", "not_json"),
        ('{"choices": [', "not_json"),
        (whole_text("chat", PAY) + " trailing", "not_json"),
        (b'{"a": "\xff"}', "not_json"),
        ("data: nonsense\n\n", "not_json"),
        (None, "unknown_format"),
        ("42", "unknown_format"),
        ({}, "unknown_format"),
        ({"role": "user", "content": "hi"}, "unknown_format"),
        ({"role": "assistant", "content": [{"toolUse": {"name": "pay"}}]}, "unknown_format"),
        ([{"type": "tool_call", "name": "pay", "args": {}, "id": "a"}], "unknown_format"),
        ([item("responses", *PAY), {"type": "function_call_output", "call_id": "a"}], "unknown_format"),
        ("", "incomplete_response"),
        ([], "incomplete_response"),
        ({"choices": []}, "incomplete_response"),
        ({"error": {"type": "overloaded_error"}}, "provider_error"),
        ({"choices": "many"}, "malformed_response"),
        ({"functionCall": {"id": float("nan")}}, "malformed_response"),
        (whole("chat", ("a\0", "pay", "{}")), "malformed_response"),
        ([whole("chat", PAY), whole("chat", LOOK)], "ambiguous_response"),
        ({"choices": [{"message": {"role": "assistant", **whole("chat", PAY)}}]}, "ambiguous_response"),
        ([item("responses", *PAY), item("anthropic", *LOOK)], "ambiguous_response"),
        (stream("chat", PAY) + stream("anthropic", LOOK), "ambiguous_response"),
    ],
)
def test_what_cannot_be_read_is_refused_with_a_code(response, code):
    assert refusal(response).code == code


@pytest.mark.parametrize(("format", "key"), [("chat", "choices"), ("gemini", "candidates")])
def test_only_one_of_several_choices_may_hold_calls(format, key):
    paying, talking = whole(format, PAY)[key], whole(format, text="Hello")[key]
    assert read({key: talking + paying}) == PAID
    assert refusal({key: paying + paying}).code == "ambiguous_response"
    events = stream(format, PAY)
    second = [{key: [event[key][0] | {"index": 1}]} for event in events]
    assert refusal(events + second).code == "ambiguous_response"


@every_format
def test_a_call_with_no_name_is_refused_alone(format):
    assert read(whole(format, ("x", "", "{}"), PAY)) == [("", "unknown_tool"), *PAID]


@every_format
def test_a_refusal_names_the_field_and_the_rule_but_not_the_value(format):
    (call,) = describe(parse(whole_text(format, ("a", "pay", '{"to":[{"iban":"secret","iban":"secret"}]}'))))
    assert call.keys() == {"call_id", "name", "error"}
    assert '"to.0.iban": a key must not be repeated' in call["error"]["message"]
    assert "secret" not in call["error"]["message"]


@every_format
@pytest.mark.parametrize("build", [whole, stream])
def test_the_input_is_neither_changed_nor_shared(format, build):
    response = build(format, ("", "pay", '{"to":{"n":[1]}}'), text="Hi")
    before = copy.deepcopy(response)
    proposal = parse(response)
    assert response == before

    def wreck(value):
        if isinstance(value, dict | list):
            for inner in list(value.values() if isinstance(value, dict) else value):
                wreck(inner)
            value.clear()

    wreck(response)
    assert proposal == parse(before)
    wreck(proposal.output)
    assert proposal.calls[0].arguments == {"to": {"n": [1]}}


@pytest.mark.parametrize("value", [{1, 2}, b"x", {1: 2}, float("nan"), 10**5000], ids=lambda v: type(v).__name__)
def test_python_values_that_json_lacks_refuse_their_call(value):
    assert read(item("anthropic", "a", "pay", {"v": value})) == [("pay", "invalid_arguments")]


def test_arguments_that_hold_themselves_refuse_their_call():
    arguments = {}
    arguments["me"] = arguments
    assert read(item("anthropic", "a", "pay", arguments)) == [("pay", "limit_exceeded")]


@every_format
@pytest.mark.parametrize("build", [whole, whole_text, stream])
@pytest.mark.parametrize(
    ("limits", "within", "past", "setting"),
    [
        (Limits(calls=2), [PAY] * 2, [PAY] * 3, "EXECUTOR_MAX_CALLS"),
        (Limits(id_length=3), [("abc", "pay", "{}")], [("abcd", "pay", "{}")], "EXECUTOR_MAX_ID_LENGTH"),
        (Limits(id_length=3), [PAY], [LOOK], "EXECUTOR_MAX_ID_LENGTH"),
        (Limits(response_bytes=999), [PAY], [("a", "pay", f'{{"s":"{"x" * 999}"}}')], "EXECUTOR_MAX_RESPONSE_BYTES"),
    ],
)
def test_a_response_past_a_limit_is_refused_by_its_setting(format, build, limits, within, past, setting):
    assert len(read(build(format, *within), limits)) == len(within)
    refused = refusal(build(format, *past), limits)
    assert isinstance(refused, LimitExceeded)
    assert setting in refused.message


@every_format
@pytest.mark.parametrize("build", [whole, whole_text, stream])
@pytest.mark.parametrize(
    ("limits", "within", "past", "setting"),
    [
        (Limits(argument_bytes=10), '{"s":"é"}', '{"s":"éa"}', "EXECUTOR_MAX_ARGUMENT_BYTES"),
        (Limits(argument_depth=2), '{"a":[1]}', '{"a":[[]]}', "EXECUTOR_MAX_ARGUMENT_DEPTH"),
    ],
)
def test_arguments_past_a_limit_refuse_only_their_call(format, build, limits, within, past, setting):
    fits, refused = parse(build(format, ("a", "pay", within), ("b", "pay", past)), limits).calls
    assert fits.arguments == json.loads(within)
    assert setting in refused.error.message


def test_nesting_beyond_what_python_can_decode_is_a_limit_too():
    deep = '{"a":' + "[" * 100_000 + "]" * 100_000 + "}"
    assert read(whole("chat", ("a", "pay", deep))) == [("pay", "limit_exceeded")]
    assert refusal(whole_text("anthropic", ("a", "pay", deep))).code == "limit_exceeded"


@pytest.mark.parametrize("event", [{"type": "ping"}, chunk(), chunk(content="x"), b": busy\n", ""])
def test_an_endless_stream_is_refused(event):
    assert refusal(itertools.repeat(event), Limits(response_bytes=5000)).code == "limit_exceeded"


@every_format
def test_a_stream_that_raises_runs_nothing_and_keeps_the_cause(format):
    def broken():
        yield from stream(format, PAY)
        raise ConnectionError

    refused = refusal(broken())
    assert (refused.code, type(refused.__cause__)) == ("incomplete_response", ConnectionError)


@every_format
def test_the_async_twin_drains_any_stream(format):
    async def live():
        for event in stream(format, PAY):
            yield event

    for response in (live(), iter(stream(format, PAY)), whole(format, PAY)):
        assert read(asyncio.run(aparse(response))) == PAID
    assert "async" in refusal(live()).message


@every_format
@pytest.mark.parametrize("form", [dict, json.dumps, lambda event: sse([event])])
def test_the_accumulator_shows_text_early_and_gives_calls_only_at_the_end(format, form):
    *events, last = stream(format, PAY, text="On it.")
    accumulator = Accumulator()
    assert [text for event in events if (text := accumulator.add(form(event)))] == ["On", " i", "t."]
    assert refusal(accumulator).code == "incomplete_response"
    accumulator.add(form(last))
    assert parse(accumulator) == parse(accumulator) == parse(whole(format, PAY, text="On it."))


def test_an_accumulator_that_has_failed_stays_failed():
    accumulator = Accumulator()
    for event in stream("chat", PAY):
        accumulator.add(event)
    for event in ({"error": {"code": "overloaded"}}, *call_events("chat", 1, LOOK)):
        with pytest.raises(InvalidResponse, match="overloaded"):
            accumulator.add(event)
    assert refusal(accumulator).code == "provider_error"


def test_thoughts_are_not_text_for_the_user():
    assert parse(envelope("gemini", [{"text": "Hm.", "thought": True}, {"text": "Done."}])).text == "Done."


def test_importing_and_parsing_load_no_heavy_library():
    code = f"import sys, executor.formats as f; f.parse({whole_text('chat', PAY)!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"httpx2", "pydantic", "openai", "anthropic", "google.genai"} & set(loaded)


@pytest.mark.parametrize("format", FORMATS)
def test_a_proposal_has_its_responses_own_id_whole_or_streamed(format):
    key = "responseId" if format == "gemini" else "id"
    for given, expected in (("resp-7", "resp-7"), ("", None), (None, None)):
        response, events = whole(format, PAY) | {key: given}, stream(format, PAY)
        for event in events:
            if format in ("chat", "gemini") or "message" in event or "response" in event:
                event.get("message", event.get("response", event))[key] = given
        assert (parse(response).id, parse(events).id) == (expected, expected)
        assert parse(parse(response).output).id is None
