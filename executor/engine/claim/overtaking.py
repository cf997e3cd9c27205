"""Whether what an earlier call did may since have been undone, as a lock is by an unlock."""

import json
from collections.abc import Iterator
from contextlib import suppress

from executor import keys
from executor.calls import Effect, Status
from executor.engine.process.catalog import Catalog
from executor.errors import InvalidArguments
from executor.ledger.calls import lookups, repeats
from executor.ledger.calls.records import Record
from executor.ledger.connection.database import Run

# The ways to recognise a call: its tool paired with its fingerprint, and with each digest of its validated arguments.
# Two calls are equal if they share one.
Marks = set[tuple[str, str]]


def is_overtaken(run: Run, catalog: Catalog, repeat: Record, first: Record) -> bool:
    """Other effects came after the first call, and the repeat's response is no retry of the plan that held them."""
    found = repeats.effects_since(run, first, asked_before=repeat.seq, across_requests=repeat.intent_window is not None)
    if len(found) == repeats.MOST_EFFECTS:
        return True
    own = _marks(run, catalog, first)
    since = [(effect, marks) for effect in found if own.isdisjoint(marks := _marks(run, catalog, effect, own))]
    if not (since and repeat.turn_id):
        return bool(since)
    members = lookups.members(run, repeat.turn_id)
    place = [ref for ref, _, _ in members].index(repeat.ref)
    wanted = own.union(*(marks for _, marks in since))
    before: Marks = set().union(*(marks for marks, _ in _match(run, catalog, members[:place], wanted)))
    after: Marks = set()
    for marks, runs in _match(run, catalog, members[place + 1 :], wanted):
        after |= marks
        if runs and repeat.ordering:
            break  # in lock, write, unlock a write that runs again would find it unlocked, whatever follows

    def is_repeated(effect: Record, marks: Marks) -> bool:
        ran_beside_it = effect.turn_id is not None and effect.turn_id == first.turn_id and not first.ordering
        return not marks.isdisjoint(after | before if ran_beside_it or not repeat.ordering else after)

    return not all(is_repeated(*one) for one in since)


def _match(run: Run, catalog: Catalog, members: list[list[str]], wanted: Marks) -> Iterator[tuple[Marks, bool]]:
    """For each side effect among a response's calls, those of `wanted` that it has, and whether it would run."""
    tools = {tool for tool, _ in wanted}
    for ref, fingerprint, tool in members:
        listing = catalog.find(tool)
        if listing and listing.effect == Effect.READ:
            continue
        marks = wanted & {(tool, fingerprint)}
        if not marks and tool in tools:  # it may be spelled another way
            stored = lookups.read(run, [ref]).get(ref)
            if stored and stored.fingerprint == fingerprint:
                marks = wanted & _marks(run, catalog, stored)
        yield marks, not marks or bool(listing and listing.repeatable)


def _marks(run: Run, catalog: Catalog, record: Record, enough: Marks | None = None) -> Marks:
    """A call that has not been decided has no digests stored, so they are worked out, unless it is in `enough`."""
    hashes = [record.fingerprint, record.arguments_digest, record.explicit_digest]
    if record.status == Status.PENDING and not (hashes[1] or (record.tool, record.fingerprint) in (enough or ())):
        stored = lookups.read_whole(run, [record.ref])[record.ref]
        hashes += [stored.arguments_digest, stored.explicit_digest]
        if stored.raw:
            arguments = json.loads(stored.raw)[0]
            if tool := catalog.tools.get(record.tool):
                with suppress(InvalidArguments):
                    arguments = tool.validate(arguments).explicit
            hashes.append(keys.digest(arguments))
    return {(record.tool, hash_) for hash_ in hashes if hash_}
