"""Stretches of text to hide, and the one place that hides them."""

from collections.abc import Iterable

REDACTED = "[REDACTED]"
TOO_DENSE = f"{REDACTED} (little but secrets and their names)"
# Work is counted in steps: a name that was looked at is one, and a secret two.
FREE_STEPS, CHARACTERS_A_STEP = 4096, 8

Span = tuple[int, int, str]  # start, end, and what takes its place


class TooDenseError(Exception):
    """A text needs more work than its length pays for, so all of it is hidden."""


def bounded(spans: Iterable[Span]) -> list[Span]:
    """Return one finder's secrets, giving up as soon as they come too thickly. An empty span is a name passed over."""
    found, steps, reached = [], -FREE_STEPS, 0
    for span in spans:
        steps += 1
        if span[0] != span[1]:
            steps += 1
            found.append(span)
        if span[1] > reached:
            reached = span[1]
        if steps * CHARACTERS_A_STEP > reached:
            raise TooDenseError
    return found


def hide(text: str, spans: list[Span]) -> str:
    """Replace each span. Spans that overlap become one."""
    pieces: list[str] = []
    opened = done = -1
    for start, end, replacement in sorted(spans):
        if start >= done:
            pieces += text[max(done, 0) : start], replacement
            opened = start
        elif start == opened:
            pieces[-1] = replacement
        if end > done:
            done = end
    return "".join(pieces) + text[max(done, 0) :]
