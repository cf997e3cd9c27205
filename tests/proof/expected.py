"""What a kill at each point leaves, once recovered: the status, the effects, and the runs of the tool.

The crash tests hold the engine to this table, and another test holds the guarantees page to it.
"""

from tests.proof.stage import INSIDE, TOOLS


def _row(safe_runs, external):
    """Reads have no effect. The classes that may run again end with exactly one."""
    again = ("succeeded", 1, safe_runs)
    return {"read": ("succeeded", 0, safe_runs), "transactional": again, "idempotent": again, "external": external}


_UNHARMED = _row(1, ("succeeded", 1, 1))

AFTER_A_KILL = {
    "received": _UNHARMED,
    "accepted": _UNHARMED,
    "authorized": _UNHARMED,
    "claimed": _row(1, ("unknown", 0, 0)),
    INSIDE: _row(2, ("unknown", 0, 1)),
    "returned": _row(2, ("unknown", 1, 1)),
    "written": {"transactional": ("succeeded", 1, 2)},
    "recorded": _UNHARMED,
}
KILLS = [(point, effect) for point, row in AFTER_A_KILL.items() for effect in row]
UNHARMED = {effect: _UNHARMED[effect] for effect in TOOLS}
