"""Figures as a table. Two figures of one work make one row: what was measured, and what it stands beside."""

from collections.abc import Iterable
from typing import Any

from benchmarks.speed.table import summarize

HEAD = "| Work | Measured | Beside | Time, measured over beside |\n|---|---|---|---|"


def rows(figures: Iterable[dict[str, Any]]) -> str:
    works: dict[str, list[dict[str, Any]]] = {}
    for figure in figures:
        works.setdefault(figure["work"], []).append(figure)
    return "\n".join(f"| {' | '.join([work, *_cells(*sides)])} |" for work, sides in works.items())


def _cells(measured: dict[str, Any], beside: dict[str, Any] | None = None) -> list[str]:
    if beside is None:
        return [_text(measured), "", ""]
    ours, theirs = summarize([measured]).speed, summarize([beside]).speed
    difference = f", {1 / ours - 1 / theirs:+.2f} ms" if "ms" in measured else ""
    return [_text(measured), _text(beside), f"{theirs / ours:.2f}x{difference}"]


def _text(figure: dict[str, Any]) -> str:
    text = figure.get("text") or summarize([figure]).text
    return f"{figure['side']}: {text}" if "side" in figure else text
