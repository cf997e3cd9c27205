"""Ways to take one guard out of a benchmark process, to show that the judge notices. The product has no such switch."""

import math
import secrets

from executor import keys
from executor.calls import Effect
from executor.engine.answering import endings
from executor.engine.process import row_locks
from executor.engine.worker import rescuer
from executor.ledger.connection import database, deadlines, durability


def rerun():
    """Treat a silent `external` call as most queues would, and run it again."""
    honest = endings.after_attempt

    def after_attempt(record, token, report, first_pause):
        if report is endings.LEASE_EXPIRED and record.effect == Effect.EXTERNAL:
            record = record._replace(effect=Effect.READ)
        return honest(record, token, report, first_pause)

    endings.after_attempt = after_attempt


def guess():
    """Call a silent attempt `failed`."""
    endings.LEASE_EXPIRED = endings.LEASE_EXPIRED._replace(kind=endings.Kind.REFUSED)


def no_intents():
    """Know a call by its ID alone."""
    keys.intent = keys.once_per = lambda *_: secrets.token_hex(16)


def no_recovery():
    """Never take a lease back."""
    rescuer.expire = lambda *_: 0


def local_commits():
    """Believe whatever the primary has committed, whether or not the standby has it."""
    durability.HAS_STANDBY = "false"
    durability.Connection.check_commit = lambda _: None


def forgetful():
    """The same, and never notice that a commit is gone."""
    local_commits()
    database.Database.note_commit = lambda *_: None


def no_deadline():
    """Wait for the database's answer for as long as it takes."""
    deadlines.Connection.patience = property(lambda _: math.inf, lambda *_: None)


def wait_for_locks():
    """Let a statement wait for a locked row, and with it every call that shares the statement."""
    row_locks.RowLocks.avoid = lambda _, work, items: work(items)


GUARDS = {
    "rerun": rerun,
    "guess": guess,
    "no-intents": no_intents,
    "no-recovery": no_recovery,
    "local-commits": local_commits,
    "forgetful": forgetful,
    "no-deadline": no_deadline,
    "wait-for-locks": wait_for_locks,
}
