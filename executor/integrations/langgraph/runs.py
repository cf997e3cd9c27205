"""Where a run of a graph lies within others. LangGraph's own namespaces hold IDs that change when it is run again."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from langgraph.pregel._loop import PregelLoop

from executor.integrations.siblings import Siblings
from executor.integrations.wrapping import wrap

_KEY = "__pregel_executor_run"  # LangGraph keeps a key with this prefix out of checkpoints and streams

# The call that `ToolNode` is running, as it was before any `wrap_tool_call` saw it.
proposed_call: ContextVar[tuple[Any, Siblings] | None] = ContextVar("executor_proposed_call", default=None)


@dataclass
class Run:
    """One invocation of a graph or subgraph."""

    path: tuple[Any, ...] = ()  # the tasks inside which it was started, outermost first
    _started: "dict[Any, count[int]]" = field(default_factory=dict)
    _first_uses: dict[str, tuple[int, str | None]] = field(default_factory=dict)

    def inside(self, config: Mapping[str, Any]) -> "Run":
        """A run that one of this run's tasks starts, with that task's `config`."""
        metadata, info = config.get("metadata") or {}, config["configurable"]["__pregel_runtime"].execution_info
        call, _ = proposed_call.get() or ({}, None)
        task = [metadata.get(f"langgraph_{name}") for name in ("node", "step", "path")] + [call.get("id")]
        # Each attempt of a task, and each of a `ToolNode`'s calls, counts its own.
        number = next(self._started.setdefault((repr(task), info and info.node_attempt), count()))
        return Run((*self.path, [*task, number]))

    def has_used(self, call_id: str, step: int, message_id: str | None) -> bool:
        """Whether an earlier response of this run had the ID, although the history may have been trimmed since."""
        first_step, first_message = self._first_uses.setdefault(call_id, (step, message_id))
        return first_step != step and (message_id is None or first_message != message_id)


def install() -> None:
    wrap(PregelLoop, "__init__", _start)


def current(config: Mapping[str, Any]) -> Run | None:
    """None if the run began before `install`."""
    run: Run | None = (config.get("configurable") or {}).get(_KEY)
    return run


def _start(original: Any, *arguments: Any, config: Mapping[str, Any], **keywords: Any) -> None:
    configurable, outer = config["configurable"], current(config)
    if outer and "__pregel_task_id" in configurable:
        run = outer.inside(config)
    else:  # a namespace is left only by a run that began before `install`
        run = Run(tuple(filter(None, [configurable.get("checkpoint_ns")])))
    original(*arguments, config={**config, "configurable": {**configurable, _KEY: run}}, **keywords)
