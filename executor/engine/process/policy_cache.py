"""This process's copy of the policy. It may be stale: every transition that rests on it is guarded by its version."""

from typing import NamedTuple

from executor.ledger.access import rules
from executor.ledger.connection.database import Database
from executor.policy import Policy


class PolicySnapshot(NamedTuple):
    version: int
    policy: Policy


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
            snapshot = self.cached = PolicySnapshot(version, Policy(in_force))
        return snapshot
