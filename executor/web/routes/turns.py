"""Submitting a response, and waiting for its calls."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from opentelemetry import context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from executor.calls import JsonObject
from executor.client import Client
from executor.errors import Forbidden, InvalidRequest
from executor.telemetry import spans
from executor.turn import Turn
from executor.web import bodies, openapi, shapes
from executor.web.access import SUBMITTERS, Gate
from executor.web.keys import KeyInfo
from executor.web.replies import reply

_LARGE = 64 * 1024  # reading and redacting a larger body on the event loop would hold up every other request
_FIELDS = tuple(shapes.Submission.model_fields)


class Waits:
    """The requests that wait. Each is a suspended task, with no thread or connection of its own."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Future[Turn]] = set()
        self._ended = False

    async def wait(self, request: Request, turn: Turn, seconds: float) -> None:
        """Until the turn settles, the time is up, the client hangs up or the server stops."""
        if self._ended:
            return
        waiting = asyncio.ensure_future(turn.async_wait(seconds))
        hangup = asyncio.ensure_future(request.receive())
        self._tasks.add(waiting)
        try:
            await asyncio.wait((waiting, hangup), return_when=asyncio.FIRST_COMPLETED)
            if waiting.done() and not waiting.cancelled():
                waiting.result()
        finally:
            self._tasks.remove(waiting)
            waiting.cancel()
            hangup.cancel()

    def end(self) -> None:
        """Have each answer now, with its turn as it was accepted."""
        self._ended = True
        for task in self._tasks:
            task.cancel()


def install(api: FastAPI, app: Client, gate: Gate) -> None:
    waits = api.state.waits = Waits()

    @api.post("/v1/turns", **openapi.SUBMIT)
    async def submit(request: Request) -> Response:
        """Commit a model's tool calls for workers to run. Repeating a request is safe, and is how to poll it."""
        key = await gate.admit(request, SUBMITTERS)
        body = await gate.body(request)
        large = len(body) > _LARGE
        given = await asyncio.to_thread(bodies.fields, body, _FIELDS) if large else bodies.fields(body, _FIELDS)
        seconds = _read_wait(given.pop("wait", 0))
        given |= _identity(key, given) | {"request_id": _request_id(request, given)}
        if "response" not in given:
            raise InvalidRequest("response is missing. Give the model's response, as JSON or as a string.")
        with _in_callers_trace(request):
            turn = await (asyncio.to_thread(app.submit, **given) if large else app.asubmit(**given))
        del body, given  # a long wait need not keep them
        if seconds and not turn.settled:
            await waits.wait(request, turn, seconds)
            await gate.confirm(request)
        outcomes = [outcome.to_dict() for outcome in turn.outcomes]
        answer = {
            "messages": turn.messages,
            "results": turn.results,
            "outcomes": outcomes,
            "unanswered": turn.unanswered,
        }
        return reply(answer, 200 if turn.settled else 202)


def _read_wait(seconds: Any) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds <= shapes.LONGEST_WAIT:
        raise InvalidRequest(f"wait must be a number of seconds from 0 to {shapes.LONGEST_WAIT}.")
    return seconds


def _identity(key: KeyInfo, given: JsonObject) -> JsonObject:
    """A body may repeat what the key says, and never change it."""
    fixed = {"principal": key.principal} | ({} if key.tenant is None else {"tenant": key.tenant})
    for name, value in fixed.items():
        if given.get(name, value) != value:
            raise Forbidden(f"The key decides the {name}, and the body names another. Leave it out.")
    return fixed


def _request_id(request: Request, given: JsonObject) -> Any:
    found = [given["request_id"]] if "request_id" in given else []
    for header in request.headers.getlist("idempotency-key"):
        # Clients disagree on a header's encoding, and two readings of one ID would be two requests.
        if not header.isascii():
            raise InvalidRequest("Idempotency-Key must be ASCII. Put any other ID in the body's request_id.")
        found.append(re.sub(r'^"(.*)"$', r"\1", header.strip()))
    if not found:
        raise InvalidRequest("Give request_id or an Idempotency-Key header, and the same one on every retry.")
    if any(one != found[0] for one in found[1:]):
        raise InvalidRequest("request_id and Idempotency-Key name different requests. Give only one of them.")
    return found[0]


@contextmanager
def _in_callers_trace(request: Request) -> Iterator[None]:
    if not (spans.enabled() and "traceparent" in request.headers):
        yield
        return
    token = context.attach(TraceContextTextMapPropagator().extract(request.headers))
    try:
        yield
    finally:
        context.detach(token)
