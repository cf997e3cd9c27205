"""Whether what an earlier call did may since have been undone, as a lock is by an unlock."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from executor import keys
from executor.calls import Effect
from executor.engine.process.catalog import Catalog
from executor.errors import InvalidArguments
from executor.ledger.calls import lookups, repeats
from executor.ledger.calls.records import Record
from executor.ledger.connection.database import Run


class _Member(NamedTuple):
    ref: str
    fingerprint: str
    tool: str


def is_overtaken(run: Run, catalog: Catalog, repeat: Record, first: Record) -> bool:
    """Other effects came after the first call, and the repeat's response is no retry of the plan that held them."""
    since = repeats.effects_since(run, first, across_requests=repeat.intent_window is not None)
    if not since or not repeat.turn_id or len(since) == repeats.MOST_EFFECTS:
        return bool(since)
    members = [_Member(*member) for member in lookups.members(run, repeat.turn_id)]
    place = [member.ref for member in members].index(repeat.ref)
    marks = {mark for effect in (first, *since) for mark in _marks(effect)}
    before = {mark for found in _match(run, catalog, members[:place], marks) for mark in found}
    after = set()
    for found in _match(run, catalog, members[place + 1 :], marks):
        if not found and repeat.ordering:
            break  # a new effect, which would run in the state that those not yet repeated have left
        after |= found

    def is_repeated(effect: Record) -> bool:
        ran_beside_it = bool(effect.started_at and first.finished_at and effect.started_at < first.finished_at)
        has_no_order = ran_beside_it or not repeat.ordering
        return not _marks(effect).isdisjoint(after | before if has_no_order else after)

    return not all(map(is_repeated, since))


def _marks(record: Record) -> set[tuple[str, str]]:
    """Two calls that share one of these are equal."""
    hashes = record.fingerprint, record.arguments_digest, record.explicit_digest
    return {(record.tool, hash_) for hash_ in hashes if hash_}


def _match(
    run: Run, catalog: Catalog, members: list[_Member], marks: set[tuple[str, str]]
) -> Iterator[set[tuple[str, str]]]:
    """For each side effect among a response's calls, those of `marks` that it has."""
    tools = {tool for tool, _ in marks}
    for member in members:
        if (listing := catalog.find(member.tool)) and listing.effect == Effect.READ:
            continue
        found = marks & {(member.tool, member.fingerprint)}
        if not found and member.tool in tools:  # it may be spelled another way
            stored = lookups.read_whole(run, [member.ref]).get(member.ref)
            if stored and stored.fingerprint == member.fingerprint:
                found = marks & (_marks(stored) | _validated_marks(catalog, stored))
        yield found


def _validated_marks(catalog: Catalog, record: Record) -> set[tuple[str, str]]:
    """Of a call that has not been decided, and so has no digests stored."""
    if record.raw is None:
        return set()
    arguments = json.loads(record.raw)[0]
    if tool := catalog.tools.get(record.tool):
        with suppress(InvalidArguments):
            arguments = tool.validate(arguments).explicit
    return {(record.tool, keys.digest(arguments))}
