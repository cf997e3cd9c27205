"""What an MCP client is told about a call."""

import json
from typing import Any

import pydantic_core
from mcp.types import CallToolResult, TextContent

from executor.ascii_json import encode
from executor.calls import OPEN, ProposedCall, Status
from executor.engine.answering import answers
from executor.errors import ConfigurationError, DatabaseUnavailable, ExecutorError, SchemaMismatch
from executor.ledger.calls.records import Record
from executor.telemetry.logs import describe_exception, log

# The engine's note says not to call again, but here a repeat is the only way to the result.
_WAITING_NOTE = "{} To learn how it ends, repeat exactly this call, at the latest {:g} seconds after it has ended."
_KEY_CONFLICT = "Operation {} used this idempotency key with another tool or arguments. A new call needs a new key."


def of_call(record: Record, window: float) -> CallToolResult:
    answer = answers.answer(ProposedCall(record.call_id, record.tool, {}), record)
    text, status = answer.content, Status(record.status)
    if status in OPEN:
        text = encode(json.loads(text) | {"note": _WAITING_NOTE.format(answers.standing(record), window)})
    elif record.code == "key_conflict" and record.answer:
        error = {"code": record.code, "message": _KEY_CONFLICT.format(record.related)}
        text = encode(json.loads(text) | {"error": error})
    meta = {"executor/reference": record.ref, "executor/status": status.value}
    return _result(text, answer.is_error, meta, duplicate=status is Status.DUPLICATE)


def of_error(error: ExecutorError) -> CallToolResult:
    return _result(encode({"error": {"code": error.code, "message": public_text(error)}}), True, None)


def public_text(error: ExecutorError) -> str:
    """Trouble on our side goes to the log alone: its text can name the database's host and role."""
    if not isinstance(error, DatabaseUnavailable | SchemaMismatch | ConfigurationError):
        return error.message
    log().error("mcp_request_failed", **describe_exception(error))
    return (
        "The server cannot use its ledger now, and its log says why. A call may have been accepted all the same. "
        "Repeat the same request later."
    )


def _result(text: str, is_error: bool, meta: dict[str, Any] | None, *, duplicate: bool = False) -> CallToolResult:
    result = CallToolResult(content=[TextContent(text=text)], is_error=is_error, _meta=meta)
    try:
        # Read by the SDK's own parser, as deep as it will lie in the reply. What that cannot carry (a lone
        # surrogate, very deep nesting) would break the connection, and so goes as text alone.
        [[[value]]] = pydantic_core.from_json(f"[[[{text}]]]")
    except ValueError:
        return result
    mark = {}
    if duplicate and "result" in value:  # a program finds the result's fields where they always are
        # Some hosts show the model this in place of the text, so it too must say that the call did not run.
        mark, value = {"executor/duplicate": value}, value.pop("result")
    result.structured_content = (value if isinstance(value, dict) else {"result": value}) | mark
    return result
