"""How long a consumer waits for a message before it looks again, and sends the acknowledgements that are due."""

import time

SHORTEST_SECONDS = 0.001
# Often enough that a task starts within a tenth of a second, and seldom enough to cost under 1% of a core.
LONGEST_SECONDS = 0.09


class Pace:
    """Briefly under load, and longer as things go quiet."""

    busy_at = 0.0

    def patience(self) -> float:
        return min(max((time.monotonic() - self.busy_at) / 4, SHORTEST_SECONDS), LONGEST_SECONDS)
