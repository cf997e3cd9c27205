"""What providers have been seen to send, in every format that could send it."""

import json
from dataclasses import replace
from itertools import chain, zip_longest

import pytest

from executor.calls import Answer
from executor.formats import describe, parse, results
from tests.formats.wire import (
    FORMATS,
    LOOK,
    PAY,
    block_events,
    call_events,
    chunk,
    entry,
    envelope,
    framed,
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
fragmented = pytest.mark.parametrize("format", ["responses", "chat", "anthropic"])
both_ways = pytest.mark.parametrize("build", [whole, stream])
PAID = [("pay", {"n": 1})]
BOTH = [*PAID, ("look", {"n": 2})]
REFUSED = [("pay", "invalid_arguments")]


def chat(*entries):
    return framed("chat", [chunk(each) for each in entries])


def vertex(*calls):
    return framed("gemini", [{"candidates": [{"content": {"parts": [{"functionCall": call}]}}]} for call in calls])


@every_format
@both_ways
def test_ids_that_restart_each_turn_are_kept_as_sent(format, build):
    for salt in ("turn 1", "turn 2"):
        (call,) = parse(build(format, ("call_0", "pay", "{}")), salt=salt).calls
        assert (call.call_id, call.positional) == ("call_0", False)


@every_format
@both_ways
@pytest.mark.parametrize("missing", ["", None, " "])
def test_calls_without_ids_are_keyed_by_position(format, build, missing):
    response = build(format, (missing, *PAY[1:]), (missing, *PAY[1:]))
    proposal = parse(response, salt="one")
    ids = [call.call_id for call in proposal.calls]
    assert len(set(ids)) == 2
    assert all(call.positional for call in proposal.calls)
    assert [call["call_id"] for call in describe(proposal)] == [None, None]
    assert ids == [call.call_id for call in parse(response, salt="one").calls]
    assert not set(ids) & {call.call_id for call in parse(response, salt="two").calls}
    sent_back = json.dumps([proposal.output, results(format, [Answer(call, "1", False) for call in proposal.calls])])
    assert [sent_back.count(call_id) for call_id in ids] == ([0, 0] if format == "gemini" else [2, 2])


@every_format
@both_ways
def test_two_calls_with_one_id_each_get_their_own(format, build):
    proposal = parse(build(format, PAY, ("a", *LOOK[1:]), ("c", "pay", "{}")))
    assert [(call.sent_id, call.positional) for call in proposal.calls] == [("a", True), ("a", True), ("c", False)]
    ids = [call.call_id for call in proposal.calls]
    assert len(set(ids)) == 3
    assert [call.sent_id for call in parse(proposal.output, salt="another request").calls] == ids


@every_format
def test_an_output_that_is_read_again_has_the_same_keys_and_its_refused_calls_stay_refused(format):
    calls = [("", *PAY[1:]), PAY, ("a", *LOOK[1:]), ("r", "pay", '{"n":1,"n":9}'), ("s", "", "{}")]
    first = parse(whole_text(format, *calls), salt="request")
    again = parse(json.dumps(first.output), salt="request")
    assert again.output == first.output
    assert [replace(call, error=None) for call in again.calls] == [replace(call, error=None) for call in first.calls]
    assert read(again) == read(first)


def test_a_made_up_id_never_equals_a_sent_one():
    made_up = parse(whole("chat", ("", "pay", "{}"))).calls[0].call_id
    calls = parse(whole("chat", ("", "pay", "{}"), (made_up, "pay", "{}"))).calls
    assert calls[0].call_id != calls[1].call_id == made_up


@fragmented
def test_index_always_zero_gives_separate_calls(format):
    assert read(framed(format, call_events(format, 0, PAY) + call_events(format, 0, LOOK))) == BOTH


def test_gemini_calls_in_separate_chunks_of_candidate_zero_are_separate():
    assert read(stream("gemini", ("", *PAY[1:]), ("", *LOOK[1:]))) == BOTH


@fragmented
def test_index_always_zero_and_no_ids_gives_separate_calls(format):
    calls = [call_events(format, 0, ("", *call[1:])) for call in (PAY, LOOK)]
    assert read(framed(format, [*chain(*calls)])) == BOTH


def test_whole_calls_to_one_tool_with_no_id_at_index_zero_are_separate():
    events = chat(entry(0, "", "pay", '{"n":1}'), entry(0, "", "pay", '{"n":2}'))
    assert read(events) == [*PAID, ("pay", {"n": 2})]


def test_interleaved_calls_at_one_index_are_joined_by_id():
    opened = entry(0, "a", "pay", '{"n"'), entry(0, "b", "look", '{"n"')
    assert read(chat(*opened, entry(0, "a", None, ":1}"), entry(0, "b", None, ":2}"))) == BOTH
    assert refusal(chat(*opened, entry(0, arguments=":1}"), entry(0, arguments=":2}"))).code == "ambiguous_response"


@fragmented
def test_no_index_runs_while_each_fragment_has_one_possible_owner(format):
    assert read(framed(format, call_events(format, None, PAY) + call_events(format, None, LOOK))) == BOTH


@pytest.mark.parametrize("format", ["chat", "anthropic"])
def test_no_index_is_refused_when_two_calls_are_open(format):
    first, second = call_events(format, None, PAY), call_events(format, None, LOOK)
    assert refusal(framed(format, [first[0], second[0], *first[1:], *second[1:]])).code == "ambiguous_response"


def test_calls_listed_in_one_chunk_with_no_index_and_one_id_are_separate():
    events = framed("chat", [chunk(entry(None, *PAY), entry(None, "a", "pay", '{"n":2}'))])
    assert read(events) == [*PAID, ("pay", {"n": 2})]


@fragmented
def test_interleaved_calls_are_joined_and_ordered_by_index(format):
    mixed = chain(*zip_longest(call_events(format, 1, LOOK), call_events(format, 0, PAY)))
    assert read(framed(format, [event for event in mixed if event])) == BOTH


def test_id_and_name_repeated_on_each_fragment_run_once():
    pieces = ['{"s":"}', '{","t":', '{"n":1}', "}", ""]
    assert read(chat(*(entry(0, "a", "pay", piece) for piece in pieces))) == [("pay", {"s": "}{", "t": {"n": 1}})]


@pytest.mark.parametrize(("format", "repeated"), [("responses", 0), ("responses", -1), ("anthropic", 0)])
def test_a_repeated_opening_or_closing_event_runs_once(format, repeated):
    events = call_events(format, 0, PAY)
    events.insert(repeated, events[repeated])
    assert read(framed(format, events)) == PAID


def test_a_new_id_on_each_fragment_does_not_open_a_call():
    assert read(chat(entry(0, "a", "pay", ""), entry(0, "x", None, '{"n"'), entry(0, "y", None, ":1}"))) == PAID


def test_a_split_name_is_joined():
    assert read(chat(entry(0, "a", "ref"), entry(0, None, "und"), entry(0, arguments="{}"))) == [("refund", {})]


@every_format
@pytest.mark.parametrize("empty", ["", None, "absent"])
def test_empty_arguments_are_an_empty_object(format, empty):
    call = item(format, "a", "pay", empty)
    holder = call.get("function") or call.get("functionCall") or call
    if empty == "absent":
        del holder[next(key for key, value in holder.items() if value == "absent")]
    assert read(envelope(format, [call])) == [("pay", {})]


@fragmented
def test_a_streamed_call_with_no_fragments_has_empty_arguments(format):
    assert read(stream(format, ("a", "pay", ""))) == [("pay", {})]


@pytest.mark.parametrize("format", ["responses", "chat"])
def test_an_object_in_place_of_text_runs_and_goes_back_as_text(format):
    proposal = parse(envelope(format, [item(format, "a", "pay", {"n": 1})]))
    assert proposal.output == parse(whole(format, PAY)).output
    assert read(proposal) == PAID


def test_an_object_in_place_of_a_fragment_runs():
    assert read(chat(entry(0, "a", "pay", {"n": 1}))) == PAID


NOT_USABLE = [json.dumps('{"n":1}'), "[1]", "5", "true", '{"n":1,"n":9}', '{"a":[{"n":1,"\\u006e":1}]}']
NOT_USABLE += ['{"n":NaN}', '{"n":-Infinity}', '{"n":1e999}', '{"n":1e-999}', '{"n":5.00000000000000000001}']
NOT_USABLE += ['{"s":"\\ud800"}', '{"\\udc00":1}', pytest.param('{"n":' + "9" * 5000 + "}", id="5000 digits")]


@every_format
@pytest.mark.parametrize("arguments", NOT_USABLE)
def test_unusable_arguments_refuse_only_their_call(format, arguments):
    proposal = parse(whole_text(format, ("a", "pay", arguments), LOOK))
    assert read(proposal) == [*REFUSED, BOTH[1]]
    assert proposal.calls[0].arguments is None
    assert proposal.calls[0].refused_text
    assert json.dumps(proposal.output, allow_nan=False, ensure_ascii=False).encode()


@fragmented
@pytest.mark.parametrize("arguments", [*NOT_USABLE, '{"n":1}{"n":2}', '{"n":1', '{"n":1} ok', "{'n':1}"])
def test_unusable_streamed_arguments_refuse_only_their_call(format, arguments):
    assert read(stream(format, ("a", "pay", arguments), LOOK)) == [*REFUSED, BOTH[1]]


@pytest.mark.parametrize("format", ["responses", "chat"])
@pytest.mark.parametrize("arguments", ['{"n":1}{"n":2}', '{"n":1'])
def test_arguments_run_together_or_cut_are_refused(format, arguments):
    assert read(whole(format, ("a", "pay", arguments))) == REFUSED


@pytest.mark.parametrize("format", ["responses", "chat"])
def test_repeated_keys_are_seen_in_an_object_that_stands_for_text(format):
    body = json.dumps(envelope(format, [item(format, "a", "pay", "@")])).replace('"@"', '{"n":1,"n":9}')
    assert read(body) == REFUSED


@every_format
def test_a_repeated_key_in_the_call_itself_is_ambiguous(format):
    body = whole_text(format, PAY).replace('"name": "pay"', '"name": "look", "name": "pay"')
    assert refusal(body).code == "ambiguous_response"


@every_format
@both_ways
@pytest.mark.parametrize("value", ["[1]", 9007199254740993, 10**40 + 1, "a\0", "\u2028é😀"])
def test_nested_text_long_integers_and_nul_pass_unchanged(format, build, value):
    response = build(format, ("a", "pay", json.dumps({"v": value})))
    assert read(response) == read(json.dumps(response, ensure_ascii=False)) == [("pay", {"v": value})]


@every_format
def test_a_long_integer_written_with_a_point_keeps_every_digit(format):
    assert read(whole_text(format, ("a", "pay", '{"n":9007199254740993.0}'))) == [("pay", {"n": 9007199254740993})]


ROUNDED = ["0.10000000000000000001", "12345678901234567.89", "1.000000000000000001", "123456789.123456789", "3e-324"]
ROUNDED += ["123456789012345.59", "0.12345678901234567", "1e-999", "1e-99999999999999999999"]


@every_format
@pytest.mark.parametrize("number", ROUNDED)
def test_a_number_that_a_float_would_round_refuses_its_call_and_says_what_to_do(format, number):
    call = ("a", "pay", f'{{"lines":[{{"amount":{number}}}]}}')
    for response in [whole_text(format, call), *([] if format == "gemini" else [stream(format, call)])]:
        (refused,) = parse(response).calls
        assert refused.arguments is None
        assert '"lines.0.amount": this number would be rounded; send it as a string' in refused.error.message
        assert number not in refused.error.message


def test_a_rounded_number_is_seen_in_vertex_partial_arguments():
    call = {"name": "pay", "partialArgs": [{"jsonPath": "$.n", "numberValue": "@"}]}
    assert read(jsonl(vertex(call)).replace('"@"', ROUNDED[0])) == REFUSED


@every_format
@pytest.mark.parametrize(
    "number", ["19.90", "1.5E2", "0.1000000000000000000000", "0.10000000000000001", "19.989999999999998", "5e-324"]
)
def test_ordinary_spellings_of_a_float_are_read_as_that_float(format, number):
    ((_, arguments),) = read(whole_text(format, ("a", "pay", f'{{"n":{number}}}')))
    assert (arguments["n"], type(arguments["n"])) == (float(number), float)


def test_a_long_number_outside_the_arguments_goes_back_as_a_plain_float():
    body = whole_text("chat", PAY).replace('"content": null', f'"score": {ROUNDED[0]}')
    assert (score := parse(body).output[0]["score"], type(score)) == (0.1, float)


@fragmented
def test_a_character_split_between_fragments_is_put_together(format):
    events = stream(format, ("a", "pay", '{"s":"😀"}'), split=lambda _: ['{"s":"\ud83d', '\ude00"}'])
    assert read(jsonl(events)) == [("pay", {"s": "😀"})]


BAD_ENDINGS = {
    "responses": ["incomplete", "failed", "cancelled", "queued", "in_progress"],
    "chat": ["length", "content_filter", "error", "insufficient_system_resource"],
    "anthropic": ["max_tokens", "model_context_window_exceeded", "refusal", "schema_enforcement_failed"],
    "gemini": ["MAX_TOKENS", "SAFETY", "MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "SOMETHING_NEW"],
}


@both_ways
@pytest.mark.parametrize(("format", "ending"), [(key, end) for key, ends in BAD_ENDINGS.items() for end in ends])
def test_a_bad_ending_refuses_all_even_if_the_arguments_parse(format, ending, build):
    assert refusal(build(format, PAY, ending=ending)).code == "incomplete_response"


@pytest.mark.parametrize("format", ["chat", "anthropic", "gemini"])
def test_a_whole_response_with_a_null_ending_is_a_snapshot_of_a_cut_stream(format):
    assert refusal(whole_text(format, PAY, ending="@").replace('"@"', "null")).code == "incomplete_response"


def test_a_router_cannot_hide_a_cut_behind_its_own_ending():
    response = whole("chat", PAY)
    response["choices"][0]["native_finish_reason"] = "MAX_TOKENS"
    assert refusal(response).code == "incomplete_response"


@pytest.mark.parametrize("format", ["chat", "gemini"])
def test_a_later_good_ending_does_not_undo_a_bad_one(format):
    events = stream(format, PAY, ending=BAD_ENDINGS[format][0]) + framed(format, [])[-1:]
    assert refusal(events).code == "incomplete_response"


@every_format
def test_a_call_after_the_ending_is_not_covered_by_it(format):
    assert refusal(stream(format, PAY) + call_events(format, 1, LOOK))


def test_an_unfinished_item_is_refused_even_bare():
    assert refusal([item("responses", *PAY) | {"status": "incomplete"}]).code == "incomplete_response"


def test_a_blocked_prompt_is_refused():
    assert "SAFETY" in refusal({"promptFeedback": {"blockReason": "SAFETY"}}).message


@every_format
def test_a_stream_that_just_stops_refuses_all(format):
    assert refusal(sse(stream(format, PAY)[:-1]) + "data: [DONE]\n\n").code == "incomplete_response"


@every_format
@pytest.mark.parametrize("place", [0, -1, 99])
@pytest.mark.parametrize(
    "error",
    [
        'data: {"error": {"message": "secret"}}',
        'data: {"type": "error", "message": "secret"}',
        "event: error\ndata: secret",
        '{"error": {"message": "secret"}}',
    ],
)
def test_an_error_anywhere_in_a_stream_refuses_all(format, place, error):
    events = [sse([event]) for event in stream(format, PAY)]
    events.insert(place, error + "\n\n")
    refused = refusal(": start\n\n" + "".join(events))
    assert refused.code == "provider_error"
    assert "secret" not in refused.message


@both_ways
@pytest.mark.parametrize(("format", "ending"), [("chat", "stop"), ("anthropic", "end_turn"), ("gemini", "STOP")])
def test_a_plain_stop_with_calls_runs_them(format, ending, build):
    assert read(build(format, PAY, ending=ending)) == PAID


@every_format
@both_ways
def test_a_call_written_as_text_is_only_text(format, build):
    text = '<tool_call>{"name": "pay", "arguments": {"n": 1}}</tool_call>'
    proposal = parse(build(format, text=text))
    assert (proposal.calls, proposal.text) == ([], text)


@every_format
def test_usage_chunks_comments_and_unknown_events_are_skipped(format):
    usage = {"choices": [], "usage": {}} if format == "chat" else {"usageMetadata": {}}
    noise = ": busy\n\nevent: ping\ndata: ping\n\n" + sse([usage, {"type": "novelty", "data": 1}])
    assert read(noise + noise.join(sse([event]) for event in stream(format, PAY)) + noise) == PAID


def test_responses_with_an_empty_final_output_runs_the_done_items():
    assert read(framed("responses", call_events("responses", 0, PAY), output=[])) == PAID
    assert refusal(framed("responses", call_events("responses", 0, PAY)[:-1])).code == "incomplete_response"


def test_responses_with_an_empty_done_item_runs_its_fragments():
    events = call_events("responses", 0, PAY)
    events[-1]["item"]["arguments"] = ""
    assert read(framed("responses", events, output=[events[-1]["item"]])) == PAID


@pytest.mark.parametrize("final", [("a", "pay", '{"n":9}'), ("a", "pay", '{"n":true}'), LOOK])
def test_responses_whose_final_output_contradicts_the_stream_is_ambiguous(final):
    events = framed("responses", call_events("responses", 0, PAY), output=[item("responses", *final)])
    assert refusal(events).code == "ambiguous_response"


def test_anthropic_input_whole_in_the_start_event_runs():
    start = item("anthropic", "a", "pay", {"n": 1})
    fragments = [{"type": "input_json_delta", "partial_json": text} for text in ("", '{"n":9}')]
    assert read(framed("anthropic", block_events(0, start, []))) == PAID
    assert read(framed("anthropic", block_events(0, start, fragments[:1]))) == PAID
    assert refusal(framed("anthropic", block_events(0, start, fragments))).code == "ambiguous_response"


@fragmented
def test_a_retry_spliced_onto_a_cut_stream_is_ambiguous(format):
    retry = [event | {"id": "other"} for event in stream(format, ("z", *PAY[1:]))]
    assert refusal(stream(format, PAY)[:2] + retry).code == "ambiguous_response"


def test_vertex_partial_arguments_are_assembled():
    pieces = [
        {"jsonPath": "$.to.name", "stringValue": "Ad", "willContinue": True},
        {"jsonPath": "$.to.name", "stringValue": "a"},
        {"jsonPath": "$.lines[0].n", "numberValue": 0},
        {"jsonPath": "$.lines[1]", "boolValue": False},
        {"jsonPath": "$['a.b']", "nullValue": None},
    ]
    parts = [{"partialArgs": [piece], "willContinue": True} for piece in pieces]
    opening = {"name": "pay", "willContinue": True}
    assert read(vertex(opening, *parts, {})) == [
        ("pay", {"to": {"name": "Ada"}, "lines": [{"n": 0}, False], "a.b": None})
    ]
    assert read(vertex(opening, parts[2], parts[2], {})) == REFUSED
    for unfinished in ([opening, *parts], [opening, parts[0], {}], [opening, parts[3], {}]):
        assert refusal(vertex(*unfinished)).code == "incomplete_response"
    assert refusal(vertex(opening, {"name": "look"})).code == "ambiguous_response"


HOSTED = {
    "responses": [
        {"type": "mcp_call", "id": "m", "name": "pay", "arguments": "{}", "error": "down", "status": "failed"},
        {"type": "custom_tool_call", "call_id": "xs_call_1", "name": "x_keyword_search", "input": "q"},
        {"type": "shell_call", "call_id": "s", "action": {}},
    ],
    "chat": [{"id": "w", "type": "web_search", "web_search": {}}],
    "anthropic": [
        {"type": kind, "id": "s", "name": "pay", "input": {}} for kind in ("server_tool_use", "mcp_tool_use")
    ],
    "gemini": [{"executableCode": {"code": "pay()"}}, {"toolCall": {"id": "t", "args": {"snake_key": 1}}}],
}


@every_format
def test_hosted_tools_are_sent_back_and_never_run(format):
    proposal = parse(envelope(format, [*HOSTED[format], item(format, "a", "pay", {"n": 1})]))
    assert read(proposal) == read(proposal.output) == PAID
    assert all(json.dumps(hosted) in json.dumps(proposal.output) for hosted in HOSTED[format])


def test_a_function_call_of_an_unknown_type_is_never_passed_over():
    odd = item("chat", *PAY) | {"type": "Function"}
    custom = {"id": "a", "type": "Function", "custom": {"name": "sql", "input": "select 1"}}
    for response in (envelope("chat", [odd]), chat(odd), envelope("chat", [custom])):
        assert "its type is Function" in refusal(response).message
    assert read(envelope("chat", [odd | {"type": "builtin_function"}])) == []


@every_format
def test_an_index_written_with_a_point_is_that_index(format):
    assert read(json.loads(json.dumps(stream(format, PAY, LOOK)), parse_int=float)) == BOTH


def test_a_legacy_function_call_goes_back_as_a_tool_call():
    function = {"name": "pay", "arguments": '{"n":1}'}
    for response in ({"role": "assistant", "function_call": function}, framed("chat", [chunk(function_call=function)])):
        proposal = parse(response)
        assert proposal.output[0]["tool_calls"] == [item("chat", proposal.calls[0].call_id, *PAY[1:])]
