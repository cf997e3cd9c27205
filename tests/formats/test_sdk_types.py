"""These fail when an SDK gains a kind of item, or a field of a call, that `ownership.py` has not classified.

Read what the SDK says of the new name. If it changes whether a call runs, or whose it is, teach the reader first.
"""

from typing import Annotated, get_args, get_origin

import pytest
from anthropic import types as anthropic
from anthropic.types import beta as anthropic_beta
from google.genai import types as gemini
from openai.types import beta as openai_beta
from openai.types import chat, responses
from openai.types.chat import chat_completion_chunk as chunks
from pydantic import BaseModel

from executor.formats import ownership


def models(annotation):
    annotation = getattr(annotation, "__value__", annotation)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        annotation.model_rebuild()
        return [annotation]
    members = get_args(annotation)[: 1 if get_origin(annotation) is Annotated else None]
    return [model for member in members for model in models(member)]


def by_type(*unions):
    return [(kind, model) for union in unions for model in models(union) for kind in values(model, "type")]


def values(model, name):
    found = get_args(model.model_fields[name].annotation)
    return [value for one in found for value in ([one] if isinstance(one, str) else get_args(one))]


def fields(*some):
    return {field.alias or name for model in some for name, field in model.model_fields.items()}


def inner(model, name):
    return models(model.model_fields[name].annotation)


ITEMS = by_type(responses.ResponseOutputItem, openai_beta.BetaResponseOutputItem)
BLOCKS = by_type(anthropic.ContentBlock, anthropic_beta.BetaContentBlock)
EVENTS = by_type(anthropic.RawMessageStreamEvent, anthropic_beta.BetaRawMessageStreamEvent)
CHAT_CALLS = by_type(chat.ChatCompletionMessageToolCallUnion, chunks.ChoiceDeltaToolCall)
CALLS = [
    *(model for kind, model in ITEMS + BLOCKS if kind in {*ownership.RESPONSES_CALLS, "tool_use"}),
    *(model for kind, holder in CHAT_CALLS for model in (holder, *inner(holder, kind))),
    gemini.FunctionCall,
]


def test_every_responses_item_is_classified():
    asking = ownership.RESPONSES_CALLS | ownership.RESPONSES_APPLICATION | ownership.RESPONSES_EITHER.keys()
    kinds = {kind for kind, _ in ITEMS}
    assert asking <= kinds
    answers = {f"{kind}_output" for kind in asking | ownership.RESPONSES_PROVIDER}
    assert kinds - asking - ownership.RESPONSES_PROVIDER - answers == {"tool_search_output", "mcp_approval_response"}


def test_every_item_that_says_which_side_runs_it_is_asked():
    sided = [(kind, model) for kind, model in ITEMS if {"execution", "environment"} & fields(model)]
    assert {kind for kind, _ in sided if not kind.endswith("_output")} == ownership.RESPONSES_EITHER.keys()
    assert {side for _, one in sided if "execution" in fields(one) for side in values(one, "execution")} == {
        "client",
        "server",
    }
    places = [one.model_fields["environment"].annotation for _, one in sided if "environment" in fields(one)]
    assert {kind for kind, _ in by_type(*places)} == {"local", "container_reference"}


def test_every_anthropic_block_is_classified():
    results = {kind for kind, model in BLOCKS if "tool_use_id" in fields(model) and kind.endswith("_tool_result")}
    assert {kind for kind, _ in BLOCKS} - results == ownership.ANTHROPIC_PROVIDER | {"tool_use"}


def test_every_gemini_part_is_classified():
    about_media = {"mediaResolution", "mediaProcessing", "audioTranscription"}
    about_media |= {f"{kind}Metadata" for kind in ("video", "speech", "document", "spreadsheet", "audio", "image")}
    assert fields(gemini.Part) - about_media == ownership.GEMINI_PROVIDER | {"functionCall"}


def test_every_chat_call_and_message_field_is_classified():
    assert {kind for kind, _ in CHAT_CALLS} == {"function", "custom"}
    said = {"role", "content", "refusal", "annotations", "audio"}
    assert fields(chat.ChatCompletionMessage, chunks.ChoiceDelta) - said == {"tool_calls", "function_call"}


@pytest.mark.parametrize("model", CALLS, ids=lambda model: model.__name__)
def test_every_field_of_a_call_is_classified(model):
    others = fields(model) - ownership.CALL_FIELDS
    assert others <= {"namespace", "toolset_name"}
    assert ownership.qualifiers(dict.fromkeys(others, "theirs")).keys() == others


def test_every_caller_and_status_of_a_call_is_classified():
    callers = [model.model_fields["caller"].annotation for model in CALLS if "caller" in fields(model)]
    programs = {"program", "code_execution_20250825", "code_execution_20260120"}
    assert {kind for kind, _ in by_type(*callers)} == {"direct", *programs}
    statuses = {status for model in CALLS if "status" in fields(model) for status in values(model, "status")}
    assert statuses == {"completed", "in_progress", "incomplete"}


def test_every_field_around_an_anthropic_block_is_classified():
    events = [model for kind, model in EVENTS if kind.startswith("content_block_")]
    # `replayed` marks text that an earlier stream has shown already.
    assert fields(*events) - {"type", "index", "content_block", "delta", "replayed"} == {"incomplete"}
    message = fields(anthropic.Message, anthropic_beta.BetaMessage)
    assert {name for name in message if "content" in name} == {"content", "incomplete_content"}
