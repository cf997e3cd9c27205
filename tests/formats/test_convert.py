import pytest

from executor.calls import ToolSpec
from executor.errors import InvalidRequest
from executor.formats import convert, definitions
from tests.formats.wire import LOOK, PAY, item, said

IMAGE = "data:image/png;base64,AAAA"
RESPONSES = [
    {"role": "developer", "content": "Be brief."},
    {
        "role": "user",
        "content": [
            {"type": "input_text", "text": "Pay this."},
            {"type": "input_image", "image_url": IMAGE, "detail": "low"},
            {"type": "input_file", "file_id": "file_1"},
        ],
    },
    {"type": "message", "role": "assistant", "content": "On it."},
    item("responses", *PAY),
    {"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "select 1"},
    {"type": "function_call_output", "call_id": "a", "output": "1"},
    {"type": "custom_tool_call_output", "call_id": "c", "output": "2"},
]
CHAT = [
    {"role": "developer", "content": "Be brief."},
    {
        "role": "user",
        "content": [
            {"type": "text", "text": "Pay this."},
            {"type": "image_url", "image_url": {"url": IMAGE, "detail": "low"}},
            {"type": "file", "file": {"file_id": "file_1"}},
        ],
    },
    {
        "role": "assistant",
        "content": "On it.",
        "tool_calls": [
            item("chat", *PAY),
            {"id": "c", "type": "custom", "custom": {"name": "sql", "input": "select 1"}},
        ],
    },
    {"role": "tool", "tool_call_id": "a", "content": "1"},
    {"role": "tool", "tool_call_id": "c", "content": "2"},
]


def test_a_transcript_converts_both_ways():
    assert convert.transcript(RESPONSES, to="chat") == CHAT
    assert convert.transcript(CHAT, to="responses") == RESPONSES


def test_each_result_lands_straight_after_its_call_in_chat():
    first, second = ({"type": "function_call_output", "call_id": call_id, "output": "1"} for call_id in "ab")
    user = {"role": "user", "content": "Well?"}
    items = [item("responses", *PAY), said("responses", "Wait."), item("responses", *LOOK), first, user, second]
    converted = convert.transcript(items, to="chat")
    assert [message["role"] for message in converted] == ["assistant", "tool", "tool", "user"]
    assert (converted[0]["content"], len(converted[0]["tool_calls"])) == ("Wait.", 2)


def test_definitions_convert_both_ways():
    specs = [ToolSpec("pay", "Pay.", {"type": "object", "properties": {"n": {"type": "integer"}}})]
    grammar = {"syntax": "regex", "definition": "a+"}
    flat = [*definitions("responses", specs), {"type": "custom", "name": "a", "format": {"type": "grammar", **grammar}}]
    custom = {"type": "custom", "custom": {"name": "a", "format": {"type": "grammar", "grammar": grammar}}}
    nested = [*definitions("chat", specs), custom]
    assert convert.definitions(flat, to="chat") == nested
    assert convert.definitions(nested, to="responses") == flat


def test_a_chat_tool_that_was_not_strict_does_not_become_strict():
    assert convert.definitions([{"type": "function", "function": {"name": "a"}}], to="responses")[0]["strict"] is False


@pytest.mark.parametrize(
    ("function", "entry", "to", "name"),
    [
        (convert.definitions, {"type": "web_search"}, "chat", "web_search"),
        (convert.transcript, {"type": "web_search_call", "id": "w"}, "chat", "web_search_call"),
        (convert.transcript, {"type": "reasoning", "summary": []}, "chat", "reasoning"),
        (convert.transcript, item("responses", *PAY) | {"async": True}, "chat", "async"),
        (convert.transcript, {"role": "assistant", "reasoning_content": "Hm."}, "responses", "reasoning"),
        (convert.transcript, {"role": "user", "content": [{"type": "input_audio"}]}, "responses", "input_audio"),
    ],
)
def test_what_has_no_equivalent_is_refused_by_name_unless_dropped_by_name(function, entry, to, name):
    with pytest.raises(InvalidRequest, match=name) as caught:
        function([entry], to=to)
    assert caught.value.code == "no_equivalent"
    assert name not in str(function([entry], to=to, drop=[name]))


@pytest.mark.parametrize(
    ("items", "to"),
    [
        (1, "chat"),
        (None, "responses"),
        (CHAT[0], "responses"),
        ([1], "chat"),
        ([{"role": "user", "content": 1}], "chat"),
        ([], "gemini"),
        (CHAT, "chat"),
    ],
)
def test_bad_input_is_an_invalid_request(items, to):
    with pytest.raises(InvalidRequest):
        convert.transcript(items, to=to)
