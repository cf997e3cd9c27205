"""This process's copy of the policy and the pauses. It may be stale: each transition is guarded by its version."""

from collections.abc import Sequence
from typing import NamedTuple

from executor.calls import Pause
from executor.ledger.access import pauses, rules
from executor.ledger.calls.records import Record
from executor.ledger.connection.database import Database
from executor.policy import Policy


class PolicySnapshot(NamedTuple):
    version: int
    policy: Policy
    pauses: Sequence[Pause] = ()

    def pause_of(self, tool: str, effect: str | None) -> Pause | None:
        """Of several, the hold."""
        if not self.pauses:
            return None
        covering = (one for one in self.pauses if pauses.covers(one, tool, effect))
        return max(covering, key=lambda pause: pause.after_loss, default=None)

    def holds(self, record: Record) -> bool:
        """If so, a waiting call may have run in the time that was lost, and must not end as one that had no effect."""
        pause = self.pause_of(record.tool, record.effect)
        return pause is not None and pause.after_loss


class PolicyCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.cached: PolicySnapshot | None = None

    def snapshot(self) -> PolicySnapshot:
        return self.cached or self.refresh()

    def refresh(self) -> PolicySnapshot:
        """The policy that is in force now."""
        snapshot = self.cached
        if snapshot is None or snapshot.version != rules.version(self._database.run):
            version, in_force = rules.in_force(self._database.run)
            snapshot = self.cached = PolicySnapshot(version, Policy(in_force), pauses.in_force(self._database.run))
        return snapshot
