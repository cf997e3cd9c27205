"""Figures as a table and as a chart."""

from collections.abc import Iterator
from html import escape
from statistics import median
from typing import Any, NamedTuple

Results = dict[str, dict[str, list[dict[str, Any]]]]  # by work, then by contender, then one figure a round

WORKS = {
    "new": "New call, in process",
    "replay": "Replay, in process",
    "replay_elsewhere": "Replay, of another process's call",
    "large": "100 KB in and out, in process",
    "threads": "32 threads, in process",
    "tasks": "32 asyncio tasks, in process",
    "round_trip": "Submit and wait",
    "rate_1": "Rate, one call a submit",
    "rate_8": "Rate, eight calls a submit",
    "bulk": "Rate, submit_many",
}


class Figure(NamedTuple):
    speed: float  # higher is better
    text: str


def summarize(rounds: list[dict[str, Any]]) -> Figure:
    if "ms" in rounds[0]:
        times = sorted(time for one in rounds for time in one["ms"])
        return Figure(1 / median(times), f"{median(times):.2f} ms (p99 {times[len(times) * 99 // 100]:.2f})")
    rate = median(one["per_second"] for one in rounds)
    return Figure(rate, f"{rate:,.0f}/s")


def _rows(results: Results) -> Iterator[tuple[str, Figure | None, dict[str, Figure]]]:
    for work, title in WORKS.items():
        figures = {name: summarize(rounds) for name, rounds in results.get(work, {}).items()}
        peers = {name: figure for name, figure in figures.items() if not name.startswith("us")}
        ours = sorted(figures.keys() - peers.keys())
        for name in ours:
            yield title + name.removeprefix("us"), figures[name], peers
        if peers and not ours:
            yield title, None, peers


def markdown(results: Results) -> str:
    lines = ["| Work | Us | Peers | Our speed over theirs |", "|---|---|---|---|"]
    for title, ours, peers in _rows(results):
        theirs = "; ".join(f"{name} {figure.text}" for name, figure in peers.items())
        ratios = "; ".join(f"{ours.speed / figure.speed:.2f}x" for figure in peers.values()) if ours else ""
        lines.append(f"| {title} | {ours.text if ours else ''} | {theirs} | {ratios} |")
    return "\n".join(lines)


def chart(results: Results) -> str:
    """A bar for each row: our speed over its fastest peer's."""
    bars = []
    for title, ours, peers in _rows(results):
        if ours and peers:
            name, best = max(peers.items(), key=lambda peer: peer[1].speed)
            bars.append((title, ours.speed / best.speed, name))
    left, top, step = 250, 56, 26
    unit, height = 400 / max(2.0, *(ratio for _, ratio, _ in bars)), top + step * len(bars) + 10
    parts = ['<rect width="100%" height="100%" fill="#fff"/>']
    parts.append('<text x="12" y="22" font-weight="bold">Our speed over the fastest peer\'s, in one run</text>')
    for mark in (1, 2):
        x = left + mark * unit
        parts.append(f'<path d="M{x:.0f} {top - 6}V{height - 8}" stroke="#bbb" stroke-dasharray="3"/>')
        parts.append(f'<text x="{x:.0f}" y="{top - 12}" text-anchor="middle" fill="#555">{mark}x</text>')
    for row, (title, ratio, name) in enumerate(bars):
        y, colour = top + row * step, "#2563a8" if ratio >= 1 else "#b45309"
        parts.append(f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{escape(title)}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{ratio * unit:.0f}" height="18" rx="2" fill="{colour}"/>')
        parts.append(f'<text x="{left + ratio * unit + 6:.0f}" y="{y + 14}">{ratio:.2f}x {escape(name)}</text>')
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 830 {height}" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])
