"""The life of a call. `execute` and workers both go through `run_call`."""

from collections.abc import Mapping, Sequence

from executor.calls import Status
from executor.engine.claim import checks, claims
from executor.engine.execution import attempt, completer
from executor.engine.process import order
from executor.engine.process.call import Call, Origin
from executor.engine.process.engine import Engine
from executor.engine.runtime.continuations import spawn
from executor.engine.runtime.gathering import Gathering
from executor.errors import ExecutorError
from executor.ledger.calls.records import Record


async def run_call(engine: Engine, call: Call) -> None:
    """Take a stored call as far as it can go now. Each `await` of a commit shares its statement with other calls."""
    # Commit 1, in `admission`, has stored it. A crash from here on leaves it pending, for any process to take up.
    # If it could start at once, that commit was its claim too, and the loop is passed over.
    try:
        while call.record.status == Status.PENDING:
            obstacle = (
                checks.check(engine, call) or checks.take_slot(engine, call) or await checks.authorize(engine, call)
            )
            # Commit 2: the claim, or else the call's refusal or wait. A crash after a claim leaves a lease that runs
            # out, and then the call is tried again if its effect class allows, or is `unknown`.
            if not await claims.commit(engine, call, obstacle):
                return
        report = await attempt.run(engine, call)
        # Commit 3: the redacted result. Nobody sees it sooner, so a crash before this is a crash inside the tool.
        await completer.complete(engine, call.record, report, call.plan)
    except ExecutorError as error:
        await claims.put_off(engine, call, error)
    finally:
        engine.release(call)


def start(engine: Engine, records: Sequence[Record], origin: Origin, places: Mapping[str, order.Place] = {}) -> None:
    """Begin `run_call` for pending calls, which share their second commit. `places` are those already known."""
    places = {**places, **engine.turn_order.look_up([record for record in records if record.ref not in places])}
    if any(record.tool not in engine.catalog.tools for record in records):
        engine.catalog.published()
    with Gathering():
        for record in records:
            spawn(run_call(engine, Call(record, origin, places.get(record.ref, order.FIRST))))
