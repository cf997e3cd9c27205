"""Our tools for the OpenAI Agents SDK. It refuses a call ID that is reused within a run, so no `turn` is needed."""

import asyncio
import json
from contextlib import suppress
from typing import Any, Unpack

from executor import formats
from executor.calls import JsonObject, Outcome, Status
from executor.client import Client
from executor.errors import InvalidArguments
from executor.integrations.bridge import Bridge, Call, Options
from executor.integrations.extras import needs_extra

with needs_extra("openai-agents"):
    from agents import FunctionTool, RunContextWrapper, RunState, Tool
    from agents.tool_context import ToolContext

__all__ = ["arelease", "release", "tools"]


def tools(app: Client, **options: Unpack[Options]) -> list[Tool]:
    """The value for `Agent(tools=...)`. Options that are functions are given the `RunContextWrapper`."""
    bridge = Bridge(app, options)
    definitions = formats.definitions("responses", [listing.spec for listing in bridge.listings])
    return [_Link(bridge, definition).tool for definition in definitions]


def release(state: RunState[Any, Any], context: Any) -> list[Outcome]:
    """Let a paused run go on with each of our calls that the ledger has decided. Returns those that still wait.

    This approves nothing: the SDK merely calls the tool, and the ledger answers with what was decided there.
    """
    waiting = []
    for item in state.get_interruptions():
        for tool in item.agent.tools:
            if isinstance(tool, FunctionTool) and tool.name == item.name and isinstance(tool.needs_approval, _Link):
                if outcome := tool.needs_approval.waiting(RunContextWrapper(context), item.call_id):
                    waiting.append(outcome)
                else:
                    state.approve(item)
    return waiting


async def arelease(state: RunState[Any, Any], context: Any) -> list[Outcome]:
    return await asyncio.to_thread(release, state, context)


class _Link:
    """One tool's two callbacks. It is itself the tool's `needs_approval`, which is how `release` knows ours."""

    def __init__(self, bridge: Bridge, definition: JsonObject) -> None:
        self._bridge = bridge
        self._name = definition["name"]
        self.tool = FunctionTool(
            name=self._name,
            description=definition.get("description", ""),
            params_json_schema=definition["parameters"],
            strict_json_schema=definition["strict"],
            on_invoke_tool=self._invoke,
            needs_approval=self if bridge.pause else False,
        )

    async def __call__(self, run: RunContextWrapper[Any], arguments: JsonObject, call_id: str) -> bool:
        """The SDK can pause only before it calls a tool, so a call that the policy will hold is stored from here."""
        if self.tool.tool_input_guardrails:  # they run later, and must see a call before the ledger can run it
            return False
        if not await asyncio.to_thread(self._will_be_held, self._bridge.asker(run), arguments):
            return False
        return (await self._bridge.aanswer(run, Call(call_id, self._name, arguments))).pauses

    def waiting(self, run: RunContextWrapper[Any], call_id: str | None) -> Outcome | None:
        asker = self._bridge.asker(run)
        held = self._bridge.app.outcomes(
            request_id=asker["request_id"], principal=asker["principal"], status=Status.AWAITING_APPROVAL
        )
        return next((one for one in held if (one.call_id, one.tenant) == (call_id, asker.get("tenant"))), None)

    async def _invoke(self, run: ToolContext[Any], text: str) -> str:
        call = Call(run.tool_call_id, self._name, text)
        reply = await self._bridge.aanswer(run, call)
        if reply.outcome.status is Status.CONFLICT and reply.outcome.arguments is None:
            # Text that we refuse, such as a repeated key, may have been stored for approval as the SDK read it.
            # Its key is taken, so asking for that reading can only fetch its answer.
            with suppress(ValueError):
                reply = await self._bridge.aanswer(run, call._replace(arguments=json.loads(text)))
        return reply.content

    def _will_be_held(self, asker: dict[str, Any], arguments: JsonObject) -> bool:
        facts = {name: asker.get(name) for name in ("tenant", "context")}
        try:
            explanation = self._bridge.app.policy.explain(
                principal=asker["principal"], tool=self._name, arguments=arguments, **facts
            )
        except InvalidArguments:
            return False
        return explanation.verdict.decision == "approve"
