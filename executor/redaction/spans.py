"""Stretches of text to hide, and the one place that hides them."""

import itertools
from collections.abc import Iterable, Iterator

REDACTED = "[REDACTED]"
MOST_SECRETS = 10_000

Span = tuple[int, int, str]  # start, end, and what takes its place


def bounded(spans: Iterable[Span], length: int) -> Iterator[Span]:
    """Pass on one finder's spans. Past `MOST_SECRETS` the text is a dump of secrets, and all the rest is hidden."""
    spans = iter(spans)
    yield from itertools.islice(spans, MOST_SECRETS)
    for start, _, _ in spans:
        yield start, length, f"{REDACTED} (the rest of a text with over {MOST_SECRETS} secrets)"
        return


def hide(text: str, spans: list[Span]) -> str:
    """Replace each span. Spans that overlap become one."""
    pieces: list[str] = []
    opened = done = -1
    for start, end, replacement in sorted(spans):
        if start == end:  # a secret's name with no value: it only counts towards the limit
            continue
        if start >= done:
            pieces += text[max(done, 0) : start], replacement
            opened = start
        elif start == opened:
            pieces[-1] = replacement
        if end > done:
            done = end
    return "".join(pieces) + text[max(done, 0) :]
