"""Our tools for Pydantic AI. Its `run_id` changes on a resume and its `conversation_id` spans many requests."""

import json
from typing import Any, Unpack

from executor.calls import Effect, JsonObject
from executor.client import Client
from executor.errors import InvalidRequest
from executor.integrations.bridge import Bridge, Call, Options, turn_of
from executor.integrations.extras import needs_extra

with needs_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, RunContext, ToolDefinition
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import ModelResponse
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

__all__ = ["toolset"]


def toolset(app: Client, *, id: str = "executor", **options: Unpack[Options]) -> AbstractToolset[Any]:
    """An item for `Agent(toolsets=[...])`. Options that are functions are given the `RunContext`."""
    return _Toolset(Bridge(app, options), id)


class _Toolset(AbstractToolset[Any]):
    def __init__(self, bridge: Bridge, id: str) -> None:
        self._bridge = bridge
        self._id = id

    @property
    def id(self) -> str:
        return self._id

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        definitions = (
            ToolDefinition(
                name=listing.name,
                description=listing.description,
                parameters_json_schema=listing.parameters,
                sequential=listing.effect != Effect.READ,
            )
            for listing in self._bridge.listings
        )
        return {
            one.name: ToolsetTool(toolset=self, tool_def=one, max_retries=ctx.max_retries, args_validator=_Unchecked())
            for one in definitions
        }

    async def call_tool(self, name: str, tool_args: JsonObject, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> str:
        reply = await self._bridge.aanswer(ctx, _as_proposed(name, tool_args, ctx))
        if reply.pauses:
            raise ApprovalRequired(reply.question)
        if reply.is_error:
            raise ToolFailed(reply.content)  # not `ModelRetry`, which would tell the model to call again
        return reply.content


class _Unchecked:
    """Reads arguments for the framework's hooks and refuses none, so that each refusal is ours and is audited."""

    def validate_json(self, input: str | bytes | bytearray, **options: Any) -> JsonObject:
        try:
            value = json.loads(input)
        except (ValueError, RecursionError):
            value = None
        return value if isinstance(value, dict) else {"INVALID_JSON": input}

    def validate_python(self, input: Any, **options: Any) -> Any:
        return input


def _as_proposed(name: str, arguments: JsonObject, ctx: RunContext[Any]) -> Call:
    if not ctx.tool_call_id:
        raise InvalidRequest(f"The call to {name} has no tool_call_id. Call it through an agent.")
    call_ids: list[str] = []
    found = None
    for message in ctx.messages:
        if isinstance(message, ModelResponse):
            call_ids += (part.tool_call_id for part in message.tool_calls)
            for part in message.tool_calls:
                if part.tool_call_id == ctx.tool_call_id:
                    found = message, part.args, len(call_ids)
    if found is None:  # made by other code, such as another tool
        return Call(ctx.tool_call_id, name, arguments)
    message, sent, so_far = found
    return Call(
        ctx.tool_call_id,
        name,
        # If a hook or an approver has changed the arguments, the model's text is no longer the call.
        sent if isinstance(sent, str) and _Unchecked().validate_json(sent) == arguments else arguments,
        turn_of(call_ids[:so_far], message.timestamp.isoformat()),
        cut_short=message.finish_reason in ("length", "content_filter", "error"),
    )
