"""The SDK shows a tool neither its response, its siblings nor the guardrails that still run. These wrappers do."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from agents import ToolApprovalItem, run
from agents._function_tool_arguments import FunctionToolApproval
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.run_internal import guardrails, run_loop, tool_execution, turn_resolution
from agents.util._approvals import parse_function_tool_arguments

from executor import keys
from executor.engine.runtime.callers import AsyncCaller
from executor.integrations.openai_agents.link import Dispatch, Link, dispatch, gates, link_of
from executor.integrations.placing import Call, Invoked, Response
from executor.integrations.screening import screen
from executor.integrations.siblings import Siblings, Stage
from executor.integrations.wrapping import wrap

T = TypeVar("T")


@dataclass
class _Step:
    """A response whose calls are being run."""

    given: dict[str, Any]  # the SDK's own arguments
    callers: list[Any]  # the calls inside which this run was started, outermost first
    siblings: Siblings = field(default_factory=Siblings)
    links: dict[str, Link | None] = field(default_factory=dict)  # by call ID, for each call to a function tool

    @property
    def calls(self) -> list[Any]:
        output = self.given["new_response"].output
        return [*{item.call_id: item for item in output if getattr(item, "type", None) == "function_call"}.values()]


_step: ContextVar[_Step | None] = ContextVar("executor_step", default=None)
_call: ContextVar[tuple[_Step, str] | None] = ContextVar("executor_call", default=None)


def install() -> None:
    wrap(run_loop, "get_single_step_result_from_response", _with_fresh_ids)
    wrap(turn_resolution, "execute_tools_and_side_effects", _in_a_step)
    wrap(run, "resolve_interrupted_turn", _in_a_step)
    wrap(run_loop, "resolve_interrupted_turn", _in_a_step)
    wrap(turn_resolution, "_execute_tool_plan", _run_plan)
    wrap(tool_execution._FunctionToolBatchExecutor, "_run_single_tool", _run_call)


async def _with_fresh_ids(original: Any, **given: Any) -> Any:
    """The SDK would pass over a poll under an ID that it has answered, and refuse any other call under one."""
    if not given.get("server_manages_conversation"):  # a server knows the call by its own ID
        ours = {tool.name for tool in given["all_tools"] if link_of(tool)}
        used, output = given["context_wrapper"]._tool_invocations, given["new_response"].output
        for position, item in enumerate(output):
            is_ours = getattr(item, "type", None) == "function_call" and item.name in ours
            if is_ours and (not item.call_id or item.call_id in used):
                fresh = "call_" + keys.digest([item.call_id, len(used), position])[:24]
                output[position] = item.model_copy(update={"call_id": fresh})
    return await original(**given)


async def _in_a_step(original: Any, **given: Any) -> Any:
    step = _Step(given, [])
    if enclosing := _call.get():
        outer, call_id = enclosing
        step.callers = [*outer.callers, [outer.given["bindings"].public_agent.name, call_id]]
    gate = guardrails._input_guardrail_tool_gate.get()
    with _set(_step, step), _set(dispatch, None), _set(gates, (*gates.get(), gate)):
        return await original(**given)


async def _run_plan(original: Any, **given: Any) -> Any:
    if step := _step.get():
        plan, agent, context = given["plan"], given["bindings"].public_agent, given["context_wrapper"]
        paused = {item.call_id for item in plan.pending_interruptions if item.agent is agent}
        for one in step.given["processed_response"].functions:  # after a resume, some are not in the plan
            step.links[one.tool_call.call_id] = link_of(one.function_tool)
            if one.tool_call.call_id in paused or _has_paused_inside(one.tool_call, context):
                step.siblings.note(one.tool_call.call_id, Stage.PAUSED)
        for one in plan.function_runs:  # it starts them in order, so no limit on concurrency keeps an earlier one out
            step.links[one.tool_call.call_id] = link_of(one.function_tool)
            step.siblings.note(one.tool_call.call_id, Stage.STARTED)
    return await original(**given)


async def _run_call(original: Any, batch: Any, **given: Any) -> Any:
    step, tool, call = _step.get(), given["func_tool"], given["tool_call"]
    if step is None or call.call_id not in step.links:
        return await original(batch, **given)
    stage, context = Stage.RAISED, batch.context_wrapper
    try:
        current = None
        if link := link_of(tool):
            current = await _wait_for_its_time(step, link, call)
            await _have_it_ask_again(context, given["task_state"].tool_run, current)
        with _set(_call, (step, call.call_id)), _set(dispatch, current):
            result = await original(batch, **given)
        paused = isinstance(getattr(result, "run_item", None), ToolApprovalItem) or _has_paused_inside(call, context)
        stage = Stage.PAUSED if paused else Stage.ANSWERED
        return result
    finally:
        step.siblings.note(call.call_id, stage)


async def _wait_for_its_time(step: _Step, link: Link, call: Any) -> Dispatch:
    invoked = _as_invoked(step, link, call.call_id)
    earlier = []
    for call_id in (one.call_id for one in step.calls):
        if call_id == call.call_id:
            break
        other = step.links.get(call_id)
        if link.name not in link.bridge.reads or (other and other.name not in other.bridge.reads):
            earlier.append(call_id)
    return Dispatch(invoked, not await step.siblings.are_answered(AsyncCaller(), earlier))


async def _have_it_ask_again(context: Any, tool_run: Any, current: Dispatch) -> None:
    """Whether a call must pause is known only now that the earlier ones are through."""
    tool, call = tool_run.function_tool, current.invoked.call
    text = tool_run.tool_call.arguments
    if not isinstance(link := tool.needs_approval, Link):
        if current.behind_a_pause:
            tool_run._approval_evaluation = FunctionToolApproval("require_approval", tool, tool.on_invoke_tool, text)
        return
    tool_run._approval_evaluation = None
    cleared = [record for record in context._approvals.values() if call.id in record.approved]
    # Two kinds would pause for ever: arguments that the SDK cannot read, and a call that the application cleared
    # although the ledger holds it.
    readable = current.behind_a_pause or parse_function_tool_arguments(text) is not None
    if cleared and readable and not await asyncio.to_thread(link.bridge.waiting, context, call):
        for record in cleared:
            record.approved.remove(call.id)


def _as_invoked(step: _Step, link: Link, call_id: str) -> Invoked:
    items, given = step.calls, step.given
    screen({"status": item.status} for item in items)
    history = given["original_input"]
    history = [{"role": "user", "content": history}] if isinstance(history, str) else history
    history = [item for item in history if isinstance(item, dict)]
    used = {item.get("call_id") for item in history}
    unknown = {one.tool_call.call_id for one in given["processed_response"].function_tools_not_found}
    calls = []
    for item in items:
        other = step.links.get(item.call_id)
        if item.call_id in unknown or (other and other.bridge.app is link.bridge.app):
            calls.append(Call(item.call_id, other.name if other else item.name, item.arguments, item.call_id in used))
    prompt = next((_text(item.get("content")) for item in reversed(history) if item.get("role") == "user"), None)
    scope = [step.callers, given["bindings"].public_agent.name, prompt]
    # Nothing edits a call in this SDK, so the calls themselves can mark a response that has no ID.
    mark = [[one.id, one.call_id, one.name, one.arguments, _chat_id(one)] for one in items]
    response = Response(calls, scope, [scope, given["new_response"].response_id, mark])
    position = [call.id for call in calls].index(call_id)
    return Invoked(response, position, calls[position])


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(str(part.get("text") or part.get("image_url") or part.get("file_id")) for part in content)
    return str(content)


def _chat_id(item: Any) -> str:
    return str((getattr(item, "provider_data", None) or {}).get("response_id"))


def _has_paused_inside(call: Any, context: Any) -> bool:
    """An agent that is used as a tool."""
    result = peek_agent_tool_run_result(call, scope_id=get_agent_tool_state_scope(context))
    return bool(getattr(result, "interruptions", None))


@contextmanager
def _set(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
