"""The Model Context Protocol: serving our tools, and guarding another server's."""

from executor.errors import ConfigurationError

try:
    from mcp import Client as _  # noqa: F401 (versions before 2 lack it)
except ImportError as error:
    raise ConfigurationError(
        'MCP needs the `mcp` extra. In a checkout of idempotent-executor, run: pip install ".[mcp]"',
        code="missing_extra",
    ) from error

from executor.mcp.guarding import guard

__all__ = ["guard"]
