"""Ways to take one guard out of a benchmark process, to show that the judge notices. The product has no such switch."""

import secrets

from executor import keys
from executor.calls import Effect
from executor.engine.answering import endings
from executor.engine.worker import rescuer
from executor.ledger.connection import durability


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


GUARDS = {
    "rerun": rerun,
    "guess": guess,
    "no-intents": no_intents,
    "no-recovery": no_recovery,
    "local-commits": local_commits,
}
