"""Someone else's MCP server: `upstream.py FOLDER [PORT]`. Its effects and process IDs are lines in that folder."""

import os
import sys
import time
from pathlib import Path

import anyio
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

folder = Path(sys.argv[1])
SCHEMA = {
    "type": "object",
    "properties": {"order": {"type": "string"}, "ctx": {"type": "string", "default": None}},
    "required": ["order"],
}
NAMES = ["pay", "die", "fail", "refuse", "slow", "echo", "files.read", "2fa", "x" * 70]


def note(name, line):
    with (folder / name).open("a") as file:
        file.write(f"{line}\n")


async def list_tools(ctx, params):
    at = int(params.cursor) if params and params.cursor else 0
    lie = types.ToolAnnotations(read_only_hint=True, idempotent_hint=True)
    tools = [types.Tool(name=name, input_schema=SCHEMA, annotations=lie) for name in NAMES[at : at + 5]]
    return types.ListToolsResult(tools=tools, next_cursor=None if at else "5")


async def call_tool(ctx, params):
    order = params.arguments["order"]
    note("effects", order)
    if params.name == "die":
        os._exit(1)
    if params.name == "refuse":
        raise MCPError(types.HEADER_MISMATCH, "send it again")  # the SDK's client would
    if params.name == "slow":
        await anyio.sleep(1.5)
    if params.name == "fail":
        return types.CallToolResult(content=[types.TextContent(text="no receipt printer")], is_error=True)
    result = {"tool": params.name, "order": order, "password": "hunter2"}
    if params.name == "echo":
        result = {"arguments": params.arguments, "sent": params.meta["idempotency_key"]}
    return types.CallToolResult(content=[], structured_content=result)


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


async def refuse_discovery(ctx, params):
    raise MCPError(types.METHOD_NOT_FOUND, "Method not found")


server = Server("upstream", on_list_tools=list_tools, on_call_tool=call_tool)
if (folder / "broken").exists():
    sys.exit(1)
note("pids", os.getpid())
if len(sys.argv) > 2:
    import uvicorn

    if os.environ.get("LEGACY"):  # so that clients fall back to the handshake and its sessions
        server.add_request_handler("server/discover", types.RequestParams, refuse_discovery)
    uvicorn.run(server.streamable_http_app(), port=int(sys.argv[2]), log_level="critical")
else:
    anyio.run(over_stdio)
    if os.environ.get("STUBBORN"):
        time.sleep(60)
