"""Authorize the tool calls that a model proposes, run each once, and keep the proof."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from executor.app import Executor
    from executor.calls import Event, Outcome, Pause, Status
    from executor.client import Client
    from executor.errors import ExecutorError, Retry, ToolError, Unknown
    from executor.formats import Accumulator, convert
    from executor.loop import LoopResult, arun_loop, run_loop
    from executor.tools import ToolContext
    from executor.turn import Turn

# Imported on first use, so that `executor --help` and `executor parse` load no database library.
_HOMES = {
    "app": ["Executor"],
    "calls": ["Event", "Outcome", "Pause", "Status"],
    "client": ["Client"],
    "errors": ["ExecutorError", "Retry", "ToolError", "Unknown"],
    "formats": ["Accumulator"],
    "loop": ["LoopResult", "arun_loop", "run_loop"],
    "tools": ["ToolContext"],
    "turn": ["Turn"],
}

__all__ = [
    "Accumulator",
    "Client",
    "Event",
    "Executor",
    "ExecutorError",
    "LoopResult",
    "Outcome",
    "Pause",
    "Retry",
    "Status",
    "ToolContext",
    "ToolError",
    "Turn",
    "Unknown",
    "arun_loop",
    "convert",
    "run_loop",
]


def __getattr__(name: str) -> Any:
    if name == "convert":
        return import_module("executor.formats.convert")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"executor.{module}"), name)
    raise AttributeError(f"module 'executor' has no attribute {name!r}")
