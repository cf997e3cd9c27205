"""`ToolNode` starts a response's calls all at once. These wrappers hold each of ours until its time has come.

They wait outside the node's `wrap_tool_call`, which may hold a lock that an earlier call needs.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.messages import ToolMessage
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode

from executor.engine.runtime.callers import AsyncCaller, Caller, block
from executor.integrations.langgraph import messages
from executor.integrations.langgraph.runs import proposed_call
from executor.integrations.langgraph.tool import bridge_of
from executor.integrations.siblings import Siblings, Stage
from executor.integrations.wrapping import wrap

# Calls that are sent singly start in order, but a resume does not start those again that had ended.
_START_WITHIN_SECONDS = 2

_lock = threading.Lock()
_invocations: WeakKeyDictionary[Any, dict[Any, Siblings]] = WeakKeyDictionary()


def install() -> None:
    wrap(ToolNode, "_run_one", _run_one)
    wrap(ToolNode, "_arun_one", _arun_one)


def _run_one(original: Any, node: ToolNode, call: Any, input_type: str, runtime: Any) -> Any:
    with _started(node, call, input_type, runtime) as (siblings, earlier):
        block(_wait(Caller(), siblings, earlier))
        return _noted(node, siblings, call, original(node, call, input_type, runtime))


async def _arun_one(original: Any, node: ToolNode, call: Any, input_type: str, runtime: Any) -> Any:
    with _started(node, call, input_type, runtime) as (siblings, earlier):
        await _wait(AsyncCaller(), siblings, earlier)
        return _noted(node, siblings, call, await original(node, call, input_type, runtime))


def _noted(node: ToolNode, siblings: Siblings, call: Any, result: Any) -> Any:
    if call["name"] not in node.tools_by_name and getattr(result, "status", None) == "error":
        siblings.unknown_tools.add(call["name"])
    return result


async def _wait(caller: Caller, siblings: Siblings, earlier: list[int]) -> None:
    if not await siblings.are_answered(caller, earlier, _START_WITHIN_SECONDS):
        raise GraphInterrupt(())  # it has no question of its own, and runs when the earlier call is resumed


@contextmanager
def _started(node: ToolNode, call: Any, input_type: str, runtime: Any) -> Iterator[tuple[Siblings, list[int]]]:
    """Tells its siblings how the call goes, and gives those that it must wait for."""
    history = messages.history(runtime.state, node._messages_key, call["id"] or "")
    if not history or runtime.execution_info is None:
        yield Siblings(), []
        return
    index, siblings = messages.index_of(history[-1], call), _siblings(runtime, history[-1], input_type)
    stage, token = Stage.RAISED, proposed_call.set((call, siblings))
    siblings.note(index, Stage.STARTED)
    try:
        answered = _answered(node, runtime, history) if input_type == "tool_calls" else set()
        yield siblings, _earlier(node, history[-1].tool_calls[: index + 1], answered)
        stage = Stage.ANSWERED
    except GraphInterrupt:
        stage = Stage.PAUSED
        raise
    finally:
        proposed_call.reset(token)
        siblings.note(index, stage)


def _siblings(runtime: Any, message: Any, input_type: str) -> Siblings:
    """Each invocation of a graph has a stream writer of its own, so a resume never sees how the last try went."""
    info = runtime.execution_info
    task = None if input_type == "tool_calls" else info.task_id  # with `Send`, each call is a task
    with _lock:
        known = _invocations.setdefault(runtime.stream_writer, {})
        return known.setdefault((info.checkpoint_id, task, info.node_attempt, message.id), Siblings())


def _answered(node: ToolNode, runtime: Any, history: list[Any]) -> set[str]:
    since = messages.of_state(runtime.state, node._messages_key)[len(history) :]
    return {message.tool_call_id for message in since if isinstance(message, ToolMessage)}


def _earlier(node: ToolNode, calls: list[Any], answered: set[str]) -> list[int]:
    """Which of the calls before the last it waits for: a side effect for all, a read for our side effects."""
    bridges = [bridge_of(node.tools_by_name.get(call["name"])) for call in calls]
    if bridges[-1] is None:
        return []
    effects = [bridge and call["name"] not in bridge.reads for bridge, call in zip(bridges, calls, strict=True)]
    return [at for at, call in enumerate(calls[:-1]) if (effects[-1] or effects[at]) and call["id"] not in answered]
