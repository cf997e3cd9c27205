"""Calls that are not ours to run: they never run, and never pass in silence."""

import pytest

from executor import convert, keys
from executor.calls import Answer
from executor.errors import InvalidRequest
from executor.formats import describe, parse, results
from tests.formats.wire import (
    FALLBACK,
    FORMATS,
    LOOK,
    PAY,
    SHELL,
    block_events,
    call_events,
    chunk,
    entry,
    envelope,
    framed,
    item,
    ours,
    read,
    refusal,
    said,
    theirs,
)

PAID = ("pay", {"n": 1})
PROGRAM = {"type": "program", "caller_id": "prog_1"}
every_format = pytest.mark.parametrize("format", FORMATS)


def streamed(format, items):
    if format == "anthropic":
        return framed(format, [event for n, one in enumerate(items) for event in block_events(n, one, [])])
    if format == "chat":
        return framed(format, [chunk({"index": n, **one}) for n, one in enumerate(items)])
    if format == "gemini":
        return framed(format, [{"candidates": [{"content": {"parts": [one]}}]} for one in items])
    events = [{"type": "response.output_item.done", "output_index": n, "item": one} for n, one in enumerate(items)]
    return framed(format, events)


def again(format, items):
    return parse(envelope(format, items)).output


every_form = pytest.mark.parametrize("form", [envelope, streamed, again, lambda format, items: items])


def references(response):
    return [keys.reference(None, "bot", "r", 0, call, n) for n, call in enumerate(parse(response).calls)]


@every_form
def test_only_calls_after_the_last_fallback_run_and_go_back(form):
    text, declined = said("anthropic", "On it."), [ours("anthropic", (name, "pay", '{"n":9}')) for name in "xy"]
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    blocks = [text, declined[0], FALLBACK, search, declined[1], FALLBACK, ours("anthropic", PAY)]
    proposal = parse(form("anthropic", blocks))
    assert (read(proposal), proposal.unanswered) == ([PAID], [])
    assert proposal.output[0]["content"] == [text, FALLBACK, FALLBACK, blocks[-1]]
    assert read(form("anthropic", blocks[:3])) == []


def cut_call():
    *events, stop = call_events("anthropic", 0, LOOK)
    return [*events, stop | {"incomplete": True}]


def test_a_cut_block_gives_its_index_to_the_fallback():
    events = [*cut_call(), *block_events(0, FALLBACK, []), *call_events("anthropic", 1, PAY)]
    proposal = parse(framed("anthropic", events))
    assert proposal.output[0]["content"] == [FALLBACK, ours("anthropic", PAY)]
    assert read(proposal) == [PAID]


def test_a_cut_call_that_no_model_took_over_refuses_the_response():
    cut = {"type": "incomplete_tool_use", "id": "b", "name": "look", "partial_json": '{"n'}
    whole = envelope("anthropic", [ours("anthropic", PAY)]) | {"incomplete_content": [cut]}
    for response in (framed("anthropic", cut_call()), whole):
        assert refusal(response).code == "incomplete_response"


@every_format
@every_form
def test_a_call_to_someone_elses_tool_of_our_name_is_left_to_the_application(format, form):
    other = theirs(format, ("x", "pay", '{"n":9}'))
    proposal = parse(form(format, [other, ours(format, PAY)]))
    assert (read(proposal), proposal.unanswered) == ([PAID], [other])
    assert describe(proposal)[1]["call_id"] == "x"


def test_a_qualifier_holds_if_any_copy_in_a_stream_has_it():
    added, *rest = call_events("responses", 0, PAY)
    added["item"]["namespace"] = "sandbox"
    proposal = parse(framed("responses", [added, *rest], output=[item("responses", *PAY)]))
    assert (proposal.calls, proposal.unanswered) == ([], [theirs("responses", PAY)])

    start, *rest = call_events("anthropic", 0, PAY)
    start["content_block"]["toolset_name"] = "browser"
    assert parse(framed("anthropic", [start, *rest])).unanswered == [theirs("anthropic", PAY)]


def test_a_function_that_tool_search_loaded_is_ours_though_it_has_its_name_as_a_namespace():
    assert read(envelope("responses", [item("responses", *PAY) | {"namespace": "pay"}])) == [PAID]


@every_format
@pytest.mark.parametrize("call_id", ["", "a"])
def test_someone_elses_call_keeps_its_place_in_the_keys(format, call_id):
    calls = [(call_id, "pay", f'{{"n":{n}}}') for n in range(3)]
    expected = references(envelope(format, [ours(format, call) for call in calls]))
    items = [theirs(format, calls[0]), ours(format, calls[1]), ours(format, calls[2])]
    assert references(envelope(format, items)) == references(again(format, items)) == expected[1:]


def test_a_declined_call_keeps_its_place_in_the_keys_though_it_is_left_out():
    first, *later = (ours("anthropic", ("", "pay", f'{{"n":{n}}}')) for n in range(3))
    expected = references(envelope("anthropic", [first, *later]))[1:]
    blocks = [first, FALLBACK, *later]
    assert references(envelope("anthropic", blocks)) == references(again("anthropic", blocks)) == expected
    shared = [ours("anthropic", PAY), FALLBACK, ours("anthropic", PAY)]
    assert refusal(envelope("anthropic", shared)).code == "ambiguous_response"


