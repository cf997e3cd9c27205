"""Whose a call is: ours to run, the provider's, or the application's to answer.

A test holds these tables against the SDKs' types. What they don't list is judged by its shape, and is never run.
"""

import re
from collections.abc import Mapping

from executor.calls import JsonObject
from executor.formats.shapes import as_id

RESPONSES_CALLS = frozenset({"function_call", "custom_tool_call"})
RESPONSES_APPLICATION = frozenset({"local_shell_call", "apply_patch_call", "computer_call", "mcp_approval_request"})
# The item says which side runs it. Where it doesn't, this is the side.
RESPONSES_EITHER = {
    "shell_call": "client",
    "tool_search_call": "server",
    "video_metadata_call": "server",
    "video_read_call": "server",
}
RESPONSES_PROVIDER = frozenset(
    {"message", "reasoning", "reasoning_deadline", "current_time_reminder", "compaction", "configuration_update"}
    | {"additional_tools", "agent_message", "program", "mcp_list_tools", "mcp_call", "clock_call", "multi_agent_call"}
    | {"web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"}
    | {"x_search_call", "code_execution_call", "view_image_call", "view_x_video_call"}  # xAI's
)
ANTHROPIC_PROVIDER = frozenset(
    {"text", "thinking", "redacted_thinking", "compaction", "fallback", "container_upload"}
    | {"server_tool_use", "mcp_tool_use", "mcp_tool_listing"}
)
GEMINI_PROVIDER = frozenset(
    {"text", "thought", "thoughtSignature", "inlineData", "fileData", "partMetadata"}
    | {"executableCode", "codeExecutionResult", "toolCall", "toolResponse", "functionResponse"}
)
# Fields of a call that leave it ours.
CALL_FIELDS = frozenset(
    {"type", "id", "call_id", "index", "name", "function", "custom", "arguments", "input", "args"}
    | {"status", "caller", "async", "agent", "created_by", "partialArgs", "willContinue"}
)

# Providers add harmless fields to every call without notice, so a new field counts only if it is named for an owner.
_OWNER = re.compile(r"namespace|tool_?set|server_?(label|name)|connector|provider_?executed", re.IGNORECASE)
_REQUEST = re.compile(r"(_call|_request|_use|Call|Request|Use)$")
_ANSWERS = ("_output", "_result", "_response")
_OWN_RESULT = ("output", "outputs", "result", "results")
_ITEM_IDS = ("call_id", "id")
_ANSWER_IDS = ("call_id", "tool_call_id", "tool_use_id", "approval_request_id", "id")


def qualifiers(call: JsonObject) -> JsonObject:
    """The fields that make this a call to someone else's tool, whatever its name."""
    if call.keys() <= CALL_FIELDS:
        return {}
    found = {key: value for key, value in call.items() if value and isinstance(key, str) and _OWNER.search(key)}
    # OpenAI gives a plain function that was loaded by tool search its own name as its namespace.
    if isinstance(name := call.get("name"), str) and found.get("namespace") == name:
        del found["namespace"]
    return found


def program(call: JsonObject) -> JsonObject | None:
    """The hosted program that made this call, if the model did not make it directly."""
    caller = call.get("caller")
    return dict(caller) if isinstance(caller, Mapping) and caller.get("type") not in (None, "direct") else None


def asks_application(item: JsonObject) -> bool:
    """Whether a Responses item or an Anthropic block, of a type that we never run, wants an answer."""
    kind = item.get("type")
    if not isinstance(kind, str) or kind in RESPONSES_PROVIDER or kind in ANTHROPIC_PROVIDER:
        return False
    if kind in RESPONSES_CALLS or is_answer(item):
        return False
    if kind in RESPONSES_APPLICATION:
        return True
    if kind in RESPONSES_EITHER or item.get("execution") in ("client", "server"):
        environment = item.get("environment")
        hosted = isinstance(environment, Mapping) and str(environment.get("type")).startswith("container")
        return not hosted and (item.get("execution") or RESPONSES_EITHER.get(kind)) != "server"
    if any(item.get(key) is not None for key in _OWN_RESULT):
        return False
    return bool(_REQUEST.search(kind) or item.get("call_id") or ("name" in item and "input" in item))


def part_asks_application(part: JsonObject) -> bool:
    """The same for a Gemini part, whose key is its type."""
    return any(_REQUEST.search(str(key)) for key in part.keys() - GEMINI_PROVIDER if part[key])


def is_answer(item: JsonObject) -> bool:
    """Whether this answers a call of any kind, be it the provider's own or the application's."""
    kind = item.get("type")
    if isinstance(kind, str):
        return kind.endswith(_ANSWERS) or item.get("role") == "tool"
    return item.get("role") == "tool" or any(
        value and str(key).endswith(("Response", "_response")) for key, value in item.items()
    )


def item_id(item: JsonObject) -> str:
    """The ID under which a call is answered. Empty if it has none."""
    return _first_id(item, _ITEM_IDS)


def answered_id(answer: JsonObject) -> str:
    """The ID of the call that this answers. Empty if it names none."""
    return _first_id(answer, _ANSWER_IDS)


def outline(item: JsonObject) -> JsonObject:
    """An item's type and ID, and none of its payload, so that it may be stored and logged."""
    kind = item.get("type") or next((key for key in item if _REQUEST.search(key)), None)
    return {"type": kind[:64] if isinstance(kind, str) else "unrecognised", "id": item_id(item)}


def _first_id(item: JsonObject, keys: tuple[str, ...]) -> str:
    # A Gemini part has no type, and keeps its ID one level down.
    holders = [item] if "type" in item or "role" in item else [one for one in item.values() if isinstance(one, Mapping)]
    ids = (holder.get(key) for holder in holders for key in keys)
    return next((as_id(one) for one in ids if one and isinstance(one, str | int)), "")
