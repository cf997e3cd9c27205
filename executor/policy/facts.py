"""What a condition may read about a call, and how it is handed to CEL without changing its meaning."""

import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

Path = tuple[str, ...]
Reads = dict[str, "Reads | None"]  # a tree of the names that a condition reads; None is the whole value

EXACT = 2**53  # from here up, a double no longer holds every integer
_MOST_INEXACT = 6  # each one doubles the evaluations


@dataclass(slots=True)
class Facts:
    """One call as the policy sees it. A `context` of None is no longer known, so reading it is an error."""

    principal: str
    tenant: str | None
    tool: str
    args: Any
    context: Any

    def text_at(self, path: Path) -> str | None:
        """Return the readable text at a path such as `("context", "region")`, or None if there is none."""
        value = getattr(self, path[0])
        for name in path[1:]:
            value = value.get(name) if isinstance(value, dict) else None
        return value if isinstance(value, str) and _readable(value) else None


class Unreadable(Exception):
    """A condition has no answer for this call. The message never quotes a value."""


class Reading:
    """The part of the facts that one condition reads, as CEL values.

    CEL has no decimals and no integers past 64 bits. A number that it would round is tried as the double below it and
    the double above it, so that rounding cannot carry it across a threshold.
    """

    __slots__ = ("_inexact", "_rounds_integers", "data")

    def __init__(self, facts: Facts, reads: Reads, rounds_integers: bool) -> None:
        if facts.context is None and "context" in reads:
            raise Unreadable("the call's context is no longer known")
        self._rounds_integers = rounds_integers
        self._inexact: list[tuple[Any, Any, float]] = []
        self.data: dict[str, Any] = {}
        for name, below in reads.items():
            self._put(self.data, name, getattr(facts, name), below)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield the data once for each way to round its inexact numbers: just once, if it has none."""
        if not self._inexact:
            yield self.data
            return
        if len(self._inexact) > _MOST_INEXACT:
            raise Unreadable(f"it reads over {_MOST_INEXACT} numbers with too many digits to compare exactly")
        for sides in itertools.product((-math.inf, math.inf), repeat=len(self._inexact)):
            for (holder, key, nearest), side in zip(self._inexact, sides, strict=True):
                holder[key] = math.nextafter(nearest, side)
            yield self.data

    def _put(self, holder: Any, key: Any, value: Any, reads: Reads | None = None) -> None:
        if isinstance(value, str):
            if not _readable(value):
                raise Unreadable("it reads text that holds a NUL or a lone surrogate")
        elif isinstance(value, dict):
            value = self._map(value, reads)
        elif isinstance(value, int):
            if abs(value) >= EXACT and (self._rounds_integers or not -(2**63) <= value < 2**64):
                largest = sys.float_info.max
                self._inexact.append((holder, key, float(max(-largest, min(value, largest)))))
        elif isinstance(value, float | Decimal):
            if not (math.isfinite(value) if isinstance(value, float) else value.is_finite()):
                raise Unreadable("it reads a number that is not finite")
            exact, value = value, float(value)
            if abs(value) >= EXACT or (isinstance(exact, Decimal) and Decimal(repr(value)) != exact):
                self._inexact.append((holder, key, value))
        elif isinstance(value, list | tuple):
            value = list(value)
            for index, item in enumerate(value):
                self._put(value, index, item)
        elif value is not None:
            raise Unreadable("it reads a value that is not JSON")
        holder[key] = value

    def _map(self, value: dict[Any, Any], reads: Reads | None) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        if reads is not None:
            for name, below in reads.items():
                if name in value:
                    self._put(copy, name, value[name], below)
            return copy
        for name, item in value.items():
            if not (isinstance(name, str) and _readable(name)):
                raise Unreadable("it reads a key that is not text, or holds a NUL or a lone surrogate")
            self._put(copy, name, item)
        return copy


def _readable(text: str) -> bool:
    """CEL cuts text at a NUL, so that `ok<NUL>more` would equal `ok`, and cannot take a lone surrogate."""
    return "\0" not in text and (text.isascii() or text.encode(errors="replace").decode() == text)
