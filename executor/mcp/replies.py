"""From an upstream server's reply to a result that can be redacted and stored."""

import json
from contextlib import suppress
from typing import Any

from mcp.types import CallToolResult, TextContent


def value(reply: CallToolResult) -> Any:
    """Its structured content or its one text, or else every part, so that none is lost."""
    structured = reply.structured_content
    texts = [block.text for block in reply.content if isinstance(block, TextContent)]
    if len(texts) == len(reply.content):
        if structured is None and len(texts) == 1:
            parsed = _parsed(texts[0])
            return parsed if isinstance(parsed, dict | list) else texts[0]  # as fields, which redaction can name
        if not texts or _repeats(texts, structured):
            return structured
    blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in reply.content]
    return {"content": blocks} | ({} if structured is None else {"structuredContent": structured})


def _repeats(texts: list[str], structured: Any) -> bool:
    """Servers wrap a result that is not an object as `result`, and write a list one item to a block."""
    for items in (texts, [_parsed(text) for text in texts]):
        if structured == {"result": items} or (len(items) == 1 and structured in (items[0], {"result": items[0]})):
            return True
    return False


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
