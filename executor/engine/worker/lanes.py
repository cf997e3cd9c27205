"""Taking turns in a backlog: between tenants, and between the principals of each."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import islice

from executor.ledger.calls.fetching import Lane


class Lanes:
    """The lanes that are thought to have calls due, each with the time from which to look. Next in turn comes first."""

    def __init__(self) -> None:
        self._tenants: dict[int, dict[int, datetime]] = {}

    def __bool__(self) -> bool:
        return bool(self._tenants)

    def add(self, lanes: Mapping[Lane, datetime]) -> None:
        for (tenant, principal), since in lanes.items():
            self._tenants.setdefault(tenant, {})[principal] = since

    def share(self, room: int) -> dict[Lane, tuple[datetime, int]]:
        """So many calls, dealt out evenly to tenants and then to their principals."""
        return {
            (tenant, principal): (self._tenants[tenant][principal], calls)
            for tenant, part in _deal(room, self._tenants).items()
            for principal, calls in _deal(part, self._tenants[tenant]).items()
        }

    def served(self, lane: Lane, since: datetime | None) -> None:
        """Send it to the back, or with None forget it."""
        tenant, principal = lane
        principals = self._tenants.pop(tenant)
        del principals[principal]
        if since:
            principals[principal] = since
        if principals:
            self._tenants[tenant] = principals


def _deal(count: int, players: Iterable[int]) -> Counter[int]:
    first = list(islice(players, count))
    each, more = divmod(count, len(first))
    return Counter({player: each + (place < more) for place, player in enumerate(first)})
