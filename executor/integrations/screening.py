"""Responses and calls that must not run, by what a framework has kept of the provider's own words."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from executor.calls import CallError
from executor.formats import refusals

# Frameworks reach more providers than `formats` reads, and LangChain repeats a word that two chunks both carry.
_GOOD_ENDING = re.compile(
    "(stop|stop_sequence|end_turn|eos|eos_token|tool_calls?|tool_use|function_call"
    "|pause_turn|compaction|completed?|requires_action)+",
    re.IGNORECASE,
)
REFUSALS = {
    error.code: error
    for error in (
        CallError("declined", "The model that made this call then declined to go on, and another took over."),
        CallError("foreign_tool", "The call names a namespace or toolset that this tool does not belong to."),
    )
}


def check_ending(field: str, value: object) -> None:
    word = getattr(value, "name", value)  # some providers' SDKs use an enumeration
    if not (isinstance(word, str) and _GOOD_ENDING.fullmatch(word)):
        refusals.check_ending(field, word, ())


def screen(blocks: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """By call ID, the code in `REFUSALS` of each call that is not ours to run. `blocks` are a response's, in order."""
    found: dict[str, str] = {}
    call_ids: list[str] = []
    for block in blocks:
        if block.get("incomplete") is True or block.get("status") == "incomplete":
            raise refusals.incomplete("a part of it was cut short")
        if block.get("type") == "fallback":
            found |= dict.fromkeys(call_ids, "declined")
            call_ids.clear()
        elif block.get("type") in ("tool_use", "function_call", "tool_call"):
            call_ids.append(call_id := block.get("call_id") or block.get("id") or "")
            # OpenAI puts a function that was found by tool search in a namespace of its own name.
            if block.get("toolset_name") or block.get("namespace") not in (None, "", block.get("name")):
                found[call_id] = "foreign_tool"
    return found
