"""What a budget limits, and how much of it one call takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from executor.durations import spell
from executor.regexes import compiled

_NUMBER = compiled(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]{1,9})?")
_MOST_DIGITS = 1000  # on either side of the point; sums of these stay well inside PostgreSQL's numeric
_ONE = Decimal(1)


@dataclass(frozen=True, slots=True)
class Budget:
    """At most `limit` calls, or that total of the argument `sum`, in any `per` seconds, for each value of `by`."""

    limit: Decimal
    per: float
    sum: str | None = None
    by: str | None = None
    over: Literal["deny", "approve"] = "deny"

    def amount(self, args: Any) -> Decimal | None:
        """Return what a call takes from the budget, or None if its amount is missing, negative or not a number."""
        if self.sum is None:
            return _ONE
        for name in self.sum.split("."):
            args = args.get(name) if isinstance(args, Mapping) else None
        return quantity(args)

    def __str__(self) -> str:
        each = f" for each {self.by}" if self.by else ""
        return f"up to {self.limit:f} {self.sum or 'calls'} per {spell(self.per)}{each}, then {self.over}"


def quantity(value: Any) -> Decimal | None:
    """Read a number of zero or more exactly as it was written, or return None."""
    if isinstance(value, float):
        value = str(value)
    if isinstance(value, bool) or not isinstance(value, int | Decimal | str):
        return None
    if isinstance(value, str) and not _NUMBER.fullmatch(value):
        return None
    number = Decimal(value)
    if not number.is_finite() or number < 0:
        return None
    if number.adjusted() >= _MOST_DIGITS or int(number.as_tuple().exponent) < -_MOST_DIGITS:
        return None
    return number.copy_abs()
