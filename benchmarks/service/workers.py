"""One, two and four workers: the rate, the CPU time of a call, and how often its `authorize` hook runs."""

from collections.abc import Sequence

import psycopg

from benchmarks.service import shop, usage
from benchmarks.speed import ours, work
from executor import Client

CALLS = 10_000
TOOLS = {"plain": ("refund", "a plain tool"), "authorize": ("guarded", "a tool with an `authorize` hook")}


def postmaster() -> int:
    with psycopg.connect(work.DATABASE_URL) as connection:
        return usage.parent(connection.info.backend_pid)


def measure(client: Client, workers: Sequence[int], tool: str) -> tuple[float, str]:
    """A call's CPU time in ms, and the row's text."""
    shop.rate(client, ours.requests(1000, tool))  # enough for every worker to open its connections
    requests, groups = ours.requests(CALLS, tool), (workers, [postmaster()])
    shop.AUTHORIZED.write_text("")
    before = [sum(map(usage.cpu_seconds, group)) for group in groups]
    rate = shop.rate(client, requests)
    in_workers, in_database = (
        (sum(map(usage.cpu_seconds, group)) - earlier) * 1000 / len(requests)
        for group, earlier in zip(groups, before, strict=True)
    )
    text = f"{rate:,.0f}/s; CPU a call {in_workers:.3f} ms in workers and {in_database:.3f} ms in PostgreSQL"
    if runs := shop.AUTHORIZED.stat().st_size:
        text = f"the hook ran {runs / len(requests):.2f} times a call; {text}"
    return in_workers + in_database, text


def main() -> None:
    alone: dict[str, float] = {}
    for number, count in ((1, "One worker"), (2, "Two workers"), (4, "Four workers")):
        with (
            shop.ledger() as url,
            Client(database_url=url, broker_url="") as client,
            shop.workers(number, BENCH_DATABASE_URL=url) as started,
        ):
            for row in filter(work.wanted, TOOLS):
                tool, title = TOOLS[row]
                cpu, text = measure(client, [worker.pid for worker in started], tool)
                if number == 1:
                    alone[row] = cpu
                elif alone[row]:  # a tiny run may take less than one tick of the kernel's clock
                    text += f", {cpu / alone[row]:.2f}x one worker's"
                work.report(f"{count}, {title}", text=text)


if __name__ == "__main__":
    main()
