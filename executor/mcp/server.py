"""The MCP server that both transports share."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from executor.calls import Effect, JsonObject
from executor.client import Client
from executor.engine.process.catalog import Listing
from executor.errors import ExecutorError
from executor.mcp import results
from executor.mcp.calls import Calls, Identity

Context = ServerRequestContext[Any, Any]


def make_server(app: Client, calls: Calls, identity: Callable[[Context], Identity]) -> Server[Any]:
    async def list_tools(ctx: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        try:
            listings = await app.alistings(principal=identity(ctx).principal)
        except ExecutorError as error:
            raise MCPError(types.INTERNAL_ERROR, results.public_text(error), {"code": error.code}) from None
        return types.ListToolsResult(tools=[_describe(listing) for listing in listings])

    async def call_tool(ctx: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            record = await calls.make(identity(ctx), params.name, params.arguments, params.meta or {})
        except ExecutorError as error:
            return results.of_error(error)
        return results.of_call(record, app.settings.mcp_window_seconds)

    def input_schema(name: str) -> JsonObject | None:
        """Without this, the SDK would list every tool before each HTTP call."""
        listing = app.engine.catalog.find(name)
        return listing.parameters if listing else None

    return Server(
        "idempotent-executor",
        version=version("idempotent-executor"),
        get_tool_input_schema=input_schema,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _describe(listing: Listing) -> types.Tool:
    """No output schema: redaction, a cut result and a waiting call's status would each break it."""
    reads = listing.effect == Effect.READ
    hints = types.ToolAnnotations(
        read_only_hint=reads,
        destructive_hint=not reads,
        # A client that retries on this hint is safe: its repeat is the same operation, under the same key.
        idempotent_hint=reads or (listing.effect == Effect.IDEMPOTENT and not listing.repeatable),
        open_world_hint=listing.effect != Effect.TRANSACTIONAL,
    )
    return types.Tool(
        name=listing.name, description=listing.description, input_schema=listing.parameters, annotations=hints
    )
