"""The same tool on the MCP SDK's own server: over HTTP if given a port, else over standard input and output."""

import sys

from mcp.server import MCPServer

from benchmarks.speed import work

server = MCPServer("shop")


@server.tool()
def refund(order: str, note: str = "") -> dict[str, str]:
    return work.append_line(order, note)


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", port=int(sys.argv[1]), stateless_http=True, json_response=True)
    else:
        server.run()
