"""Shell-style patterns for principals and tools, and an index that finds the matching ones among thousands."""

import fnmatch
import re
from collections.abc import Iterable

from executor.regexes import compiled

_WILDCARD = compiled(r"[*?\[]")


def matches(pattern: str, name: str) -> bool:
    """Match case-sensitively. A pattern also matches its own spelling, since names such as `deploy[bot]` exist."""
    return pattern in ("*", name) or fnmatch.fnmatchcase(name, pattern)


class PatternIndex:
    """Patterns filed under their longer fixed end, so that a name is tried against few of them."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._positions: dict[str, set[int]] = {}
        for position, pattern in enumerate(patterns):
            self._positions.setdefault(pattern, set()).add(position)
        self._by_end: dict[int, dict[str, list[str]]] = {}  # by the length of the fixed end; negative for a suffix
        for pattern in filter(_WILDCARD.search, self._positions):
            prefix, suffix = _WILDCARD.split(pattern)[0], re.split(r"[*?\[\]]", pattern)[-1]
            length, end = (len(prefix), prefix) if len(prefix) >= len(suffix) else (-len(suffix), suffix)
            self._by_end.setdefault(length, {}).setdefault(end, []).append(pattern)

    def positions(self, name: str) -> set[int]:
        """Return the positions of the patterns that match a name."""
        found = set(self._positions.get(name, ()))
        for length, patterns in self._by_end.items():
            for pattern in patterns.get(name[:length] if length >= 0 else name[length:], ()):
                if matches(pattern, name):
                    found |= self._positions[pattern]
        return found
