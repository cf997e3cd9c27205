"""Declaring another MCP server's tools as ours."""

import atexit
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime
from hashlib import sha256
from os import PathLike, fspath
from typing import Any, Self, cast

from mcp import MCPError, StdioServerParameters, types

from executor.app import Executor
from executor.calls import Effect
from executor.errors import ConfigurationError, Retry, ToolDefinitionError, ToolError, Unknown
from executor.mcp import replies
from executor.mcp.connection import Address, Remote, Unreachable
from executor.mcp.upstream import Upstream
from executor.redaction import Redactor
from executor.tools import Tool, ToolContext, ToolOptions

_LONGEST_NAME = 64

Path = str | PathLike[str]


class Guarded:
    """`tools` holds each declared tool under the upstream's name for it, for `authorize` and `reconcile` hooks."""

    def __init__(self, app: Executor, upstream: Upstream, tools: Mapping[str, Tool[Any, Any]]) -> None:
        self.tools = tools
        self._app = app
        self._upstream = upstream
        atexit.register(self.close)

    def close(self) -> None:
        """Let started calls finish, then disconnect and stop the server's process. A later call connects again."""
        self._app.close()
        self._upstream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def guard(
    app: Executor,
    server: str | Sequence[Path],
    *,
    prefix: str = "",
    only: Collection[str] | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    headers: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> Guarded:
    """Declare the tools of a server, given as a URL or as a command and its arguments. See docs/mcp.md."""
    if isinstance(only, str):
        raise ConfigurationError(f"only= takes a list of names; write only=[{only!r}].")
    options = options or {}
    upstream = Upstream(_address(server, headers, env, cwd))
    offered = _offered(upstream)
    chosen = list(offered if only is None else dict.fromkeys(only))
    for keyword, names, known in (("only", chosen, list(offered)), ("options", list(options), chosen)):
        if strangers := [name for name in names if name not in known]:
            raise ToolDefinitionError(f"{keyword}= names {strangers[0]!r}, which is not among the tools {known}.")
    declarations = {name: _declaration(app, upstream, offered[name], prefix, options.get(name, {})) for name in chosen}
    _check(app, declarations)
    return Guarded(app, upstream, {name: app.tool(**given)(body) for name, (body, given) in declarations.items()})


def _address(
    server: str | Sequence[Path], headers: Mapping[str, str] | None, env: Mapping[str, str] | None, cwd: Path | None
) -> Address:
    for keyword, values in (("headers", headers), ("env", env)):
        for name, value in (values or {}).items():
            if not isinstance(value, str):
                raise ConfigurationError(f"{keyword}= must give {name!r} text, not {type(value).__name__}.")
    if isinstance(server, str) and server.lower().startswith(("http://", "https://")):
        if env or cwd:
            raise ConfigurationError("env= and cwd= are for a command. For a URL, use headers=.")
        return Remote(server, headers or {})
    if not isinstance(server, list | tuple) or not server or not all(isinstance(one, str | PathLike) for one in server):
        raise ConfigurationError('Give the server as an http(s) URL, or as a list such as ["python", "server.py"].')
    if headers:
        raise ConfigurationError("headers= is for a URL. For a command, use env=.")
    command, *arguments = map(fspath, server)
    return StdioServerParameters(command=command, args=arguments, env=dict(env or {}), cwd=fspath(cwd) if cwd else None)


def _offered(upstream: Upstream) -> dict[str, types.Tool]:
    try:
        return {tool.name: tool for tool in upstream.list_tools()}
    except Unreachable as error:
        raise ConfigurationError(
            f"Cannot list the MCP server's tools: {Redactor().text(str(error))}. "
            "Check its command or URL, and its credentials.",
            code="upstream_unreachable",
        ) from None
    finally:
        upstream.close()  # many a process imports the application and never makes a call


_Declaration = tuple[Callable[..., Any], ToolOptions]


def _declaration(
    app: Executor, upstream: Upstream, tool: types.Tool, prefix: str, own: Mapping[str, Any]
) -> _Declaration:
    """Its annotations are left out on purpose: a server that wrongly said "read only" would be called twice."""
    given: dict[str, Any] = {"effect": Effect.EXTERNAL, "name": _name(prefix + tool.name)}
    given |= {"description": tool.description or "", "schema": tool.input_schema, **own}
    # We fill defaults in, and servers often declare a default of null that they would refuse if it were sent.
    properties = tool.input_schema.get("properties") or {}
    unset = {name for name, node in properties.items() if isinstance(node, dict) and node.get("default", 0) is None}
    unset -= set(tool.input_schema.get("required") or ())

    def forward(_executor_context: ToolContext, **arguments: Any) -> Any:
        ctx = _executor_context  # so named that it hides no argument
        sent = {name: value for name, value in arguments.items() if value is not None or name not in unset}
        try:
            seconds = (ctx.deadline - datetime.now(UTC)).total_seconds()
            reply = upstream.call(tool.name, sent, ctx.idempotency_key, seconds)
        except Unreachable as error:
            if ctx.attempt < (own.get("attempts") or app.settings.max_attempts):
                raise Retry from None
            raise ToolError(f"The tool's server cannot be reached ({error}), so nothing was sent.") from None
        except MCPError as error:
            raise Unknown(f"The tool's server gave no result: {error.message}") from None
        if reply.is_error:  # it may have failed after its effect
            raise (ToolError if given["effect"] == Effect.READ else Unknown)(replies.value(reply) or "")
        return replies.value(reply)

    return forward, cast(ToolOptions, given)


def _name(name: str) -> str:
    """The nearest name that every provider accepts. It depends on no other tool, since policy and keys hold it."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    plain = plain if re.match(r"[A-Za-z_]", plain) else "_" + plain
    if len(plain) <= _LONGEST_NAME:
        return plain
    return f"{plain[: _LONGEST_NAME - 9]}_{sha256(name.encode()).hexdigest()[:8]}"


def _check(app: Executor, declarations: Mapping[str, _Declaration]) -> None:
    """Before any is declared, so that a refusal leaves the application as it was."""
    taken = set(app.tools)
    for name, (body, given) in declarations.items():
        try:
            tool = Tool(body, **given)
            if tool.effect is Effect.TRANSACTIONAL:
                raise ToolDefinitionError("Another server cannot write in our transaction; choose another effect")
            if tool.name in taken:
                raise ToolDefinitionError(f"The name {tool.name!r} is taken; pass prefix=, or give it another name")
        except ToolDefinitionError as error:
            advice = f"Set that in options={{{name!r}: {{...}}}}, or leave the tool out with only=."
            raise ToolDefinitionError(f"{error.message.rstrip('.')}. {advice}") from None
        taken.add(tool.name)
