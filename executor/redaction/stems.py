"""Finds where a secret name may stand in text, reading closely only the stretches that hold a clue."""

import re
from collections.abc import Iterator
from functools import lru_cache

from executor.redaction import syntax
from executor.redaction.names import STEMS
from executor.regexes import compiled

_STRETCH = 8192
_BEFORE, _AFTER = 2048, 512  # more than a clue or a match can need on either side of its stem


def find(view: str, own_names: tuple[str, ...], clue: str, rest: str) -> Iterator[tuple[tuple[int, int], ...]]:
    """Yield, in order, the groups' spans wherever `rest` follows a stem or a user's own name, in any letter case."""
    lowered = syntax.lowered(view)
    for start in range(0, len(view), _STRETCH):
        end = start + _STRETCH
        around = lowered[max(start - _BEFORE, 0) : end + _AFTER]
        likely = len(view) <= _STRETCH or syntax.clue_set(clue).Match(around.encode("utf-8", "replace"))
        stems = [*own_names, *filter(around.__contains__, STEMS)] if likely else own_names
        hits = [hit.regs for stem in stems for hit in _after(stem, rest).finditer(lowered, start, end + _AFTER)]
        yield from sorted(hit for hit in hits if hit[0][0] < end)


@lru_cache(maxsize=1024)
def _after(stem: str, rest: str) -> re.Pattern[str]:
    """One pattern a stem, since `re` is only quick to find a literal. A user's name may have separators anywhere."""
    return compiled((stem if stem in STEMS else "[-_. ]?".join(map(re.escape, stem))) + rest)
