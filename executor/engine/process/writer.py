"""Writing transitions and delays, many to a statement, and telling everyone whom they concern."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

from executor.calls import OPEN, Status
from executor.engine.process import blockers
from executor.engine.process.catalog import Catalog
from executor.engine.process.notifier import Notifier
from executor.engine.process.row_locks import RowLocks
from executor.engine.process.watchers import Watchers
from executor.engine.runtime import faults
from executor.engine.runtime.batcher import ITEM_WEIGHT, Batcher
from executor.engine.runtime.threads import Threads
from executor.errors import ExecutorError
from executor.ledger.calls import scheduling
from executor.ledger.calls.records import Record
from executor.ledger.calls.scheduling import Delay
from executor.ledger.calls.transitions import Applied, Transition, apply_if_unchanged
from executor.ledger.connection.database import Database, Run
from executor.telemetry import metrics
from executor.telemetry.logs import log, one_write


class Writer:
    """Claims and results have a batcher and a connection each, so that a result never waits behind a claim."""

    def __init__(
        self,
        database: Database,
        threads: Threads,
        watchers: Watchers,
        catalog: Catalog,
        notifier: Notifier,
        row_locks: RowLocks,
    ) -> None:
        self._database = database
        self._watchers = watchers
        self._catalog = catalog
        self._notifier = notifier
        self._owed: set[str] = set()

        def batcher(run: Run) -> Batcher[Transition, Applied]:
            work = partial(row_locks.avoid, partial(apply_if_unchanged, run))
            return Batcher(threads, work, weigh=_weight, before=self._tell_here, after=self._tell_others)

        self.claims = batcher(database.run)  # and the other endings of a pending call
        self.results = batcher(database.for_results)
        self.delays = Batcher[Delay, None](threads, partial(row_locks.avoid, self.delay))

    def write(self, transitions: Sequence[Transition]) -> Sequence[Applied]:
        """At once, on this thread."""
        return self.announce(apply_if_unchanged(self._database.run, transitions))

    def announce(self, results: Sequence[Applied]) -> Sequence[Applied]:
        """For transitions that their maker has committed."""
        self._tell_here(results)
        self._tell_others(results)
        return results

    def delay(self, delays: Sequence[Delay]) -> Sequence[None]:
        for delay in delays:
            delay.application = next(iter(self._catalog.owners(delay.record.tool)), None)
        scheduling.delay_if_unchanged(self._database.run, delays)
        self._watchers.update(
            delay.record._replace(waiting_for=delay.waiting_for, related=delay.related or delay.record.related)
            for delay in delays
        )
        self._notifier.wake_workers(delay.queue for delay in delays if delay.queue)
        # A blocker that ended before this commit woke nobody. One that ends after it will.
        self.wake_unblocked({delay.waiting_for for delay in delays if delay.waiting_for})
        return [None] * len(delays)

    def wake_unblocked(self, names: Collection[str]) -> None:
        with self._owing(names):
            self._wake(blockers.openings(self._database.run, names, self._catalog.tools))

    def wake_owed(self) -> None:
        """Make up for the wake-ups that an outage lost. Their calls would otherwise wait a lease."""
        if names := set(self._owed):
            self._owed -= names
            self.wake_unblocked(names)

    @contextmanager
    def _owing(self, names: Iterable[str]) -> Iterator[None]:
        try:
            yield
        except ExecutorError:
            if self._notifier.wake_own_worker:  # only a worker comes back to them
                self._owed.update(names)
            raise

    def observe(self, record: Record, kind: str, code: str | None = None, *, counts: bool = True) -> None:
        """Log and count one change."""
        tool = self._catalog.label(record.tool)
        if counts and record.finished_at:
            metrics.calls(tool, str(record.status)).inc()
            metrics.latency(tool).observe((record.finished_at - record.created_at).total_seconds())
        if expired := counts and record.code == "start_expired":
            metrics.expired.inc()
        write = log().warning if expired or (counts and record.status == Status.UNKNOWN) else log().info
        write(f"call_{kind}", reference=record.ref, tool=tool, status=record.status, code=code or record.code)

    def _tell_here(self, results: Sequence[Applied]) -> None:
        """Quick, and with no statement."""
        with one_write() if len(results) > 1 else nullcontext():
            for won, record, transition in results:
                if won and transition.status is not Status.RUNNING:
                    if transition.status not in OPEN:
                        faults.reach("recorded", record.ref)
                    is_new = transition.status != transition.record.status
                    self.observe(record, transition.kind, transition.code, counts=is_new)
        self._watchers.update(result.record for result in results)

    def _tell_others(self, results: Sequence[Applied]) -> None:
        """Tell other processes, and wake the calls that waited. If this is lost, they find out by looking."""
        changed, own_worker = [], self._notifier.wake_own_worker
        ended: dict[str, int | None] = {}
        lines: defaultdict[str, int] = defaultdict(int)
        for won, record, transition in results:
            if not won or record.status == Status.RUNNING:
                continue
            before = transition.record
            if record.status != Status.PENDING:
                changed.append(record.ref)
            elif own_worker:
                own_worker(record.queue)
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
        if own_worker:  # a NOTIFY would slow every `execute`, and few are waited for in another process
            self._notifier.wake_waiters(changed)
        if ended or lines:
            with suppress(ExecutorError), self._owing([*ended, *lines]):
                self._wake({**ended, **lines})

    def _wake(self, counts: dict[str, int | None]) -> None:
        if counts:
            woken = scheduling.wake(self._database.run, counts)
            self._watchers.mark_stale(ref for _, ref in woken)
            self._notifier.wake_workers(queue for queue, _ in woken)


def _weight(transition: Transition) -> int:
    return ITEM_WEIGHT + len(transition.changes.get("answer", ""))
