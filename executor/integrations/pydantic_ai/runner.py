"""Pydantic AI shows a tool neither the siblings that it has deferred nor the runs around its own. This wrapper does."""

from contextvars import ContextVar
from typing import Any, NamedTuple

from pydantic_ai import ApprovalRequired, CallDeferred, ModelResponse, _tool_execution

from executor.integrations.wrapping import wrap


class Dispatch(NamedTuple):
    paused: frozenset[str] = frozenset()  # the earlier calls of its response that are deferred, or will be
    path: tuple[Any, ...] = ()  # the calls inside which its run was started, outermost first, and then itself
    first_uses: dict[str, str] | None = None  # by call ID, the response of its run that first had it


dispatch: ContextVar[Dispatch] = ContextVar("executor_dispatch", default=Dispatch())  # noqa: B039


class HeldInLedger(ApprovalRequired):
    """Later calls need not know of this one: the ledger keeps them behind it."""


def install() -> None:
    wrap(_tool_execution._ToolCallProcessor, "_call_tool", _call_tool)


async def _call_tool(original: Any, processor: Any, tool_call: Any, **keywords: Any) -> Any:
    own = getattr(tool_call, "call", tool_call)
    call_id = own.tool_call_id
    deferred = vars(processor).setdefault("_executor_deferred", set())
    found = set()
    for call, kind in zip(processor.tool_calls, processor.call_kinds, strict=True):
        if call.tool_call_id == call_id:
            break
        # A tool that is always deferred is left until last, wherever the model put it. A resume has its answer.
        if call.tool_call_id in deferred or (kind in ("unapproved", "external") and not processor.tool_call_results):
            found.add(call.tool_call_id)
    responses = sum(isinstance(message, ModelResponse) for message in processor.ctx.state.message_history)
    path = (*dispatch.get().path, [own.tool_name, call_id, responses])
    first_uses = vars(processor.ctx.state).setdefault("_executor_first_uses", {})
    token = dispatch.set(Dispatch(frozenset(found), path, first_uses))
    try:
        return await original(processor, tool_call, **keywords)
    except (ApprovalRequired, CallDeferred) as error:
        if not isinstance(error, HeldInLedger):
            deferred.add(call_id)
        raise
    finally:
        dispatch.reset(token)
