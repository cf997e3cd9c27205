"""What a command's exit code means."""

from collections.abc import Iterable
from enum import IntEnum

from executor.calls import OPEN, OVERTAKEN, Outcome, Status


class Exit(IntEnum):
    OK = 0
    ERROR = 1
    USAGE = 2
    NO_EFFECT = 3
    WAITING = 4
    UNKNOWN = 5
    UNANSWERED = 6
    INTERRUPTED = 130


def for_outcomes(outcomes: Iterable[Outcome], *, waited: bool) -> Exit:
    """The highest code of any call. One that is still open counts only if we were asked to see it end."""
    return max((_for_outcome(outcome, waited) for outcome in outcomes), default=Exit.OK)


def _for_outcome(outcome: Outcome, waited: bool) -> Exit:
    if outcome.error and outcome.error.code == OVERTAKEN:
        return Exit.NO_EFFECT
    status = outcome.related_status if outcome.status is Status.DUPLICATE else outcome.status
    if status in OPEN:
        return Exit.WAITING if waited else Exit.OK
    if status is Status.UNKNOWN:
        return Exit.UNKNOWN
    return Exit.OK if status is Status.SUCCEEDED else Exit.NO_EFFECT
