"""Making moves, many to a statement, and telling everyone whom they concern."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress

from executor.calls import OPEN, Status
from executor.engine.process import blockers
from executor.engine.process.catalog import Catalog
from executor.engine.process.notifier import Bells
from executor.engine.process.watchers import Watchers
from executor.engine.runtime import faults
from executor.engine.runtime.batcher import ITEM_WEIGHT, Batcher
from executor.engine.runtime.callers import batch_now
from executor.engine.runtime.threads import Threads
from executor.errors import DatabaseUnavailable
from executor.ledger.calls import scheduling
from executor.ledger.calls.records import Record
from executor.ledger.calls.scheduling import Delay
from executor.ledger.calls.transitions import Applied, Transition, apply_if_unchanged
from executor.ledger.connection.database import Database
from executor.telemetry import metrics
from executor.telemetry.logs import log

Publish = Callable[[str], None]


class Changes:
    def __init__(
        self, database: Database, threads: Threads, watchers: Watchers, catalog: Catalog, publish: Publish
    ) -> None:
        self._database = database
        self._watchers = watchers
        self._catalog = catalog
        self._publish = publish
        self.moves = Batcher(threads, self._move, weigh=_weight, after=self.spread)
        self.bells = Bells(database, threads)
        # Set in a worker. It says whether that worker will look at the queue at once.
        self.offer_work: Callable[[str], bool] | None = None

    def make(self, moves: Sequence[Transition]) -> Sequence[Applied]:
        return batch_now(self.moves, moves) if moves else []

    def delay(self, delays: Sequence[Delay]) -> None:
        if not delays:
            return
        scheduling.delay_if_unchanged(self._database.run, delays)
        self._watchers.tell(
            delay.record._replace(waiting_for=delay.waiting_for, related=delay.related or delay.record.related)
            for delay in delays
        )
        self.call_workers((delay.queue, delay.record.ref) for delay in delays if delay.queue)
        # A blocker that ended before this commit woke nobody. One that ends after it will.
        self.wake_unblocked({delay.waiting_for for delay in delays if delay.waiting_for})

    def wake_unblocked(self, names: Collection[str]) -> None:
        self._wake(blockers.openings(self._database.run, names, self._catalog.tools))

    def note(self, moves: Sequence[Transition], results: Sequence[Applied]) -> None:
        """Tell this process. Quick, and with no statement."""
        for move, (won, record, _) in zip(moves, results, strict=True):
            if won and move.status is not Status.RUNNING:
                if move.status not in OPEN:
                    faults.reach("recorded", record.ref)
                self.observe(record, move.kind, move.code, counts=move.status != move.record.status)
        self._watchers.tell(result.record for result in results)

    def observe(self, record: Record, kind: str, code: str | None = None, *, counts: bool = True) -> None:
        """Log and count one change."""
        tool = self.tool_label(record.tool)
        if counts and record.finished_at:
            metrics.calls(tool, str(record.status)).inc()
            metrics.latency(tool).observe((record.finished_at - record.created_at).total_seconds())
        write = log().warning if counts and record.status == Status.UNKNOWN else log().info
        write(f"call_{kind}", reference=record.ref, tool=tool, status=record.status, code=code or record.code)

    def tool_label(self, name: str) -> str:
        """A model chooses the names that it calls, so only known ones go in logs and metrics."""
        return name if self._catalog.find(name) else metrics.OTHER

    def spread(self, results: Sequence[Applied]) -> None:
        """Tell other processes, and wake the calls that waited. If this is lost, they find out by looking."""
        changed = []
        ended: dict[str, int | None] = {}
        lines: Counter[str] = Counter()
        for won, record, before in results:
            if not won or record.status == Status.RUNNING:
                continue
            if record.status == Status.PENDING:
                if self.offer_work:
                    self.offer_work(record.queue)
            else:
                changed.append(record.ref)
            was_before_a_person = record.approved or before.status == Status.AWAITING_APPROVAL
            if (record.ordering or was_before_a_person) and record.status not in OPEN:
                ended[record.ref] = None
            if before.serial and not record.serial:
                lines[blockers.serial_name(before.serial)] += 1
            if before.waiting_for and blockers.is_line(before.waiting_for):
                lines[before.waiting_for] += 1
            tool = self._catalog.tools.get(record.tool)
            if tool and tool.max_concurrency and before.status == Status.RUNNING:
                lines[blockers.cap_name(tool.name)] += 1
        if self.offer_work:
            self.bells.call_waiters(changed)
        with suppress(DatabaseUnavailable):
            self._wake({**ended, **lines})

    def call_workers(self, calls: Iterable[tuple[str, str]]) -> None:
        """Say where to look, given queues and references: at once by the doorbell, and durably by the broker."""
        for queue in dict.fromkeys(queue for queue, _ in calls):
            if not (self.offer_work and self.offer_work(queue)):
                self.bells.call_workers(queue)
                self._publish(queue)

    def _wake(self, counts: dict[str, int | None]) -> None:
        if counts:
            woken = scheduling.wake(self._database.run, counts)
            self._watchers.poke(ref for _, ref in woken)
            self.call_workers(woken)

    def _move(self, moves: list[Transition]) -> Sequence[Applied]:
        results = apply_if_unchanged(self._database.run, moves)
        self.note(moves, results)
        return results


def _weight(move: Transition) -> int:
    return ITEM_WEIGHT + len(move.changes.get("answer") or "")
