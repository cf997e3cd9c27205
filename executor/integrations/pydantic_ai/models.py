"""Pydantic AI drops some of what says that a call must not run. These wrappers note it in `provider_details`."""

import sys
from typing import Any

from executor.calls import JsonObject
from executor.integrations.wrapping import wrap

BLOCKS = "executor_blocks"  # for `screening.screen`
_FIELDS = ("type", "id", "toolset_name", "incomplete")


def install() -> None:
    """A model's module is imported only if it is used, so this is repeated before each request."""
    for module, kind, method, wrapper in (
        ("anthropic", "AnthropicModel", "_process_response", _anthropic_response),
        ("anthropic._streaming", "AnthropicStreamedResponse", "_map_event", _anthropic_event),
        ("openai._chat_streaming", "OpenAIStreamedResponse", "_missing_finish_reason", _chat_stream_stopped),
    ):
        package = f"pydantic_ai.models.{module.partition('.')[0]}"
        if owner := getattr(sys.modules.get(f"pydantic_ai.models.{module}") or sys.modules.get(package), kind, None):
            wrap(owner, method, wrapper)


def _anthropic_response(original: Any, model: Any, response: Any, *arguments: Any, **keywords: Any) -> Any:
    result = original(model, response, *arguments, **keywords)
    _note(result, [_outline(block) for block in response.content])
    return result


def _anthropic_event(original: Any, stream: Any, event: Any) -> Any:
    if getattr(event, "incomplete", None) is True:
        _note(stream, [{"incomplete": True}])
    elif block := getattr(event, "content_block", None):
        blocks = vars(stream).setdefault("_executor_blocks", [])
        blocks.append(_outline(block))
        if _matters(blocks[-1]):
            _note(stream, blocks)
            blocks.clear()
    return original(stream, event)


def _chat_stream_stopped(original: Any, stream: Any) -> Any:
    """It would report `stop`."""
    _note(stream, [{"incomplete": True}])
    return original(stream)


def _outline(block: Any) -> JsonObject:
    return {name: value for name in _FIELDS if (value := getattr(block, name, None))}


def _matters(block: JsonObject) -> bool:
    return block.get("type") == "fallback" or "toolset_name" in block or "incomplete" in block


def _note(response: Any, blocks: list[JsonObject]) -> None:
    if any(map(_matters, blocks)):
        details = response.provider_details or {}
        response.provider_details = details | {BLOCKS: [*details.get(BLOCKS, ()), *blocks]}
