"""What a resume would set off, to be shown before it is made."""

from collections.abc import Sequence

from executor.calls import Effect, Pause
from executor.ledger.access.pauses import covers, ended_by
from executor.ledger.connection.database import Run


def freed_effects(run: Run, pattern: str, in_force: Sequence[Pause]) -> int:
    """The pending side effects that are paused now, and would no longer be."""
    ended = ended_by(pattern, in_force)
    rows = run("SELECT tool, effect::text, count(*) FROM executor.jobs WHERE status = 'pending' GROUP BY 1, 2")
    freed = 0
    for tool, effect, count in rows:
        covering = {pause for pause in in_force if covers(pause, tool, effect)}
        if effect != Effect.READ and covering and covering.issubset(ended):
            freed += count
    return freed
