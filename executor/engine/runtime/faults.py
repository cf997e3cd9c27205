"""The named points between accepting a call and answering it, where tests make a process die."""

from collections.abc import Callable
from typing import Literal, get_args

Point = Literal[
    "received",  # read and keyed; nothing is stored
    "accepted",  # stored, and claimed too if it could start at once; no worker has been told
    "authorized",  # allowed, but not claimed
    "claimed",  # the claim is on disk; the lease's last check and the tool come next
    "returned",  # the tool has ended; its result is only in memory
    "written",  # a transactional tool's outcome is in its transaction, which is not committed
    "recorded",  # the outcome is on disk; nobody has been told
]
POINTS: tuple[Point, ...] = get_args(Point)

# Called with the point and the call's reference. Only code sets it: no setting or variable does.
hook: Callable[[Point, str], None] | None = None


def reach(point: Point, reference: str) -> None:
    if hook is not None:
        hook(point, reference)
