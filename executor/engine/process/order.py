"""The order of a turn: neighbouring reads run together, and a side effect starts after all before it have ended."""

from collections.abc import Sequence
from datetime import datetime
from itertools import takewhile
from typing import NamedTuple

from executor.calls import OPEN, Effect, Status
from executor.engine.answering.answers import went_well
from executor.engine.process.catalog import Catalog
from executor.ledger.calls import lookups
from executor.ledger.calls.records import Record
from executor.ledger.connection.database import Database


class Place(NamedTuple):
    """What the earlier calls of its turn mean for one call."""

    behind: str | None = None  # the nearest that must end first
    spoiled_by: str | None = None  # a side effect that went wrong
    free_since: datetime | None = None


FIRST = Place()

_UNSETTLED = OPEN | {Status.UNKNOWN}
_LONG_TURN = 8
_MOST_REMEMBERED = 64


class TurnOrder:
    """Reads places from the ledger. It remembers how recent turns began, so a long one is not read at each step."""

    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database = database
        self._catalog = catalog
        self._beginnings: dict[str, list[Record]] = {}

    def look_up(self, records: Sequence[Record]) -> dict[str, Place]:
        asking = {record.ref: record.turn_id for record in records if record.ordering and record.started_at is None}
        beginnings = {turn_id: self._beginnings.pop(turn_id, []) for turn_id in set(asking.values()) if turn_id}
        if not beginnings:
            return {}
        if len(self._beginnings) > _MOST_REMEMBERED:
            self._beginnings.clear()
        # A call whose place cannot be read has already ended, so any transition of it would be refused.
        found: dict[str, Place] = {}
        skipping = {turn_id: len(beginning) for turn_id, beginning in beginnings.items()}
        for turn_id, rest in lookups.turns(self._database.run, skipping, list(asking)).items():
            turn = beginnings[turn_id] + rest
            found |= {ref: place for ref, place in places(turn, self._catalog).items() if asking.get(ref) == turn_id}
            if len(turn) > _LONG_TURN:
                self._beginnings[turn_id] = list(takewhile(lambda record: record.status not in _UNSETTLED, turn))
        return found


def places(turn: Sequence[Record], catalog: Catalog) -> dict[str, Place]:
    """A place for each open call of the turn."""
    found = {}
    open_call = open_effect = spoiler = latest = None
    for record in turn:
        reads = is_read(record, catalog)
        if record.status in OPEN:
            if record.ordering is None or record.started_at is not None:
                found[record.ref] = FIRST
            elif spoiler and not reads and record.ordering == "stop":
                found[record.ref] = Place(spoiled_by=spoiler)
            else:
                found[record.ref] = Place(open_effect if reads else open_call, None, latest)
            open_call = record.ref
            open_effect = open_effect if reads else record.ref
        else:
            if not (reads or spoiler or went_well(record)):
                spoiler = record.ref
            if record.finished_at and (latest is None or record.finished_at > latest):
                latest = record.finished_at
    return found


def is_read(record: Record, catalog: Catalog) -> bool:
    """A tool that nobody knows counts as a side effect."""
    listing = catalog.find(record.tool) if record.started_at is None else None
    return (listing.effect if listing else record.effect) == Effect.READ
