"""Erasing the payloads of settled calls."""

from collections.abc import Callable, Mapping
from typing import Any

from executor import durations
from executor.engine.admin.searches import read_filter
from executor.engine.process.engine import Engine
from executor.engine.requests import read_name
from executor.errors import InvalidRequest
from executor.ledger.reporting import pruning
from executor.ledger.reporting.queries import Filter


def count(engine: Engine, filters: Mapping[str, Any], older_than: durations.Duration | None) -> int:
    return pruning.count(engine.database, *_selection(engine, filters, older_than))


def prune(
    engine: Engine,
    filters: Mapping[str, Any],
    older_than: durations.Duration | None,
    actor: str,
    progress: Callable[[int], object] | None,
) -> int:
    where, seconds = _selection(engine, filters, older_than)
    actor = read_name("actor", actor, engine.limits.id_length)
    erased = after = 0
    while batch := pruning.erase_batch(engine.database, where, seconds, after, actor):
        erased, after = erased + len(batch), batch[-1]
        if progress:
            progress(len(batch))
    return erased


def _selection(
    engine: Engine, filters: Mapping[str, Any], older_than: durations.Duration | None
) -> tuple[Filter, float | None]:
    where = read_filter(engine, filters)
    if older_than is None and not where.conditions():
        raise InvalidRequest("Say which calls to erase: give an age, a principal, a tenant or a label.")
    try:
        # Zero is a fair way to say "all that have settled", though no other duration may be zero.
        return where, None if older_than in (None, 0, "0", "0s", "0m", "0h", "0d") else durations.seconds(older_than)
    except ValueError as error:
        raise InvalidRequest(f"older_than: {error}.") from None
