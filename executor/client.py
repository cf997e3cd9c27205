"""Submitting, querying and deciding calls, with no tool code in the process."""

import atexit
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, Self, TypeVar, Unpack

from executor import formats, green_threads, wiring
from executor.broker import Publisher, broker_kind
from executor.calls import Event, JsonObject, Outcome, Pause
from executor.durations import Duration
from executor.engine import turns
from executor.engine.admin import decisions, pausing, retention, searches
from executor.engine.admin.searches import Filters
from executor.engine.answering import answers
from executor.engine.process.catalog import Listing
from executor.engine.process.engine import Engine
from executor.engine.requests import RequestOptions, read_request
from executor.engine.runtime.callers import AsyncCaller, Caller, block
from executor.errors import ConfigurationError, InvalidRequest
from executor.ledger.reporting.queries import PAGE
from executor.policy_table import PolicyTable
from executor.settings import Settings, load_settings
from executor.telemetry import logs
from executor.tools import Tool
from executor.turn import Turn
from executor.twins import iterator_twin, twin

T = TypeVar("T")

NO_REASON = "No reason was given."


class Page(NamedTuple, Generic[T]):
    items: list[T]
    cursor: str | None  # for the next page; None after the last


class Client:
    """Keywords are settings, and beat `EXECUTOR_*` variables. Safe to share between threads, and across a fork."""

    attached: Any = None  # the Celery application of `Executor.attach`, whose broker then carries the wake messages

    def __init__(self, **settings: Any) -> None:
        self._overrides = {name: value for name, value in settings.items() if value is not None}
        self.settings: Settings = load_settings(**self._overrides)
        self.policy = PolicyTable(self._current_engine)
        self._tools: dict[str, Tool[Any, Any]] = {}
        self._lock = threading.Lock()
        self._engine: Engine | None = None
        _clients.add(self)

    def configure(self, **settings: Any) -> None:
        """Change settings. Whatever has started is finished under the old ones first."""
        overrides = self._overrides | {name: value for name, value in settings.items() if value is not None}
        loaded = load_settings(**overrides)
        self.close()
        self._overrides, self.settings = overrides, loaded

    @property
    def engine(self) -> Engine:
        """For the other ways in. It is not a public interface."""
        green_threads.check()
        return self._engine or self._open()

    def migrate(self) -> str | None:
        """Create the ledger's schema or bring it up to date. Returns the revision that it had."""
        engine = self.engine
        return wiring.migrate(engine.settings, engine.database)

    def close(self) -> None:
        """Let started calls finish, and disconnect. A later use connects again."""
        with self._lock:
            engine, self._engine = self._engine, None
            if engine is None:
                return
            publisher = self._publisher
            self._forgotten.detach()
        engine.close()
        publisher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    # Submitting

    def submit(self, response: Any, **options: Unpack[RequestOptions]) -> Turn:
        """Commit a response's calls for workers to run. Once this returns, none of them can be lost."""
        return block(self._submit(Caller(), [(response, options)]))[0]

    async def asubmit(self, response: Any, **options: Unpack[RequestOptions]) -> Turn:
        return (await self._submit(AsyncCaller(), [(response, options)]))[0]

    def submit_many(self, requests: Iterable[Mapping[str, Any]]) -> list[Turn]:
        """Each item holds `response` and `submit`'s keywords. If one is refused, none is stored."""
        return block(self._submit(Caller(), map(_split, requests)))

    async def asubmit_many(self, requests: Iterable[Mapping[str, Any]]) -> list[Turn]:
        return await self._submit(AsyncCaller(), map(_split, requests))

    def listings(self, *, principal: str | None = None) -> list[Listing]:
        """Our own tools or, with none, the workers'. With `principal`, only those that it could ever call."""
        if self._tools and principal is None:
            return [Listing.of(tool) for tool in self._tools.values()]  # needs no database
        catalog = self.engine.catalog
        found = catalog.own() or list(catalog.published().values())
        if principal is None:
            return found
        policy = self.engine.policy_cache.refresh().policy
        return [listing for listing in found if policy.could_call(principal, listing.name)]

    def definitions(self, format: str, *, principal: str | None = None) -> list[JsonObject]:
        """The value for a provider's `tools=`, in its strict dialect."""
        listings = self.listings(principal=principal)
        if not listings and not self._tools and not self.engine.catalog.published():
            raise ConfigurationError(
                "No tool is declared here, and no worker has published any. Start `executor worker` first.",
                code="no_tools",
            )
        return formats.definitions(format, [listing.spec for listing in listings])

    # Queries

    def outcome(self, reference: str) -> Outcome:
        return answers.outcome(searches.call(self.engine, reference))

    def page(
        self, *, cursor: str | None = None, limit: int = PAGE, newest_first: bool = False, **filters: Unpack[Filters]
    ) -> Page[Outcome]:
        """One page of `outcomes`, of 100 at most, and fewer if they are large."""
        engine = self.engine
        records, cursor = searches.calls(engine, searches.read_filter(engine, filters), cursor, newest_first, limit)
        return Page([answers.outcome(record) for record in records], cursor)

    def outcomes(
        self, *, limit: int | None = None, newest_first: bool = False, **filters: Unpack[Filters]
    ) -> Iterator[Outcome]:
        """The calls that match, oldest first."""
        cursor, left = None, float("inf") if limit is None else searches.read_count("limit", limit, least=0)
        while left:
            items, cursor = self.page(cursor=cursor, limit=int(min(left, PAGE)), newest_first=newest_first, **filters)
            yield from items
            left = left - len(items) if cursor else 0

    def turn(self, *, request_id: str, principal: str, tenant: str | None = None, turn: int | None = None) -> Turn:
        """Pick up a request's latest response again, or the one submitted with `turn`."""
        engine = self.engine
        names = {"request_id": request_id, "principal": principal, "tenant": tenant, "turn": turn}
        return Turn(self._current_engine, turns.pick_up(engine, read_request(names, engine.limits)))

    def audit(self, reference: str) -> list[Event]:
        """A call's events, oldest first."""
        return searches.trail(self.engine, reference)

    def events(
        self, *, after: int | None = None, limit: int | None = None, **filters: Unpack[Filters]
    ) -> Iterator[Event]:
        """The events so far, past a cursor. Go on from the last one's `cursor`, and none is ever skipped."""
        engine = self.engine
        where = searches.read_filter(engine, filters)
        after, left = after or 0, float("inf") if limit is None else searches.read_count("limit", limit, least=0)
        while left:
            page = searches.events(engine, where, after, int(min(left, searches.EVENT_PAGE)))
            yield from page
            if len(page) < searches.EVENT_PAGE:
                return
            after, left = page[-1].cursor, left - len(page)

    # Decisions

    def approve(self, reference: str, *, actor: str, reason: str) -> Outcome:
        return answers.outcome(decisions.approve(self.engine, reference, actor, reason))

    def deny(self, reference: str, *, actor: str, reason: str) -> Outcome:
        return answers.outcome(decisions.deny(self.engine, reference, actor, reason))

    def cancel(self, reference: str, *, actor: str, reason: str) -> Outcome:
        """Skip a call that is pending or awaits approval."""
        return answers.outcome(decisions.cancel(self.engine, reference, actor, reason))

    def resolve(self, reference: str, *, status: str, actor: str, reason: str, result: Any = None) -> Outcome:
        """Settle an `unknown` call as `succeeded` or `failed`, or a paused one that has happened as `succeeded`."""
        return answers.outcome(decisions.resolve(self.engine, reference, actor, reason, status, result))

    # Pauses

    def pauses(self) -> list[Pause]:
        """Those in force."""
        return pausing.in_force(self.engine)

    def pause(self, tool: str, *, actor: str = "application", reason: str = NO_REASON) -> list[Pause]:
        """Keep calls of the tools that match the pattern pending, in every process. Returns the pauses in force."""
        return pausing.pause(self.engine, tool, actor, reason)

    def resume(self, tool: str, *, actor: str = "application", reason: str = NO_REASON) -> list[Pause]:
        """End the pauses whose own pattern matches this one, and return them."""
        return pausing.resume(self.engine, tool, actor, reason)

    # Retention

    def prunable(self, *, older_than: Duration | None = None, **filters: Unpack[Filters]) -> int:
        """How many calls `prune` would erase."""
        return retention.count(self.engine, filters, older_than)

    def prune(
        self,
        *,
        actor: str,
        older_than: Duration | None = None,
        progress: Callable[[int], object] | None = None,
        **filters: Unpack[Filters],
    ) -> int:
        """Erase the payloads of the settled calls that match. `progress` is given the size of each batch."""
        return retention.prune(self.engine, filters, older_than, actor, progress)

    amigrate = twin(migrate)
    aclose = twin(close)
    alistings = twin(listings)
    adefinitions = twin(definitions)
    aoutcome = twin(outcome)
    apage = twin(page)
    aoutcomes = iterator_twin(outcomes)
    aturn = twin(turn)
    aaudit = twin(audit)
    aevents = iterator_twin(events)
    aapprove = twin(approve)
    adeny = twin(deny)
    acancel = twin(cancel)
    aresolve = twin(resolve)
    apauses = twin(pauses)
    apause = twin(pause)
    aresume = twin(resume)
    aprunable = twin(prunable)
    aprune = twin(prune)

    async def _submit(self, caller: Caller, items: Iterable[tuple[Any, Mapping[str, Any]]]) -> list[Turn]:
        return [Turn(self._current_engine, standing) for standing in await turns.submit(self.engine, caller, items)]

    def _current_engine(self) -> Engine:
        return self.engine

    def _open(self) -> Engine:
        with self._lock:
            if self._engine is None:
                if not self.settings.database_url:  # it may have been set since this object was made
                    self.settings = load_settings(**self._overrides)
                settings = self.settings
                broker_kind(settings.broker_url)
                if settings.log_level:
                    logs.set_level(settings.log_level)
                database = wiring.open_database(settings, on_start=_close_all_at_exit)
                self._publisher = Publisher(settings.broker_url, lambda: database.url, self.attached)
                self._engine = Engine(settings, database, self._tools, self._publisher.publish)
                # The listener's and the publisher's threads would keep a forgotten client's connections open for good.
                self._forgotten = weakref.finalize(self, _let_go, self._engine, self._publisher, os.getpid())
                self._forgotten.atexit = False
            return self._engine


def _split(request: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
    if not isinstance(request, Mapping) or "response" not in request:
        raise InvalidRequest("Each request must be a mapping with response, request_id and principal.")
    options = dict(request)
    return options.pop("response"), options


_clients: weakref.WeakSet[Client] = weakref.WeakSet()
_inherited: list[Engine | None] = []


def _let_go(engine: Engine, publisher: Publisher, pid: int) -> None:
    if pid == os.getpid():
        engine.stop_listening()
        publisher.close(wait=False)


def _close_all(**signal: Any) -> None:
    for client in list(_clients):
        client.close()


def _close_all_at_exit() -> None:
    """Registered once a database is up, so that it runs before an embedded one is stopped."""
    atexit.unregister(_close_all)
    atexit.register(_close_all)
    if celery := sys.modules.get("celery.signals"):  # its children skip `atexit`, and a soft limit leaves tools running
        celery.worker_process_shutdown.connect(_close_all)


def _after_fork() -> None:
    """A child gets engines of its own. The parent's are kept, since collecting them would close its connections."""
    green_threads.after_fork(was_open=any(client._engine for client in _clients))
    for client in _clients:
        _inherited.append(client._engine)
        client._engine, client._lock = None, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
