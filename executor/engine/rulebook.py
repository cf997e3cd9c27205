"""This process's copy of the policy. It may be stale: every move that rests on it is guarded by its version."""

from typing import NamedTuple

from executor.ledger import rules
from executor.ledger.database import Database
from executor.policy import Policy


class Edition(NamedTuple):
    version: int
    policy: Policy


class Rulebook:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.cached: Edition | None = None

    def edition(self) -> Edition:
        return self.cached or self.refresh()

    def refresh(self) -> Edition:
        """The policy that is in force now."""
        edition = self.cached
        if edition is None or edition.version != rules.version(self._database.run):
            version, in_force = rules.in_force(self._database.run)
            edition = self.cached = Edition(version, Policy(in_force))
        return edition
