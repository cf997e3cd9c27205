"""OpenAI Chat Completions, and the many APIs that copy it."""

from collections.abc import Sequence
from typing import Any

from executor.calls import Answer, JsonObject, ProposedCall, ToolSpec
from executor.formats import foreign, ownership, refusals, strict
from executor.formats.decoding import encode
from executor.formats.proposal import Draft, Proposal
from executor.formats.shapes import as_list, as_object, as_text, without

_GOOD_ENDINGS = {"tool_calls", "stop", "function_call"}
_GOOD_ENDINGS |= {"tool_call", "tool_use", "end_turn", "stop_sequence", "eos", "eos_token"}  # other vendors' words
# A router may say `tool_calls` and leave the model's own ending in `native_finish_reason`.
_BAD_NATIVE_ENDINGS = {"length", "max_tokens", "max_output_tokens", "content_filter", "malformed_function_call"}
# The last two are where Groq and LiteLLM report the calls that they ran themselves.
_MESSAGE_FIELDS = {"role", "content", "tool_calls", "function_call", "parsed", "annotations", "reasoning_details"}
_MESSAGE_FIELDS |= {"executed_tools", "provider_specific_fields"}


def is_filled(value: Any) -> bool:
    """Some servers send every field, with empty strings in those that are not set."""
    return any(value.values()) if isinstance(value, dict) else bool(value)


def check_choice(choice: JsonObject) -> None:
    refusals.check_ending("finish_reason", choice.get("finish_reason"), _GOOD_ENDINGS)
    _check_native_ending(choice)


def _check_native_ending(choice: JsonObject) -> None:
    native = choice.get("native_finish_reason")
    if isinstance(native, str) and native.lower() in _BAD_NATIVE_ENDINGS:
        refusals.check_ending("native_finish_reason", native, ())


def read(response: JsonObject, draft: Draft) -> Proposal:
    draft.identify(response.get("id"))
    foreign.check_envelope(response)
    found = []
    for entry in as_list(response["choices"], "choices"):
        choice = as_object(entry, "a choice")
        refusals.check_no_error(choice)
        foreign.check_envelope(choice)
        message = as_object(choice.get("message"), "a choice's message")
        foreign.check_message(message, _MESSAGE_FIELDS)  # before the ending, which such a format also renames
        if choice.get("finish_reason") == "":  # unset, so it says no more than a bare message does
            _check_native_ending(choice)
        elif "finish_reason" in choice or "object" in response:
            check_choice(choice)
        found.append(message)
    return read_one_of(found, draft)


def read_one_of(choices: list[JsonObject], draft: Draft) -> Proposal:
    if len(choices) > 1:
        with_calls = [message for message in choices if message.get("tool_calls") or _has_legacy_call(message)]
        if len(with_calls) > 1:
            raise refusals.ambiguous("several choices hold calls")
        choices = with_calls or choices
    if not choices or not choices[0]:
        raise refusals.incomplete("it holds no message")
    return read_message(choices[0], draft)


def _has_legacy_call(message: JsonObject) -> bool:
    return is_filled(message.get("function_call"))


def read_message(message: JsonObject, draft: Draft) -> Proposal:
    foreign.check_message(message, _MESSAGE_FIELDS)
    entries = as_list(message.get("tool_calls"), "tool_calls")
    rest = message.copy()
    rest.pop("parsed", None)
    if not entries and _has_legacy_call(message):
        # The legacy form has no ID to answer, so it goes back as the tool call that replaced it.
        entries = [{"function": rest.pop("function_call")}]
    if rest.get("tool_calls") is not None:
        del rest["tool_calls"]
    output = draft.copy(rest)
    output["role"] = output.get("role") or "assistant"
    content = output.get("content")
    if type(content) is list and any(_is_type(part, "tool_use") for part in content):
        raise refusals.ambiguous("the message holds calls in two formats")
    if isinstance(content, list | dict):
        for part in content if isinstance(content, list) else [content]:
            foreign.check_part(part)
    if entries:
        output["tool_calls"] = [_read_call(as_object(entry, "a tool call"), draft) for entry in entries]
    return draft.finish("chat", [output], _text(content) or _text(output.get("refusal")))


def _read_call(entry: JsonObject, draft: Draft) -> JsonObject:
    kind = as_text(entry.get("type"), "a call's type") or ("custom" if is_filled(entry.get("custom")) else "function")
    if "function" not in entry and "custom" not in entry:
        foreign.check_part(entry)
        if entry.get("name"):
            raise foreign.unread_call(entry)
    body = without(as_object(entry.get("custom" if kind == "custom" else "function"), "a call"), "parsed_arguments")
    if kind not in ("function", "custom"):
        # It may be a call of ours under a wrong type. Moonshot names its own tools this way.
        if (body.get("name") or is_filled(entry.get("custom"))) and kind != "builtin_function":
            raise refusals.ambiguous(f"a tool call names a tool, but its type is {refusals.label(kind)}")
        output = draft.copy(entry)
        draft.leave(output)  # Chat wants a `tool` message for every entry
    elif ownership.qualifiers(entry) or ownership.qualifiers(body):
        output = draft.copy({**entry, "type": kind, kind: body})
        draft.others_call(output, "id", body.get("name"))
        draft.leave(output)
    elif kind == "custom":
        output = draft.copy({**entry, "type": kind})
        draft.custom_call(output, "id", body.get("name"), body.get("input"))
    else:
        output = draft.copy({**entry, "type": kind, "function": {**body, "arguments": None}})
        output["function"]["arguments"] = draft.text_call(output, "id", body.get("name"), body.get("arguments"))
    return output


def _is_type(part: Any, kind: str) -> bool:
    return type(part) is dict and part.get("type") == kind


def _text(content: Any) -> str:
    if type(content) is list:
        return "".join(_text(part.get("text")) for part in content if _is_type(part, "text"))
    return content if type(content) is str else ""


def result(answer: Answer) -> JsonObject:
    return {"role": "tool", "tool_call_id": answer.call.call_id, "content": answer.content}


def group(results: Sequence[JsonObject]) -> Sequence[JsonObject]:
    return results


def rebuild(calls: Sequence[ProposedCall]) -> list[JsonObject]:
    return [{"role": "assistant", "content": None, "tool_calls": [_entry(call) for call in calls]}]


def _entry(call: ProposedCall) -> JsonObject:
    arguments = call.arguments or {}
    if call.custom:
        custom = {"name": call.name, "input": arguments.get("input", "")}
        return {"id": call.call_id, "type": "custom", "custom": custom}
    return {"id": call.call_id, "type": "function", "function": {"name": call.name, "arguments": encode(arguments)}}


def definitions(specs: Sequence[ToolSpec]) -> list[JsonObject]:
    return [{"type": "function", "function": strict.openai_function(spec)} for spec in specs]
