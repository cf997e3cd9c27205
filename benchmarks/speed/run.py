"""Start the servers, run each contender in turn for several rounds, count the effects, and print the table."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

from benchmarks.speed import table
from executor.embedded import Cluster
from tests.support.servers import RabbitServer, RedisServer, ServerMissing

IN_PROCESS = ("new", "replay", "replay_elsewhere", "large", "threads", "tasks")


class Contender(NamedTuple):
    name: str
    command: str
    works: tuple[str, ...]
    broker: type[RedisServer | RabbitServer] | None = None


CONTENDERS = [
    Contender("us", "ours in_process", IN_PROCESS),
    Contender("DBOS", "peer_dbos in_process one-step", IN_PROCESS),
    Contender("DBOS with no step", "peer_dbos in_process no-step", IN_PROCESS),
    Contender("agent-ledger", "peer_agent_ledger", ("new", "replay", "replay_elsewhere", "large", "tasks")),
    Contender("us, Redis", "ours queued", ("round_trip", "rate_1", "rate_8", "bulk"), RedisServer),
    Contender("Celery", "peer_celery", ("round_trip", "rate_1"), RedisServer),
    Contender("us, PGMQ", "ours queued", ("round_trip", "rate_1")),
    Contender("DBOS", "peer_dbos queued one-step", ("round_trip", "rate_1", "rate_8")),
    Contender("DBOS with no step", "peer_dbos queued no-step", ("round_trip", "rate_1", "rate_8")),
    Contender("us, RabbitMQ", "ours queued", ("round_trip", "rate_1"), RabbitServer),
    Contender("PgQueuer", "peer_pgqueuer", ("bulk",)),
]


def measure(command: str, folder: Path, package: str = "benchmarks.speed", **settings: str) -> Iterator[dict[str, Any]]:
    """Run one module of a package, and refuse its figures unless each input had exactly one effect."""
    effects = folder / "effects"
    effects.write_text("")
    environment = {f"BENCH_{name.upper()}": value for name, value in settings.items()} | {"BENCH_EFFECTS": str(effects)}
    module, *arguments = command.split()
    output = subprocess.check_output(
        [sys.executable, "-m", f"{package}.{module}", *arguments], env=os.environ | environment, text=True
    )
    figures = [json.loads(line) for line in output.splitlines() if line.startswith('{"work"')]
    lines = effects.read_text().splitlines()
    if figures and not len(lines) == len(set(lines)) == figures[-1]["effects"]:
        sys.exit(f"{command}: {len(lines)} effects, {len(set(lines))} distinct, for {figures[-1]['effects']} calls")
    yield from figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"only these, of: {', '.join(table.WORKS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of calls")
    parser.add_argument("--who", default="", help="only contenders whose name holds this")
    parser.add_argument("--chart", type=Path, help="write the ratios as an SVG file")
    options = parser.parse_args()
    if strangers := set(options.works) - set(table.WORKS):
        parser.error(f"there is no work named {min(strangers)}")
    results: table.Results = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = Cluster(
            folder / "postgres", {"max_connections": 200, "shared_buffers": "512MB", "max_wal_size": "4GB"}
        )
        url = cluster.start()
        stack.callback(cluster.stop)
        for number in range(options.rounds):
            for contender in CONTENDERS[:: -1 if number % 2 else 1]:
                works = [work for work in contender.works if work in (options.works or table.WORKS)]
                if works and options.who in contender.name:
                    print(f"round {number + 1}: {contender.name}", file=sys.stderr)
                    for figure in _run(contender, folder, url, only=" ".join(works), scale=str(options.scale)):
                        if figure["work"] in works:  # a replay needs new calls first
                            results[figure["work"]][contender.name].append(figure)
    print(table.markdown(results))
    if options.chart:
        options.chart.write_text(table.chart(results))


def _run(contender: Contender, folder: Path, url: str, **settings: str) -> list[dict[str, Any]]:
    """Only this contender's processes and broker are running meanwhile."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")
    with ExitStack() as stack:
        if contender.broker:
            try:
                home = Path(tempfile.mkdtemp(dir=folder))
                settings["broker_url"] = stack.enter_context(contender.broker(home)).url
            except ServerMissing as missing:
                print(f"skipped: {missing}", file=sys.stderr)
                return []
        return list(measure(contender.command, folder, database_url=url, **settings))
