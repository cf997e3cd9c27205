"""Keeping a call whose row another transaction has locked from holding up those that share its statement."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol, TypeVar

from executor.ledger.calls import lookups
from executor.ledger.calls.records import Record
from executor.ledger.connection.database import Database
from executor.ledger.connection.failures import Locked
from executor.telemetry.logs import log

_MOST_REMEMBERED = 10_000


class _OfCall(Protocol):
    @property
    def record(self) -> Record: ...


Item = TypeVar("Item", bound=_OfCall)
Result = TypeVar("Result")


class RowLocks:
    """Locks are rare, so they are looked for only once a statement has met one."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: set[str] = set()

    def avoid(self, work: Callable[[list[Item]], Sequence[Result]], items: list[Item]) -> Sequence[Result | Locked]:
        if not self._known or self._known.isdisjoint(item.record.ref for item in items):
            with suppress(Locked):
                return self._database.without_waiting(partial(work, items))
        refs = [item.record.ref for item in items]
        locked = lookups.locked(self._database.run, refs)
        for ref in locked - self._known:
            log().warning("call_locked", reference=ref)
        self._known = (self._known.difference(refs) if len(self._known) < _MOST_REMEMBERED else set()) | locked
        free = [item for item in items if item.record.ref not in locked]
        results = iter(work(free) if free else ())
        return [Locked() if item.record.ref in locked else next(results) for item in items]
