"""What every framework shares: from one of its tool calls to the ledger's answer.

Calls come singly, never as their whole response: a framework's own checks may hold any of the others back.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Required, TypedDict

from executor import keys
from executor.app import Executor
from executor.calls import OPEN, JsonObject, Outcome, Status
from executor.client import Client
from executor.engine.catalog import Listing
from executor.engine.requests import read_timeout
from executor.errors import ConfigurationError, InvalidRequest
from executor.turn import Turn

_ASKER = ("request_id", "principal", "tenant", "context", "labels")
_TIMEOUT_SECONDS = 300  # outlasts three attempts at the default tool timeout, and ends a wait for absent workers


class Options(TypedDict, total=False):
    """A function is called with the framework's run context. Each framework's page says what they mean."""

    request_id: Required[Callable[[Any], str]]
    principal: Required[str | Callable[[Any], str]]
    tenant: str | Callable[[Any], str | None] | None
    context: Mapping[str, Any] | Callable[[Any], Mapping[str, Any] | None] | None
    labels: Mapping[str, str] | Callable[[Any], Mapping[str, str] | None] | None
    only: Sequence[str]
    via_queue: bool
    timeout: float | None
    pause: bool


class Call(NamedTuple):
    id: str
    name: str
    arguments: str | JsonObject  # the model's own text, wherever the framework has kept it
    turn: int | None = None
    cut_short: bool = False

    def as_response(self) -> JsonObject:
        item = {"type": "function_call", "call_id": self.id, "name": self.name, "arguments": self.arguments}
        return {"object": "response", "status": "incomplete" if self.cut_short else "completed", "output": [item]}


class Reply(NamedTuple):
    content: str  # JSON text for the model
    outcome: Outcome
    pauses: bool

    @property
    def is_error(self) -> bool:
        outcome = self.outcome
        status = outcome.related_status if outcome.status is Status.DUPLICATE else outcome.status
        return status is not Status.SUCCEEDED and status not in OPEN

    @property
    def question(self) -> JsonObject:
        """What a pause shows to whoever must decide. The arguments are redacted."""
        outcome = self.outcome
        return {"reference": outcome.reference, "tool": outcome.tool, "arguments": outcome.arguments}


class Bridge:
    def __init__(self, app: Client, options: Options) -> None:
        _check(options)
        self.app = app
        self.pause = options.get("pause", True)
        self.listings = _listings(app, options.get("only"))
        self._asker = {name: value for name, value in options.items() if name in _ASKER}
        self._timeout = read_timeout(options.get("timeout", _TIMEOUT_SECONDS))
        has_tools = isinstance(app, Executor) and bool(app.tools)
        via_queue = options.get("via_queue", not has_tools)
        if not (via_queue or has_tools):
            raise InvalidRequest("This process has no tool code, so only workers can run calls. Remove via_queue.")
        self._here = app if isinstance(app, Executor) and not via_queue else None

    def asker(self, run: Any) -> dict[str, Any]:
        """Who is asking in this run, as `execute`'s keywords."""
        return {name: value(run) if callable(value) else value for name, value in self._asker.items()}

    def answer(self, run: Any, call: Call) -> Reply:
        response, options = call.as_response(), self.asker(run)
        if self._here:
            return self._reply(self._here.execute(response, turn=call.turn, timeout=self._timeout, **options))
        return self._reply(self.app.submit(response, turn=call.turn, **options).wait(self._timeout))

    async def aanswer(self, run: Any, call: Call) -> Reply:
        response, options = call.as_response(), self.asker(run)
        if self._here:
            return self._reply(await self._here.aexecute(response, turn=call.turn, timeout=self._timeout, **options))
        turn = await self.app.asubmit(response, turn=call.turn, **options)
        return self._reply(await turn.async_wait(self._timeout))

    def _reply(self, turn: Turn) -> Reply:
        [content], [outcome] = turn.contents, turn.outcomes
        return Reply(content, outcome, self.pause and outcome.status is Status.AWAITING_APPROVAL)


def turn_of(call_ids: Sequence[str], *marks: str | int | None) -> int | None:
    """The `turn` of a call, given every call ID up to its response's last, and what sets that response apart.

    Unless an ID has been reused, the call's own is key enough. A count alone would stall once a history is trimmed.
    """
    if len(set(call_ids)) == len(call_ids):
        return None
    return int(keys.digest([len(call_ids), *marks])[:13], 16)  # 52 bits, which every JSON reader keeps


def _check(options: Options) -> None:
    if strangers := options.keys() - Options.__annotations__.keys():
        raise InvalidRequest(
            f"There is no option {min(strangers)!r}. Choose from: {', '.join(Options.__annotations__)}."
        )
    if not callable(options.get("request_id")):
        raise InvalidRequest(
            "request_id= must be a function that reads your request's ID from the framework's run context. "
            "The ID must stay the same across retries and resumes, and differ between a user's separate requests: "
            "none of the framework's own does both, and with a constant every request would repeat the first."
        )
    if not options.get("principal"):
        raise InvalidRequest("principal= is missing. Give the name that the policy knows this agent by.")


def _listings(app: Client, only: Sequence[str] | None) -> list[Listing]:
    found = {listing.name: listing for listing in app.listings()}
    if not found:
        raise ConfigurationError(
            "No tool is declared here, and no worker has published any. Declare the tools, or start a worker, first.",
            code="no_tools",
        )
    names = list(found) if only is None else [only] if isinstance(only, str) else only
    if strangers := [name for name in names if name not in found]:
        raise InvalidRequest(f"only= names {strangers[0]!r}, which is no tool. Choose from: {', '.join(found)}.")
    return [found[name] for name in dict.fromkeys(names)]
