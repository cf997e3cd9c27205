"""The tools that this process has, and those that workers have published."""

import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from executor.ascii_json import encode
from executor.calls import DEFAULT_QUEUE, JsonObject, ToolSpec
from executor.ledger.access import workers
from executor.ledger.calls.records import Record
from executor.ledger.connection.database import Database
from executor.redaction import REDACTED, Redactor
from executor.settings import Settings
from executor.telemetry import metrics
from executor.tools import Tool

Tools = Mapping[str, Tool[Any, Any]]

_FRESH_SECONDS = 1.0


class Listing(NamedTuple):
    """What a process without a tool's code needs to know about it."""

    name: str
    description: str
    parameters: JsonObject
    effect: str
    queue: str
    repeatable: bool
    redact: tuple[str, ...]
    keep: tuple[str, ...]
    application: str
    live: bool = True

    @classmethod
    def of(cls, tool: Tool[Any, Any]) -> "Listing":
        kind = tool.effect.value, tool.queue or DEFAULT_QUEUE, tool.repeatable
        return cls(tool.name, tool.description, tool.spec.parameters, *kind, tool.redact, tool.keep, tool.body.module)

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.parameters)


class Catalog:
    def __init__(self, settings: Settings, database: Database, tools: Tools) -> None:
        self.tools = tools
        self.redactor = Redactor(settings.redact_fields, settings.redact_patterns, settings.keep_fields)
        self._settings = settings
        self._names = (settings.application or "").replace(",", " ").split()
        self._database = database
        self._extended = lru_cache(maxsize=1024)(self.redactor.extend)
        self._listing_of = lru_cache(maxsize=1024)(self._describe)
        self.last_published: dict[str, Listing] = {}
        self._read_at = -_FRESH_SECONDS

    def own(self) -> list[Listing]:
        return [self._listing_of(tool) for tool in self.tools.values()]

    def find(self, name: str) -> Listing | None:
        """Our own tool, or else what was last read of the workers'. Never asks the database."""
        tool = self.tools.get(name)
        return self._listing_of(tool) if tool else self.last_published.get(name)

    def owners(self, name: str) -> list[str]:
        """The applications whose calls our tool of that name may run. The first is its own."""
        return [self._listing_of(self.tools[name]).application, *self._names] if name in self.tools else []

    @property
    def applications(self) -> list[str]:
        return list({*self._names, *(listing.application for listing in self.own())})

    def names_with(self, former: str) -> str:
        """The setting under which moved code is known by its old name, and no other tool's changes."""
        return ",".join(dict.fromkeys([former, *sorted(self.applications)]))

    def is_foreign(self, record: Record) -> bool:
        """Whether the call is for another application's code than ours of that name."""
        return record.application is not None and record.application not in self.owners(record.tool)

    def label(self, name: str) -> str:
        """A model chooses the names that it calls, so only known ones go in logs and metrics."""
        return name if name in self.tools or name in self.last_published else metrics.OTHER

    @property
    def stale(self) -> bool:
        return time.monotonic() - self._read_at > _FRESH_SECONDS

    def published(self) -> dict[str, Listing]:
        """Read the workers' tools. The newest worker describes each, but what any of them hides stays hidden."""
        found: dict[str, Listing] = {}
        known = workers.known(self._database.run)
        served = {
            (queue, fields["application"]) for one in known if one.live for queue in one.queues for fields in one.tools
        }
        for worker in sorted(known, key=lambda worker: worker.live):
            for fields in worker.tools:
                if not worker.live and (fields["queue"], fields["application"]) in served:
                    continue  # its application's present workers on that queue say what exists
                listing = Listing(**{name: fields[name] for name in Listing._fields[:-1]}, live=worker.live)
                earlier = found.get(listing.name, listing)
                found[listing.name] = listing._replace(
                    redact=tuple(sorted({*listing.redact, *earlier.redact})),
                    keep=tuple(sorted(set(listing.keep) & set(earlier.keep))),
                )
        self.last_published, self._read_at = found, time.monotonic()
        return found

    def newest(self, name: str) -> Listing | None:
        return (self.published() if self.stale else self.last_published).get(name)

    def redactor_for(self, name: str) -> Redactor:
        """A name that nobody knows may be a slip for any tool, so it gets the secret fields of them all."""
        if listing := self.find(name):
            return self._extended(listing.redact, listing.keep)
        listings = [*self.own(), *self.last_published.values()]
        return self._extended(tuple(sorted({field for listing in listings for field in listing.redact})), ())

    def shown(self, name: str, arguments: JsonObject) -> str:
        """Arguments as they may be stored for good."""
        return encode(self.redactor_for(name).value(arguments))

    def masked(self, arguments: JsonObject) -> str:
        """For a tool whose secret fields are not known yet. The worker that decides the call fills the rest in."""
        return encode(self.redactor.value(dict.fromkeys(arguments, REDACTED)))

    def _describe(self, tool: Tool[Any, Any]) -> Listing:
        module = tool.body.module
        application = self._names[0] if self._names and module not in self._names else module
        return Listing.of(tool)._replace(redact=(*tool.redact, *self._settings.redact_fields), application=application)
