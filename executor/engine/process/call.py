"""A call on its way through this process."""

from dataclasses import dataclass
from typing import NamedTuple

from executor.engine.process.order import Place
from executor.engine.process.plan import Plan
from executor.engine.process.slots import Slot
from executor.engine.process.watchers import Watch
from executor.engine.runtime.callers import Caller
from executor.ledger.calls.records import Record


class Origin(NamedTuple):
    """Who took a call up: an `execute`, which watches it, or else a worker, which has reserved it."""

    caller: Caller
    watch: Watch | None = None


@dataclass(slots=True)
class Call:
    record: Record
    origin: Origin
    place: Place
    slot: Slot | None = None
    checked: Plan | None = None  # once it has passed the checks

    @property
    def plan(self) -> Plan:
        assert self.checked
        return self.checked

    @property
    def is_workers(self) -> bool:
        return self.origin.watch is None
