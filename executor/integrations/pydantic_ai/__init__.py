"""Our tools for Pydantic AI. Its `run_id` changes on a resume and its `conversation_id` spans many requests."""

import json
from typing import Any, Unpack

from executor.calls import Effect, JsonObject
from executor.client import Client
from executor.engine.runtime.callers import AsyncCaller
from executor.errors import InvalidRequest
from executor.formats import refusals
from executor.integrations.bridge import Bridge, Options
from executor.integrations.extras import needs_extra
from executor.integrations.placing import Call, Invoked, Response, alone, old_turn
from executor.integrations.screening import REFUSALS, check_ending, screen

with needs_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, RunContext, ToolDefinition
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import ModelResponse, ToolCallPart, UserPromptPart
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

    from executor.integrations.pydantic_ai import models, runner

__all__ = ["toolset"]

_OURS = "executor"


def toolset(app: Client, *, id: str = "executor", **options: Unpack[Options]) -> AbstractToolset[Any]:
    """An item for `Agent(toolsets=[...])`. Options that are functions are given the `RunContext`."""
    runner.install()
    return _Toolset(Bridge(app, options), id)


class _Toolset(AbstractToolset[Any]):
    def __init__(self, bridge: Bridge, id: str) -> None:
        self._bridge = bridge
        self._id = id

    @property
    def id(self) -> str:
        return self._id

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        models.install()
        definitions = (
            ToolDefinition(
                name=listing.name,
                description=listing.description,
                parameters_json_schema=listing.parameters,
                sequential=listing.effect != Effect.READ,  # so the earlier calls are through when it is called
                metadata={_OURS: [id(self._bridge.app), listing.name]},  # a wrapper may rename it
            )
            for listing in self._bridge.listings
        )
        return {
            one.name: ToolsetTool(toolset=self, tool_def=one, max_retries=ctx.max_retries, args_validator=_Unchecked())
            for one in definitions
        }

    async def call_tool(self, name: str, tool_args: JsonObject, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> str:
        invoked = _as_invoked(self._bridge, name, tool_args, ctx)
        if _follows_a_pause(self._bridge, invoked):
            raise ApprovalRequired
        reply = await self._bridge.answer(AsyncCaller(), ctx, invoked)
        if reply.held:
            raise runner.HeldInLedger(reply.question)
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


def _as_invoked(bridge: Bridge, name: str, arguments: JsonObject, ctx: RunContext[Any]) -> Invoked:
    if not ctx.tool_call_id:
        raise InvalidRequest(f"The call to {name} has no tool_call_id. Call it through an agent.")
    responses = [message for message in ctx.messages if isinstance(message, ModelResponse)]
    refused = _screen(responses[-1]) if responses else {}
    if not responses or all(part.tool_call_id != ctx.tool_call_id for part in responses[-1].tool_calls):
        return alone(Call(ctx.tool_call_id, name, arguments))  # made by other code, such as another tool
    message, stamp = responses[-1], responses[-1].timestamp.isoformat()
    earlier = [part.tool_call_id for one in responses[:-1] for part in one.tool_calls]
    used, turn = set(earlier), old_turn(earlier + [part.tool_call_id for part in message.tool_calls], stamp)
    if (first_uses := runner.dispatch.get().first_uses) is not None:  # the history may have been trimmed
        ids = [part.tool_call_id for part in message.tool_calls]
        used |= {call_id for call_id in ids if first_uses.setdefault(call_id, stamp) != stamp}
    calls = []
    for part in message.tool_calls:
        call_id = part.tool_call_id
        if ours := name if call_id == ctx.tool_call_id else _our_name(bridge, part, ctx):
            calls.append(
                Call(call_id, ours, part.args or {}, call_id in used, turn, REFUSALS.get(refused.get(call_id, "")))
            )
    position = [call.id for call in calls].index(ctx.tool_call_id)
    call = calls[position]
    # If a hook or an approver has changed the arguments, the model's text is no longer the call.
    if not (isinstance(call.arguments, str) and _Unchecked().validate_json(call.arguments) == arguments):
        call = call._replace(arguments=arguments)
    scope = [runner.dispatch.get().path[:-1], ctx.agent and ctx.agent.name, _prompt(ctx)]
    return Invoked(Response(calls, scope, [stamp, message.provider_response_id, message.run_id]), position, call)


def _screen(message: ModelResponse) -> dict[str, str]:
    """Raises if the response was cut short."""
    details = message.provider_details or {}
    if message.state != "complete":
        raise refusals.incomplete("its stream stopped early")
    if ending := message.finish_reason or details.get("finish_reason"):
        check_ending("finish_reason", ending)
    elif message.provider_url:  # a model that is written in Python need not give one
        check_ending("finish_reason", None)
    parts = [
        {"type": "tool_call", "id": part.tool_call_id, "name": part.tool_name} | (part.provider_details or {})
        for part in message.tool_calls
    ]
    return {**screen(details.get(models.BLOCKS, ())), **screen(parts)}


def _our_name(bridge: Bridge, part: ToolCallPart, ctx: RunContext[Any]) -> str | None:
    """None for another of the application's tools. One that nobody has is a call that went wrong, as in `execute`."""
    if ctx.tool_manager is None:
        return part.tool_name if any(part.tool_name == one.name for one in bridge.listings) else None
    if (definition := ctx.tool_manager.get_tool_def(part.tool_name)) is None:
        return part.tool_name
    app, name = (definition.metadata or {}).get(_OURS) or (None, None)
    return name if app == id(bridge.app) else None


def _follows_a_pause(bridge: Bridge, invoked: Invoked) -> bool:
    """A side effect waits for every earlier call, and a read for our side effects."""
    paused = runner.dispatch.get().paused
    if invoked.call.name in bridge.reads:
        return any(call.id in paused and call.name not in bridge.reads for call in invoked.response.calls)
    return bool(paused)


def _prompt(ctx: RunContext[Any]) -> list[str] | None:
    """From the history, since a resumed run has no `ctx.prompt`."""
    for message in reversed(ctx.messages):
        for part in reversed(message.parts):
            if isinstance(part, UserPromptPart):
                pieces = [part.content] if isinstance(part.content, str) else part.content
                return [one if isinstance(one, str) else str(getattr(one, "identifier", "")) for one in pieces]
    return None
