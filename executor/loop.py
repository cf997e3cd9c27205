"""Ask the model, run its calls, answer them, and ask again."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import isawaitable, iscoroutine
from typing import Any, Literal, Unpack

from executor import formats, obstacles
from executor.app import Executor
from executor.calls import OPEN, JsonObject, Outcome
from executor.client import Client
from executor.engine.requests import Request, RequestOptions, read_request, read_timeout
from executor.engine.runtime.callers import AsyncCaller, Caller, block
from executor.errors import DatabaseUnavailable, InvalidRequest, InvalidResponse, NotFound
from executor.formats.shapes import is_object
from executor.formats.transcript import answered_turns, endings, regrouped
from executor.turn import Turn

CallModel = Callable[[list[Any]], Any]


@dataclass(frozen=True, slots=True)
class LoopResult:
    """Why the loop stopped, and what it did. To go on, run it on `messages` under the same request ID."""

    stopped: Literal["done", "max_steps", "needs_person", "paused", "timeout", "unanswered"]
    text: str  # what the model said last
    messages: list[Any]  # after `needs_person`, `paused` or `timeout`, they end with the calls that have no answer yet
    outcomes: list[Outcome]
    unanswered: list[JsonObject] = field(default_factory=list)  # append an answer to `messages` for each


@dataclass(frozen=True, slots=True)
class _Step:
    """A response, and what it still lacks."""

    proposal: formats.Proposal
    number: int
    end: int  # where its output ends in the transcript
    needs_results: bool
    unanswered: list[JsonObject]


def run_loop(
    app: Client,
    call_model: CallModel,
    messages: Iterable[Any],
    *,
    max_steps: int = 10,
    queue: bool = False,
    timeout: float | None = None,
    **options: Unpack[RequestOptions],
) -> LoopResult:
    """Give `call_model` the conversation and run the calls that it returns, until the model is done or has to wait."""
    return block(_Loop(app, Caller(), queue, timeout, options).run(call_model, messages, max_steps))


async def arun_loop(
    app: Client,
    call_model: CallModel,
    messages: Iterable[Any],
    *,
    max_steps: int = 10,
    queue: bool = False,
    timeout: float | None = None,
    **options: Unpack[RequestOptions],
) -> LoopResult:
    """As `run_loop`, with an `async` function that calls the model."""
    return await _Loop(app, AsyncCaller(), queue, timeout, options).run(call_model, messages, max_steps)


class _Loop:
    def __init__(
        self, app: Client, caller: Caller, queue: bool, timeout: float | None, options: RequestOptions
    ) -> None:
        if "turn" in options:
            raise InvalidRequest("The loop numbers its turns itself. Leave out turn=.")
        self._app, self._caller, self._options = app, caller, options
        self._executor = app if isinstance(app, Executor) and not queue else None
        self._timeout = read_timeout(timeout)

    async def run(self, call_model: CallModel, given: Iterable[Any], max_steps: int) -> LoopResult:
        if type(max_steps) is not int or max_steps < 1:
            raise InvalidRequest("max_steps must be a whole number, 1 or more.")
        if isinstance(given, str | bytes) or is_object(given) or not isinstance(given, Iterable):
            raise InvalidRequest(f"messages must be a list of messages, not {type(given).__name__}.")
        messages = list(given)
        outcomes: list[Outcome] = []
        step = await self._resume(messages)
        steps, text = 0, ""
        while step or steps < max_steps:
            if step is None:
                number = answered_turns(messages)
                proposal = await self._ask(call_model, list(messages), self._request(number))
                messages += proposal.output
                step = _Step(proposal, number, len(messages), bool(proposal.calls), proposal.unanswered)
                steps += 1
            proposal, text = step.proposal, step.proposal.text
            if step.needs_results:
                deadline = time.monotonic() + self._timeout
                turn = await self._run_calls(proposal, {**self._options, "turn": step.number})
                outcomes += turn.outcomes
                if not turn.settled:
                    return LoopResult(await self._why_open(turn, deadline), text, messages, outcomes, step.unanswered)
                messages += formats.messages(proposal.format, [], turn.results)
            if step.unanswered:
                return LoopResult("unanswered", text, messages, outcomes, step.unanswered)
            if proposal.unanswered:
                messages[step.end :] = regrouped(proposal, messages[step.end :])
            elif not (proposal.calls or proposal.paused):
                return LoopResult("done", text, messages, outcomes)
            step = None
        return LoopResult("max_steps", text, messages, outcomes)

    async def _why_open(self, turn: Turn, deadline: float) -> Literal["needs_person", "paused", "timeout"]:
        """Only calls that wait for a person or a pause, directly or behind another, end the wait early."""
        if time.monotonic() >= deadline:
            return "timeout"
        engine, waiting = self._app.engine, [outcome.reference for outcome in turn.outcomes if outcome.status in OPEN]
        with suppress(DatabaseUnavailable):  # raising would lose the messages, and a pause too needs a person
            found = await self._caller.offload(engine.offloads, partial(obstacles.look_up, engine, waiting))
            if all(standing.waits_for_resume for standing in found.values()):
                return "paused"
        return "needs_person"

    def _request(self, number: int) -> Request:
        return read_request({**self._options, "turn": number}, self._app.settings.limits)

    async def _resume(self, messages: list[Any]) -> _Step | None:
        """The response at which an earlier run stopped. Asking the model again would give its calls new keys."""
        for tried, last in enumerate(endings(messages)):
            if not last.output:
                return None
            request = self._request(last.number)
            try:
                proposal = formats.parse(last.response, self._app.settings.limits, salt=request.salt)
            except InvalidResponse:
                if tried:
                    break
                if last.answers:
                    return None  # the application's own history, which it has answered itself
                raise
            step = _Step(proposal, last.number, last.end, True, last.unanswered(proposal))
            if not proposal.calls or last.has_results(proposal):
                return replace(step, needs_results=False) if proposal.unanswered else None
            # Under any other names they would be new calls, and those that have run would run again.
            if made := await self._made(request):
                if not tried or made == [call.call_id for call in proposal.calls]:
                    return step
                break
        raise NotFound(
            "The messages end with calls that this request never made. To go on where a loop stopped, pass all "
            "its messages with the same request_id, principal and tenant."
        )

    async def _made(self, request: Request) -> list[str]:
        """The IDs of the calls that the ledger has for this turn."""
        names = {name: getattr(request, name) for name in ("request_id", "principal", "tenant", "turn")}
        try:
            turn = await self._app.aturn(**names) if self._caller.loop else self._app.turn(**names)
        except NotFound:
            return []
        return [outcome.call_id for outcome in turn.outcomes]

    async def _ask(self, call_model: CallModel, messages: list[Any], request: Request) -> formats.Proposal:
        response = call_model(messages)
        if self._caller.loop and isawaitable(response):
            response = await response
        elif iscoroutine(response):
            response.close()
            raise InvalidRequest("call_model is async. Use arun_loop.")
        return await self._caller.parse(response, self._app.settings.limits, request.salt)

    async def _run_calls(self, proposal: formats.Proposal, options: RequestOptions) -> Turn:
        app, executor, timeout = self._app, self._executor, self._timeout
        if self._caller.loop:
            if executor:
                return await executor.aexecute(proposal, timeout=timeout, **options)
            return await (await app.asubmit(proposal, **options)).async_wait(timeout)
        if executor:
            return executor.execute(proposal, timeout=timeout, **options)
        return app.submit(proposal, **options).wait(timeout)
