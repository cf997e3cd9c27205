"""One of our tools as the SDK's `FunctionTool`."""

import asyncio
from contextvars import ContextVar
from typing import Any, NamedTuple

from agents import FunctionTool, InputGuardrailTripwireTriggered, RunContextWrapper
from agents.tool_context import ToolContext

from executor.calls import JsonObject
from executor.engine.runtime.callers import AsyncCaller
from executor.errors import InvalidArguments
from executor.integrations.bridge import Bridge, Reply
from executor.integrations.placing import Call, Invoked, alone


class Dispatch(NamedTuple):
    """A call whose time has come, as `runner` hands it to the SDK."""

    invoked: Invoked
    behind_a_pause: bool


dispatch: ContextVar[Dispatch | None] = ContextVar("executor_dispatch", default=None)
# The SDK's record of the input guardrails of this run, and of each run inside whose tool it was started.
gates: ContextVar[tuple[Any, ...]] = ContextVar("executor_gates", default=())

_LINK = "_executor_link"


class Link:
    """One tool's two callbacks. It is itself the tool's `needs_approval`, which is how `release` knows ours."""

    def __init__(self, bridge: Bridge, definition: JsonObject) -> None:
        self.bridge = bridge
        self.name: str = definition["name"]
        self.tool = FunctionTool(
            name=self.name,
            description=definition.get("description", ""),
            params_json_schema=definition["parameters"],
            strict_json_schema=definition["strict"],
            on_invoke_tool=self._invoke,
            needs_approval=self if bridge.pause else False,
        )
        setattr(self.tool, _LINK, self)

    async def __call__(self, run: RunContextWrapper[Any], arguments: JsonObject, call_id: str) -> bool:
        """The SDK can pause only before it calls a tool, so a call that the ledger will hold is stored from here."""
        current = dispatch.get()
        if current is None or current.invoked.call.id != call_id:
            if gates.get():  # a resume asks about all its calls before it runs any, and `runner` has it ask again
                return False
            current = Dispatch(alone(Call(call_id, self.name, arguments)), False)
        if current.behind_a_pause:
            return True
        if self.tool.tool_input_guardrails:  # they run later, and must see a call before the ledger can run it
            return False
        if not await asyncio.to_thread(self._will_be_held, run, arguments):
            return False
        return (await self._answer(run, current.invoked)).held is not None

    async def _invoke(self, run: ToolContext[Any], text: str) -> str:
        call, current = Call(run.tool_call_id, self.name, text), dispatch.get()
        if current and current.invoked.call[:2] == call[:2]:
            invoked = current.invoked._replace(call=call)
        else:
            invoked = alone(call)
        return (await self._answer(run, invoked)).content

    async def _answer(self, run: RunContextWrapper[Any], invoked: Invoked) -> Reply:
        for gate in filter(None, gates.get()):
            if gate.task:
                await asyncio.shield(gate.task)  # the run owns it. It raises what a guardrail raised
            if gate.rejection:
                raise InputGuardrailTripwireTriggered(gate.rejection)
        return await self.bridge.answer(AsyncCaller(), run, invoked)

    def _will_be_held(self, run: RunContextWrapper[Any], arguments: JsonObject) -> bool:
        asker = self.bridge.asker(run)
        facts = {name: asker.get(name) for name in ("tenant", "context")}
        try:
            explanation = self.bridge.app.policy.explain(
                principal=asker["principal"], tool=self.name, arguments=arguments, **facts
            )
        except InvalidArguments:
            return False
        return explanation.verdict.decision == "approve" or self.bridge.is_paused(self.name)


def link_of(tool: object) -> Link | None:
    """The application may have copied the tool, or replaced either of its callbacks."""
    for held in (getattr(getattr(tool, "on_invoke_tool", None), "__self__", None), getattr(tool, _LINK, None)):
        if isinstance(held, Link):
            return held
    return None
