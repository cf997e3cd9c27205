"""Our tools for the OpenAI Agents SDK."""

import asyncio
from typing import Any, Unpack

from executor import formats
from executor.calls import Outcome
from executor.client import Client
from executor.integrations.bridge import Bridge, Options
from executor.integrations.extras import needs_extra
from executor.integrations.placing import Call

with needs_extra("openai-agents"):
    from agents import FunctionTool, RunContextWrapper, RunState, Tool

    from executor.integrations.openai_agents import models, runner
    from executor.integrations.openai_agents.link import Link

__all__ = ["arelease", "release", "tools"]


def tools(app: Client, **options: Unpack[Options]) -> list[Tool]:
    """The value for `Agent(tools=...)`. Options that are functions are given the `RunContextWrapper`."""
    bridge = Bridge(app, options)
    runner.install()
    models.install()
    definitions = formats.definitions("responses", [listing.spec for listing in bridge.listings])
    return [Link(bridge, definition).tool for definition in definitions]


def release(state: RunState[Any, Any], context: Any) -> list[Outcome]:
    """Let a paused run go on with each of our calls that the ledger has let go. Returns those that still wait.

    This approves nothing: the SDK merely calls the tool, and the ledger answers with what was decided there.
    """
    waiting = {}
    for item in state.get_interruptions():
        for tool in item.agent.tools:
            if isinstance(tool, FunctionTool) and tool.name == item.name and isinstance(tool.needs_approval, Link):
                link = tool.needs_approval
                call = Call(item.call_id or "", link.name, item.arguments or "")
                if outcome := link.bridge.waiting(RunContextWrapper(context), call):
                    waiting[outcome.reference] = outcome
                else:
                    state.approve(item)
    return [*waiting.values()]


async def arelease(state: RunState[Any, Any], context: Any) -> list[Outcome]:
    return await asyncio.to_thread(release, state, context)
