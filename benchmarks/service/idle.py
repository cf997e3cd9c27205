"""The share of one core that an idle worker takes, on each broker."""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.service import shop, usage
from benchmarks.speed import work
from tests.support.servers import RabbitServer, RedisServer, ServerMissing

SECONDS = max(6 * work.SCALE, 1)


def watch(name: str, broker_url: str) -> None:
    with shop.queue(broker_url=broker_url) as (_, worker):
        time.sleep(SECONDS / 2)  # its first calls can end before its consumer has started
        before = usage.cpu_seconds(worker.pid)
        time.sleep(SECONDS)
        share = (usage.cpu_seconds(worker.pid) - before) / SECONDS
    work.report(f"An idle worker, {name}", text=f"{share:.1%} of a core")


def main() -> None:
    shop.prepare()
    if work.wanted("PGMQ"):
        watch("PGMQ", "")
    for name, server in (("Redis", RedisServer), ("RabbitMQ", RabbitServer)):
        if not work.wanted(name):
            continue
        try:
            with server(Path(tempfile.mkdtemp(dir=Path(work.EFFECTS).parent))) as broker:
                watch(name, broker.url)
        except ServerMissing as missing:
            print(f"skipped: {missing}", file=sys.stderr)


if __name__ == "__main__":
    main()
