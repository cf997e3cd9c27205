"""States that an operator is told of, reached without the outage that would lead to them."""

from datetime import UTC, datetime

from executor.ledger.access import workers
from executor.ledger.connection.witness import Witness


def hold(app):
    """Have the process remember a commit that the ledger lacks, as it would after a restore."""
    database = app.engine.database
    database.witness = Witness("op_" + "0" * 32, datetime.now(UTC))
    database.refresh_witness()
    assert any(pause.after_loss for pause in app.pauses())


def stalled_worker(app, name, trouble="It has been unable to record a result for 45 s."):
    workers.register(app.engine.database.run, name, ["executor"], [], 60, 1)
    workers.report(app.engine.database.run, name, 1, 0, trouble)
