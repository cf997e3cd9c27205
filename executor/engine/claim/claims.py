"""The second commit: a pending call's claim, or whatever stands in its place."""

import time
from collections.abc import Sequence

from executor.calls import Status
from executor.engine.claim import limits, spending, steps
from executor.engine.claim.steps import Step
from executor.engine.execution import completer
from executor.engine.process import blockers
from executor.engine.process.call import Call
from executor.engine.process.engine import Engine
from executor.engine.runtime import faults
from executor.engine.runtime.batcher import Batcher
from executor.errors import DatabaseUnavailable, ExecutorError, NotFound
from executor.ledger.calls.scheduling import Delay
from executor.ledger.calls.transitions import Applied, Transition
from executor.telemetry.logs import describe_exception, log


async def commit(engine: Engine, call: Call, obstacle: Step | None) -> bool:
    """Write the obstacle, or with none the claim. Says whether the call is still this process's to go on with.

    It is if it is now running, or if it is still pending and has to be checked again.
    """
    written = await _claim(engine, call) if obstacle is None else obstacle
    if isinstance(written, Transition):
        written = await engine.writer.claims.submit(written)
    elif isinstance(written, Delay):
        # A delay has no guard, so nothing else would tell this process that the pause has ended.
        if blockers.is_pause(written.waiting_for) and await _policy_has_changed(engine, call):
            return True
        await engine.writer.delays.submit(written)
    if not isinstance(written, Applied):
        return False
    if written.won and written.record.status == Status.RUNNING:
        call.record = written.record
        return True
    if _is_undecided(written):  # it was decided under a policy that has changed since
        engine.release(call)
        await _policy_has_changed(engine, call)
        return True
    if written.record.token == written.transition.version:  # claimed, but taken back before we heard of it
        await completer.hand_back(engine, call.record.ref, written.record.token)
    return False


async def _claim(engine: Engine, call: Call) -> Applied | Delay:
    assert call.slot
    faults.reach("authorized", call.record.ref)
    try:
        call.slot.renewed_at = time.monotonic()
        if claim := steps.plain_claim(call, engine.settings):
            applied = await engine.writer.claims.submit(claim)
            if not _is_undecided(applied):
                return applied
            # An equal call is in its way, or the policy has changed. Either shows under the locks.
        under_locks: Batcher[Call, limits.Decided] = engine.batcher(limits.decide, waits_for_locks=True)
        while (decided := await under_locks.submit(call)) == limits.COUNT_FIRST:
            await engine.threads.switch()
            spending.count_windows(engine, call)
            call.slot.renewed_at = time.monotonic()
        assert not isinstance(decided, str)
        return decided
    except ExecutorError:  # the claim may have committed all the same
        await completer.hand_back(engine, call.record.ref, call.plan.version)
        raise


async def _policy_has_changed(engine: Engine, call: Call) -> bool:
    """Since the call was checked. If so, the new one is read."""
    refreshes: Batcher[Call, bool] = engine.batcher(_refresh_policy)
    return await refreshes.submit(call)


def _refresh_policy(engine: Engine, calls: list[Call]) -> Sequence[bool]:
    version = engine.policy_cache.refresh().version
    return [call.checked is None or call.plan.policy_version != version for call in calls]


def _is_undecided(applied: Applied) -> bool:
    """A guard refused it, although nobody else has changed the call."""
    return not applied.won and applied.record.version == applied.transition.record.version


async def put_off(engine: Engine, call: Call, error: ExecutorError) -> None:
    """After an error of ours. The call stays in the ledger, and must not hold up the others."""
    if isinstance(error, DatabaseUnavailable):
        return  # whoever took it up will look again
    if call.origin.watch:
        call.origin.watch.error = error
        call.origin.watch.wake()
    elif isinstance(error, NotFound):
        return  # a reservation can see a call that a failover takes before its submit was answered
    elif call.record.status == Status.PENDING:
        log().error("call_put_off", reference=call.record.ref, **describe_exception(error))
        await engine.writer.delays.submit(Delay(call.record, engine.settings.lease_seconds))
    else:
        raise error
