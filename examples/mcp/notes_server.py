"""Stands in for an MCP server that someone else wrote. It appends a note each time it is asked to."""

from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("notes")
notes = Path("notes.txt")


@server.tool()
def add(text: str) -> str:
    """Add a note."""
    with notes.open("a", encoding="utf-8") as file:
        file.write(text + "\n")
    return "added"


@server.tool()
def read() -> list[str]:
    """Return every note."""
    return notes.read_text(encoding="utf-8").splitlines() if notes.exists() else []


if __name__ == "__main__":
    server.run()
