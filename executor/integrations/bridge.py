"""What every framework shares: from one of its tool calls to the ledger's answer.

Calls come singly, because a framework's own checks may hold back or edit any of them. Each is stored as a member of
its response's turn, so the engine gives it the order and the stop of `execute`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Required, TypedDict

from executor import keys, obstacles
from executor.app import Executor
from executor.calls import OPEN, Effect, JsonObject, Outcome, Status
from executor.client import Client
from executor.engine import turns
from executor.engine.admin import searches
from executor.engine.answering import answers
from executor.engine.process.catalog import Listing
from executor.engine.requests import read_request, read_timeout
from executor.engine.runtime.callers import Caller
from executor.engine.waiting import waiter
from executor.errors import ConfigurationError, InvalidRequest
from executor.integrations.placing import Call, Invoked, place, read_calls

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


class Reply(NamedTuple):
    content: str  # JSON text for the model
    is_error: bool
    held: Outcome | None  # the call that a person must approve or resume first, if the run is to pause

    @property
    def question(self) -> JsonObject:
        """What a pause shows to whoever must decide. The arguments are redacted."""
        assert self.held
        shown = {"reference": self.held.reference, "tool": self.held.tool, "arguments": self.held.arguments}
        return shown | ({"paused": True} if self.held.status is Status.PENDING else {})


class Bridge:
    def __init__(self, app: Client, options: Options) -> None:
        _check(options)
        self.app = app
        self.pause = options.get("pause", True)
        listings = {listing.name: listing for listing in app.listings()}
        self.listings = _offered(listings, options.get("only"))
        self.reads = frozenset(name for name, listing in listings.items() if listing.effect == Effect.READ)
        self._asker = {name: value for name, value in options.items() if name in _ASKER}
        self._timeout = read_timeout(options.get("timeout", _TIMEOUT_SECONDS))
        has_tools = isinstance(app, Executor) and bool(app.tools)
        self._via_queue = options.get("via_queue", not has_tools)
        if not (self._via_queue or has_tools):
            raise InvalidRequest("This process has no tool code, so only workers can run calls. Remove via_queue.")

    def asker(self, run: Any) -> dict[str, Any]:
        """Who is asking in this run, as `execute`'s keywords."""
        return {name: value(run) if callable(value) else value for name, value in self._asker.items()}

    async def answer(self, caller: Caller, run: Any, invoked: Invoked) -> Reply:
        """The earlier calls of its response must have been answered, or held back by the framework."""
        engine = self.app.engine
        options = self.asker(run) | {"turn": invoked.response.turn}
        request = read_request(options, engine.limits)
        part, held_back = await caller.offload(engine.offloads, partial(place, engine, request, invoked, self.reads))
        if held_back:
            await turns.submit(engine, caller, [(held_back, options)])
        if self._via_queue:
            [standing] = await turns.submit(engine, caller, [(part, options)])
            [record] = await waiter.wait(engine, caller, standing.records, self._timeout, standing.submitted_at)
        else:
            [record] = (await turns.execute(engine, caller, part, options, self._timeout)).records
        answer = answers.answer(part.calls[0], record)
        held = None
        if self.pause and record.status in OPEN:
            held = await caller.offload(engine.offloads, partial(self._held, record.ref))
        return Reply(answer.content, answer.is_error, held)

    def waiting(self, run: Any, call: Call) -> Outcome | None:
        """What a person must decide before this call, if the ledger has it, can go on."""
        engine = self.app.engine
        request = read_request(self.asker(run), engine.limits)
        [proposed] = read_calls([call], request, engine.limits)
        for status in (Status.AWAITING_APPROVAL, Status.PENDING):
            for one in self.app.outcomes(request_id=request.request_id, principal=request.principal, status=status):
                if (one.call_id, one.tenant) == (call.id, request.tenant):
                    record = searches.call(engine, one.reference)
                    same = record.fingerprint == keys.fingerprint(proposed, record.context_digest)
                    if same and (held := self._held(record.ref)):
                        return held
        return None

    def is_paused(self, tool: str) -> bool:
        effect = Effect.READ if tool in self.reads else None
        return self.app.engine.policy_cache.refresh().pause_of(tool, effect) is not None

    def _held(self, ref: str) -> Outcome | None:
        """The call that awaits approval or is paused: this one, or the one that it waits behind."""
        found = obstacles.look_up(self.app.engine, [ref])[ref].obstacle
        return answers.outcome(found.call) if found else None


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


def _offered(found: Mapping[str, Listing], only: Sequence[str] | None) -> list[Listing]:
    if not found:
        raise ConfigurationError(
            "No tool is declared here, and no worker has published any. Declare the tools, or start a worker, first.",
            code="no_tools",
        )
    names = list(found) if only is None else [only] if isinstance(only, str) else only
    if strangers := [name for name in names if name not in found]:
        raise InvalidRequest(f"only= names {strangers[0]!r}, which is no tool. Choose from: {', '.join(found)}.")
    return [found[name] for name in dict.fromkeys(names)]
