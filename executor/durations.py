"""Durations as people write them: `90s`, `15m`, `1h30m`, `7d`."""

import re
from datetime import timedelta

Duration = float | timedelta | str

_UNITS = {"w": 604800.0, "d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?(ms|[wdhms]) ?")
_LONGEST = 100 * 365 * 86400


def seconds(duration: Duration) -> float:
    """Return a positive duration in seconds, or raise `ValueError`. Text needs a unit: `5` could mean anything."""
    if isinstance(duration, timedelta):
        total = duration.total_seconds()
    elif isinstance(duration, str) and duration.strip() and not _PART.sub("", duration.strip()):
        total = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(duration))
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        total = duration
    else:
        raise ValueError(f"{duration!r} is not a duration; write a number and a unit, such as 90s, 15m, 1h30m or 7d")
    if not 0 < total <= _LONGEST:
        raise ValueError(f"{duration!r} is not a duration above zero and within 100 years")
    return float(total)


def spell(total: float) -> str:
    """Write seconds in the largest unit that holds them exactly."""
    for unit in "dhm":
        if total % _UNITS[unit] == 0:
            return f"{total / _UNITS[unit]:.0f}{unit}"
    return f"{total:.9f}".rstrip("0").rstrip(".") + "s"
