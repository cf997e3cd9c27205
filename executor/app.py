"""A client that also holds tools, and can run them."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, ParamSpec, TypeVar, Unpack

from executor.client import Client
from executor.engine import turns
from executor.engine.requests import RequestOptions
from executor.engine.runtime.callers import AsyncCaller, Caller, block
from executor.errors import ToolDefinitionError
from executor.tools import Tool, ToolOptions
from executor.turn import Turn

P = ParamSpec("P")
R = TypeVar("R")


class Executor(Client):
    @property
    def tools(self) -> Mapping[str, Tool[Any, Any]]:
        return MappingProxyType(self._tools)

    def tool(self, *misused: None, **options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]:
        """Declare a tool. Only declared tools can run."""
        if misused:
            raise ToolDefinitionError('effect= is required, as a keyword: write @app.tool(effect="...").')

        def declare(function: Callable[P, R]) -> Tool[P, R]:
            tool = Tool(function, **options)
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise ToolDefinitionError(f"Tool {tool.name!r} is already declared. Pass another name=.")
            return tool

        return declare

    def attach(self, celery_app: Any) -> None:
        """Add our tasks to a Celery application. Its workers on the queue `executor` then run and recover calls."""
        from executor.broker.attach import attach

        attach(self, celery_app)

    def execute(self, response: Any, *, timeout: float | None = None, **options: Unpack[RequestOptions]) -> Turn:
        """Run a response's calls in this process, and return when each has ended or waits for a person."""
        return Turn(self._current_engine, block(turns.execute(self.engine, Caller(), response, options, timeout)))

    async def aexecute(self, response: Any, *, timeout: float | None = None, **options: Unpack[RequestOptions]) -> Turn:
        """`async` tools run on the caller's event loop."""
        return Turn(self._current_engine, await turns.execute(self.engine, AsyncCaller(), response, options, timeout))
