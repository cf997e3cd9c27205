"""Waiting until every call of a turn has ended, or waits for a person."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from executor.calls import OPEN, JsonObject, Status
from executor.engine.process import blockers
from executor.engine.process.engine import Engine
from executor.engine.process.watchers import Watch
from executor.engine.runtime.callers import Caller
from executor.engine.waiting.driver import Driver
from executor.errors import DatabaseUnavailable
from executor.ledger.calls import lookups
from executor.ledger.calls.records import Record
from executor.ledger.calls.transitions import lost

# Waiters also look for themselves, since a notification can be lost and `execute` in another process sends none.
_SOONEST_LOOK = 0.003
_SOONEST_LOOK_WHILE_LISTENING = 0.1
_LATEST_LOOK = 1.0
LAST_LOOK_SECONDS = 0.5  # past a timeout, for reading how the calls stand


async def wait(
    engine: Engine,
    caller: Caller,
    records: Sequence[Record],
    timeout: float,
    seen_at: float = 0,
    rows: Sequence[JsonObject] = (),
) -> list[Record]:
    """`seen_at` is when the calls were submitted, if they have not been read since. With `rows`, run them here."""
    if not any(map(may_change, records)):
        return list(records)
    work = partial(_wait, engine, records, timeout, seen_at, rows)
    return await caller.enter(engine.threads, work, max(timeout + LAST_LOOK_SECONDS, _LATEST_LOOK))


async def _wait(
    engine: Engine,
    records: Sequence[Record],
    timeout: float,
    seen_at: float,
    rows: Sequence[JsonObject],
    caller: Caller,
) -> list[Record]:
    engine.notifier.flush()
    watch = engine.watchers.add([record.ref for record in records])
    try:
        engine.watchers.update_one(watch, records)
        # Straight after a submit, with no news of any call since, there is nothing to read yet.
        just_now = time.monotonic() - seen_at < _SOONEST_LOOK and timeout > _SOONEST_LOOK_WHILE_LISTENING
        watch.all_stale |= not (just_now and engine.watchers.news_at < seen_at)
        return await follow(
            engine, caller, watch, watch.refs, timeout, Driver(engine, caller, watch, rows) if rows else None
        )
    finally:
        engine.watchers.remove(watch)


async def follow(
    engine: Engine, caller: Caller, watch: Watch, refs: Sequence[str], timeout: float, driver: Driver | None
) -> list[Record]:
    """With a driver, this process runs the calls. An outage of the database is waited out."""
    began = time.monotonic()
    while True:
        if watch.woken.done():
            watch.woken = Future()
        if watch.error:
            raise watch.error
        pause, done = _LATEST_LOOK, False
        with suppress(DatabaseUnavailable):
            while watch.all_stale or watch.stale:
                await _look(engine, caller, watch, refs, driver)
            records = [watch.records[ref] for ref in refs]
            if not any(map(may_change, records)):
                return records
            if driver and (due_work := driver.due_work(records)):
                await caller.offload(engine.offloads, due_work)
                continue
            done = await _is_done(engine, caller, driver.view(records) if driver else records)
        waited = time.monotonic() - began
        if done or waited >= timeout or (driver and driver.stopped):
            if driver and (handover := driver.handover(records := [watch.records[ref] for ref in refs])):
                with suppress(DatabaseUnavailable):
                    await caller.offload(engine.offloads, handover)
            return records if done else [watch.records[ref] for ref in refs]
        if driver is None:
            pause = max(waited / 4, _SOONEST_LOOK_WHILE_LISTENING if engine.listen() else _SOONEST_LOOK)
        elif not driver.has_all_in_hand([watch.records[ref] for ref in refs]):
            pause = max(waited / 4, _SOONEST_LOOK)
        if not await caller.wait(watch.woken, min(pause, _LATEST_LOOK, timeout - waited)):
            watch.all_stale = True


async def _look(engine: Engine, caller: Caller, watch: Watch, refs: Sequence[str], driver: Driver | None) -> None:
    stale = {watch.stale.pop() for _ in range(len(watch.stale))}
    everything, watch.all_stale = watch.all_stale, False
    changeable = [ref for ref in refs if (everything or ref in stale) and may_change(watch.records[ref])]
    if changeable:
        found = [record for record in await read(engine, caller, changeable) if record]
        if gone := set(changeable).difference(record.ref for record in found):
            await caller.offload(engine.offloads, engine.database.refresh_witness)
            raise lost(min(gone))
        engine.watchers.update_one(watch, found)
        # A call that starts to wait behind this one sends no notification, so look at them all.
        watch.all_stale |= not everything and any(record.status == Status.AWAITING_APPROVAL for record in found)
    if driver:
        driver.try_again()


async def read(engine: Engine, caller: Caller, refs: Sequence[str]) -> Sequence[Record | None]:
    return await caller.batch(engine.batcher(_read), refs)


def _read(engine: Engine, refs: list[str]) -> Sequence[Record | None]:
    return list(map(lookups.read(engine.database.run, refs).get, refs))


async def _is_done(engine: Engine, caller: Caller, records: Sequence[Record]) -> bool:
    unsettled = [record for record in records if record.status in OPEN]
    for record in unsettled:
        if record.status == Status.RUNNING or (record.status == Status.PENDING and record.waiting_for is None):
            return False
    if not unsettled:
        return True
    known = {record.ref: record for record in records}
    check = partial(_all_wait_for_people, engine, unsettled, known)
    if all(record.waiting_for is None or record.waiting_for in known for record in unsettled):
        return check()
    return await caller.offload(engine.offloads, check)


def _all_wait_for_people(engine: Engine, records: Sequence[Record], known: dict[str, Record]) -> bool:
    return all(blockers.waits_for_person(engine.database.run, record, known) for record in records)


def may_change(record: Record) -> bool:
    return record.status in OPEN or record.status == Status.UNKNOWN
