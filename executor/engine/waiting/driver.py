"""What `execute` does in a worker's place for the calls of its own turn."""

from collections.abc import Callable, Sequence
from contextvars import Context
from functools import partial

from executor.calls import OPEN, JsonObject, Status
from executor.engine import lifecycle
from executor.engine.process import blockers, order
from executor.engine.process.call import Origin
from executor.engine.process.engine import Engine
from executor.engine.process.order import Place
from executor.engine.process.watchers import Watch
from executor.engine.runtime.callers import Caller
from executor.engine.worker import doubts, rescuer
from executor.ledger.calls import lookups
from executor.ledger.calls.records import Record
from executor.ledger.calls.scheduling import Delay


class Driver:
    def __init__(self, engine: Engine, caller: Caller, watch: Watch, rows: Sequence[JsonObject]) -> None:
        self._engine = engine
        self._caller = caller
        self._watch = watch
        self._rows = {row["ref"]: row for row in rows}
        self._tried: dict[str, int] = {}  # the version at which each call was last taken up
        self._checked: set[str] = set()
        self._places: dict[str, Place] = {}

    @property
    def stopped(self) -> bool:
        """The process is shutting down, and has none of these calls running."""
        slots = self._engine.slots
        return slots.closed and slots.taken.keys().isdisjoint(self._rows)

    def try_again(self) -> None:
        self._tried.clear()

    def due_work(self, records: Sequence[Record]) -> Callable[[], None] | None:
        """The work that can be done now, if any. It blocks."""
        engine = self._engine
        self._places = self._own_places(records)
        found = []
        for record in records:
            if record.ref in engine.slots.taken or self._tried.get(record.ref) == record.version:
                continue
            if record.status == Status.PENDING:
                due = record.ready_at <= record.read_at and not self._places.get(record.ref, order.FIRST).behind
            elif record.status == Status.UNKNOWN:
                if due := record.ref not in self._checked and doubts.is_due(engine, record):
                    self._checked.add(record.ref)
            else:
                due = record.overdue
            if due:
                self._tried[record.ref] = record.version
                found.append(record)
        return partial(self._do, found) if found else None

    def view(self, records: Sequence[Record]) -> list[Record]:
        """The calls with what only this process knows: their places in the turn, and checks that are under way."""
        shown = []
        for record in records:
            if (
                record.status == Status.UNKNOWN
                and record.ref in self._checked
                and record.ref in self._engine.slots.taken
            ):
                record = record._replace(status=Status.RUNNING)
            elif record.status == Status.PENDING:
                if record.ref in self._engine.slots.taken:
                    record = record._replace(waiting_for=None)
                elif behind := self._places.get(record.ref, order.FIRST).behind:
                    record = record._replace(waiting_for=behind)
            shown.append(record)
        return shown

    def has_all_in_hand(self, records: Sequence[Record]) -> bool:
        """Whether every change will come from this process, so that there is no need to keep looking."""
        taken = self._engine.slots.taken
        return all(
            record.status not in OPEN or record.ref in taken or self._places.get(record.ref, order.FIRST).behind
            for record in records
        )

    def handover(self, records: Sequence[Record]) -> Callable[[], object] | None:
        """On the way out, write down what each call waits behind, so that a worker is woken for it."""
        delays = [
            Delay(record, self._engine.settings.lease_seconds, behind)
            for record in records
            if record.status == Status.PENDING
            and (behind := self._places.get(record.ref, order.FIRST).behind) not in (None, record.waiting_for)
        ]
        return partial(self._engine.writer.delay, delays) if delays else None

    def _own_places(self, records: Sequence[Record]) -> dict[str, Place]:
        """A call that first came in another response keeps its place in that one."""
        if len(records) == 1 or not any(record.status == Status.PENDING for record in records):
            return {}
        own = {record.ref for record in records if record.turn_id == self._rows.get(record.ref, {}).get("turn_id")}
        return {ref: place for ref, place in order.places(records, self._engine.catalog).items() if ref in own}

    def _do(self, records: list[Record]) -> None:
        engine = self._engine
        if blocked := [record for record in records if record.waiting_for]:
            # With no worker, nobody else would see to what they wait for. But it is not this caller's call.
            ahead = {found.ref: found for one in blocked if (found := blockers.blocker(engine.database.run, one, {}))}
            rescuer.sweep(engine, Status.RUNNING)
            others = [one for one in ahead.values() if one.overdue and one.ref not in self._rows]
            self._take_up([one for one in others if not engine.catalog.is_foreign(one)], Caller(Context()))
        self._take_up(records, self._caller)

    def _take_up(self, records: list[Record], caller: Caller) -> None:
        engine = self._engine
        records = self._with_raw(records)
        rescuer.expire(engine, [one for one in records if one.status in (Status.RUNNING, Status.AWAITING_APPROVAL)])
        doubts.reconcile(engine, records, caller)
        pending = [record for record in records if record.status == Status.PENDING]
        lifecycle.start(engine, pending, Origin(caller, self._watch), self._places)

    def _with_raw(self, records: list[Record]) -> list[Record]:
        """An equal fingerprint means that our copy of the arguments is as good as the stored one."""
        missing = [record.ref for record in records if record.ref not in self._rows]
        stored = lookups.read_whole(self._engine.database.run, missing) if missing else {}
        own = [one._replace(raw=self._rows[one.ref].get("raw")) for one in records if one.ref in self._rows]
        return [*own, *stored.values()]
