"""Start PostgreSQL, run each work on a database of its own, count the effects, and print the table."""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.service import table
from benchmarks.speed.run import measure
from executor.embedded import Cluster
from tests.support.servers import new_database

# Each is a module of this package.
WORKS = (
    "slots",
    "over_http",
    "stored",
    "memory",
    "idle",
    "commands",
    "large",
    "over_mcp",
    "frameworks",
    "budget",
    "guards",
    "backlog",
    "workers",
    "pooled",
    "snapshot",
    "size",
    "fairness",
    "stall",
    "upgrade",
)
# The rows that can be run alone, as WORK:ROW.
ROWS = {
    "slots": ("plain", "async"),
    "idle": ("PGMQ", "Redis", "RabbitMQ"),
    "workers": ("plain", "authorize"),
    "pooled": ("new", "round_trip", "rate_1", "bulk"),
    "size": ("in_process", "queued"),
}
CHOICES = [*WORKS, *(f"{work}:{row}" for work, rows in ROWS.items() for row in rows)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service", description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"only these, of: {', '.join(CHOICES)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of calls")
    options = parser.parse_args()
    if strangers := set(options.works) - set(CHOICES):
        parser.error(f"there is no work named {min(strangers)}")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = Cluster(folder / "postgres", {"fsync": "on", "shared_buffers": "512MB", "max_wal_size": "4GB"})
        server = cluster.start()
        stack.callback(cluster.stop)
        print(table.HEAD)
        for choice in options.works or WORKS:
            work, _, row = choice.partition(":")
            with new_database(server) as url:
                figures = measure(work, folder, __package__, database_url=url, scale=str(options.scale), only=row)
                print(table.rows(figures), flush=True)