@every_form
@pytest.mark.parametrize(
    "asked",
    [
        SHELL,
        SHELL | {"environment": {"type": "local"}},
        {"type": "local_shell_call", "call_id": "s", "action": {}},
        {"type": "apply_patch_call", "call_id": "s", "operation": {}},
        {"type": "computer_call", "call_id": "s", "action": {}},
        {"type": "mcp_approval_request", "id": "s", "name": "pay", "arguments": "{}", "server_label": "bank"},
        {"type": "tool_search_call", "call_id": "s", "execution": "client"},
        {"type": "video_read_call", "call_id": "s", "execution": "client"},
        {"type": "teleport_call", "call_id": "s"},
    ],
    ids=lambda asked: asked["type"],
)
def test_an_item_that_the_application_must_answer_is_listed(form, asked):
    assert parse(form("responses", [asked])).unanswered == [asked]


@pytest.mark.parametrize(
    "items",
    [
        [SHELL | {"environment": {"type": "container_reference", "container_id": "c"}}],
        [SHELL, {"type": "shell_call_output", "call_id": SHELL["call_id"], "output": []}],
        [{"type": "tool_search_call", "call_id": "s", "execution": "server"}],
        [{"type": "clock_call", "call_id": "s"}],
        [{"type": "teleport_call", "call_id": "s", "result": "There."}],
        [{"type": "weather_note", "id": "s"}],
        [item("responses", *PAY), {"type": "function_call_output", "call_id": "a", "output": "Paid."}],
    ],
)
def test_what_the_provider_ran_is_only_passed_back(items):
    proposal = parse(envelope("responses", items))
    assert (proposal.calls, proposal.unanswered, proposal.output) == ([], [], items)


def test_one_answer_cannot_pass_for_two_calls_that_share_its_id():
    call, answer = item("responses", *PAY), {"type": "function_call_output", "call_id": "a", "output": "Paid."}
    assert refusal(envelope("responses", [call, call, answer])).code == "ambiguous_response"
    assert read(envelope("responses", [call, answer, call])) == [PAID]


@pytest.mark.parametrize(
    ("format", "asked"),
    [
        ("anthropic", {"type": "desktop_tool_use", "id": "s", "name": "pay", "input": {}}),
        ("gemini", {"desktopCall": {"id": "s", "name": "pay", "args": {}}}),
        ("chat", {"type": "builtin_function", "id": "s", "function": {"name": "$web_search", "arguments": "{}"}}),
    ],
)
def test_a_new_kind_of_call_is_listed_in_the_other_formats_too(format, asked):
    for form in (envelope, streamed):
        proposal = parse(form(format, [asked, ours(format, PAY)]))
        assert (read(proposal), proposal.unanswered) == ([PAID], [asked])


def test_a_new_field_leaves_a_call_ours_unless_it_names_an_owner():
    call = item("responses", *PAY)
    assert read([call | {"priority": "high", "async": True, "namespace": None}]) == [PAID]
    assert len(parse([call | {"mcp_server_name": "bank"}]).unanswered) == 1


def test_a_stream_cannot_lose_an_item_that_needs_an_answer():
    opened = {"type": "response.output_item.added", "output_index": 0, "item": SHELL}
    for output in ([], [said("responses", "Hi")]):
        assert refusal(framed("responses", [opened], output=output)).code == "ambiguous_response"


@every_form
def test_a_hosted_programs_call_runs_and_its_answer_names_the_program(form):
    call = item("responses", *PAY) | {"status": "in_progress", "caller": PROGRAM}
    direct = item("responses", *LOOK) | {"caller": {"type": "direct"}}
    calls = parse(form("responses", [{"type": "program", "call_id": "prog_1"}, call, direct])).calls
    answers = results("responses", [Answer(one, "1", False) for one in calls])
    assert [answer.get("caller") for answer in answers] == [PROGRAM, None]


@pytest.mark.parametrize("change", [{"caller": None}, {"arguments": ""}, {"status": "incomplete"}])
def test_any_other_unfinished_call_is_still_refused(change):
    call = item("responses", *PAY) | {"status": "in_progress", "caller": PROGRAM}
    assert refusal([call | change]).code == "incomplete_response"


def test_a_programs_output_alone_is_not_the_models_answer():
    ended = {"type": "program_output", "call_id": "prog_1", "result": "1", "status": "completed"}
    assert parse(envelope("responses", [ended])).paused
    assert not parse(envelope("responses", [ended, said("responses", "One.")])).paused


def test_empty_strings_are_unset_fields():
    unset = {"function_call": {"name": "", "arguments": ""}, "role": "assistant", "content": "4"}
    call = item("chat", *PAY) | {"custom": {"name": "", "input": ""}}
    for message, expected in ((unset, []), (unset | {"tool_calls": [call]}, [PAID])):
        assert read({"object": "chat.completion", "choices": [{"finish_reason": "", "message": message}]}) == expected
    assert read(framed("chat", [chunk(entry(0, *PAY) | {"custom": call["custom"]})])) == [PAID]


@pytest.mark.parametrize(
    ("messages", "to"),
    [
        ([theirs("responses", PAY)], "chat"),
        ([item("responses", *PAY) | {"status": "incomplete"}], "chat"),
        ([{"role": "assistant", "tool_calls": [theirs("chat", PAY)]}], "responses"),
    ],
)
def test_converting_cannot_make_a_call_ours(messages, to):
    with pytest.raises(InvalidRequest, match="Answer it or remove it"):
        convert.transcript(messages, to=to, drop=["namespace", "status"])


def test_converting_keeps_plain_calls_and_answered_history():
    plain = item("responses", *PAY) | {"namespace": "pay", "caller": {"type": "direct"}}
    assert read(convert.transcript([plain], to="chat")) == [PAID]
    history = [theirs("responses", PAY), {"type": "function_call_output", "call_id": "a", "output": "1"}]
    assert len(convert.transcript(history, to="chat", drop=["namespace"])) == 2
