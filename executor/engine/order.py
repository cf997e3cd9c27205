"""The order of a turn: neighbouring reads run together, and a side effect starts after all before it have ended."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from executor.calls import OPEN, Effect
from executor.engine.answers import went_well
from executor.engine.catalog import Catalog
from executor.ledger.records import Record


class Place(NamedTuple):
    """What the earlier calls of its turn mean for one call."""

    behind: str | None = None  # the nearest that must end first
    spoiled_by: str | None = None  # a side effect that went wrong
    free_since: datetime | None = None


FIRST = Place()


def places(turn: Sequence[Record], catalog: Catalog) -> dict[str, Place]:
    """A place for each open call of the turn."""
    found = {}
    open_call = open_effect = spoiler = latest = None
    for record in turn:
        reads = is_read(record, catalog)
        if record.status in OPEN:
            if record.ordering is None or record.token is not None:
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
    listing = catalog.find(record.tool) if record.token is None else None
    return (listing.effect if listing else record.effect) == Effect.READ
