"""What goes back to the model."""

import pytest

from executor.calls import Answer
from executor.errors import InvalidRequest
from executor.formats import definitions, messages, parse, rebuild, results
from tests.formats.wire import FORMATS, LOOK, PAY, block_events, call_events, chunk, framed, item, whole

OK, BAD = '{"id":9007199254740993}', '{"status":"denied"}'
ANSWERS = {
    "responses": [
        {"type": "function_call_output", "call_id": "a", "output": OK},
        {"type": "function_call_output", "call_id": "b", "output": BAD},
    ],
    "chat": [
        {"role": "tool", "tool_call_id": "a", "content": OK},
        {"role": "tool", "tool_call_id": "b", "content": BAD},
    ],
    "anthropic": [
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": OK},
                {"type": "tool_result", "tool_use_id": "b", "content": BAD, "is_error": True},
            ],
        }
    ],
    "gemini": [
        {
            "role": "user",
            "parts": [
                {"functionResponse": {"id": "a", "name": "pay", "response": {"output": {"id": 9007199254740993}}}},
                {"functionResponse": {"id": "b", "name": "look", "response": {"error": {"status": "denied"}}}},
            ],
        }
    ],
}


@pytest.mark.parametrize("format", FORMATS)
def test_messages_are_the_output_and_then_one_result_a_call(format):
    proposal = parse(whole(format, PAY, LOOK))
    answered = results(format, [Answer(proposal.calls[0], OK, False), Answer(proposal.calls[1], BAD, True)])
    assert len(answered) == 2
    assert messages(format, proposal.output, answered) == proposal.output + ANSWERS[format]


@pytest.mark.parametrize("format", FORMATS)
def test_with_no_calls_there_is_no_empty_message(format):
    output = parse(whole(format, text="Done.")).output
    assert messages(format, output, results(format, [])) == output
    assert rebuild(format, []) == definitions(format, []) == []


@pytest.mark.parametrize("format", FORMATS)
def test_a_rebuilt_output_holds_the_same_calls(format):
    calls = parse(whole(format, PAY, LOOK)).calls
    again = parse(rebuild(format, calls))
    assert (again.format, again.calls) == (format, calls)


@pytest.mark.parametrize(
    ("call", "answer"),
    [
        (
            {"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": "select 1"},
            {"type": "custom_tool_call_output", "call_id": "a", "output": "1"},
        ),
        (
            {"id": "a", "type": "custom", "custom": {"name": "sql", "input": "select 1"}},
            {"role": "tool", "tool_call_id": "a", "content": "1"},
        ),
    ],
)
def test_a_free_text_call_is_answered_and_rebuilt_in_its_own_shape(call, answer):
    proposal = parse(call)
    assert proposal.calls[0].arguments == {"input": "select 1"}
    assert results(proposal.format, [Answer(proposal.calls[0], "1", False)]) == [answer]
    assert rebuild(proposal.format, proposal.calls) == proposal.output


def test_reasoning_items_go_back():
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque"}
    done = {"type": "response.output_item.done", "output_index": 0, "item": thought}
    output = parse(framed("responses", [done, *call_events("responses", 1, PAY)])).output
    assert output == [thought, item("responses", *PAY)]


def test_streamed_thinking_goes_back_whole_and_signed():
    deltas = [{"type": "thinking_delta", "thinking": text} for text in ("Let ", "me")]
    deltas.append({"type": "signature_delta", "signature": "sig"})
    redacted = {"type": "redacted_thinking", "data": "opaque"}
    events = block_events(0, {"type": "thinking", "thinking": ""}, deltas) + block_events(1, redacted, [])
    events += block_events(2, {"type": "text", "text": ""}, [])
    thinking = {"type": "thinking", "thinking": "Let me", "signature": "sig"}
    assert parse(framed("anthropic", events)).output == [{"role": "assistant", "content": [thinking, redacted]}]


def test_streamed_chat_reasoning_and_signatures_go_back():
    detail = {"type": "reasoning.text", "index": 0}
    call = item("chat", *PAY) | {"extra_content": {"google": {"thought_signature": "sig"}}}
    events = [chunk(reasoning_content=text, reasoning_details=[detail | {"text": text}]) for text in ("Let ", "me")]
    events += [chunk(reasoning_details=[detail | {"signature": "sig"}]), chunk(call | {"index": 0})]
    assert parse(framed("chat", events)).output == [
        {
            "role": "assistant",
            "content": None,
            "reasoning_content": "Let me",
            "reasoning_details": [detail | {"text": "Let me", "signature": "sig"}],
            "tool_calls": [call],
        }
    ]


def test_signed_gemini_parts_are_never_merged_or_dropped():
    parts = [{"text": "A"}, {"text": "", "thoughtSignature": "c2ln"}, {"text": "B"}]
    events = framed("gemini", [{"candidates": [{"content": {"parts": [part]}}]} for part in parts])
    assert parse(events).output == [{"role": "model", "parts": parts}]


def test_an_unknown_format_names_the_known_ones():
    with pytest.raises(InvalidRequest, match="responses, chat, anthropic, gemini"):
        definitions("openai", [])
