"""Our tools for LangGraph. Its `run_id` changes on a resume and its `thread_id` spans many requests."""

from typing import Unpack

from executor.client import Client
from executor.integrations.bridge import Bridge, Options
from executor.integrations.extras import needs_extra

with needs_extra("langgraph"):
    from langchain_core.tools import BaseTool

    from executor.integrations.langgraph import messages, node, runs
    from executor.integrations.langgraph.tool import make_tool

__all__ = ["tools"]


def tools(app: Client, *, messages_key: str = "messages", **options: Unpack[Options]) -> list[BaseTool]:
    """The value for `ToolNode(...)` and `model.bind_tools(...)`. Options that are functions get the `ToolRuntime`."""
    bridge = Bridge(app, options)
    runs.install()
    node.install()
    messages.install()
    return [make_tool(bridge, listing, messages_key) for listing in bridge.listings]
