"""Put this project, DBOS and plain Celery through the same mishaps, and print the tables of the guarantees page."""

import argparse
import json
import os
import signal
import sys
import tempfile
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks.chaos.far_side import far_side
from benchmarks.chaos.servers import servers
from benchmarks.comparison import ours, with_celery, with_dbos
from benchmarks.comparison.trials import BAD_DAYS, MISHAPS, Urls, try_all
from tests.support.servers import ServerMissing

CONTENDERS = {"ours": ours, "dbos": with_dbos, "celery": with_celery}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.comparison", description=__doc__)
    parser.add_argument("--only", choices=CONTENDERS, action="append", help="repeatable; default: all three")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    for name in [name for name in os.environ if name.startswith(("CELERY_", "DBOS"))]:
        del os.environ[name]  # they would beat the addresses of our own servers
    contenders = [CONTENDERS[name] for name in options.only or CONTENDERS]
    try:
        versions = {one.DISTRIBUTION: version(one.DISTRIBUTION) for one in contenders}
        cells = measure(contenders)
    except PackageNotFoundError as missing:
        sys.exit(f'{missing.name} is not installed. Run: pip install ".[bench]"')
    except (ServerMissing, RuntimeError, TimeoutError) as error:
        sys.exit(f"The comparison could not be made: {error}")
    if options.json:
        print(json.dumps({"versions": versions, "cells": cells}))
    else:
        print(", ".join(f"{name} {number}" for name, number in versions.items()))
        print(f"\nWith no downstream key:\n\n{table(cells, False)}\n\nWith one:\n\n{table(cells, True)}")
        print(f"\nOn a bad day:\n\n{timed_table(cells)}")


def measure(contenders):
    with tempfile.TemporaryDirectory(prefix="executor-comparison-") as name:
        directory, broker = Path(name), "redis" if with_celery in contenders else "pgmq"
        with servers(directory, broker) as running, far_side(directory) as far:
            urls = Urls(running.database_url, running.broker_url)
            cells = [cell for contender in contenders for cell in try_all(contender, directory, far, urls)]
            # Counted last, so that an effect which comes after its answer is counted too.
            return [cell | {"effects": far.ask("count", cell["job"])} for cell in cells]


def table(cells, keyed):
    return _table([cell for cell in cells if cell["keyed"] == keyed], MISHAPS, "{effects}, {told}")


def timed_table(cells):
    return _table(cells, BAD_DAYS, "{effects}, {told}, {seconds} s")


def _table(cells, mishaps, form):
    systems = list(dict.fromkeys(cell["system"] for cell in cells))
    rows = [["Mishap", *systems], ["---"] * (len(systems) + 1)]
    for mishap in mishaps:
        own = {cell["system"]: form.format(**cell) for cell in cells if cell["mishap"] == mishap}
        rows.append([mishap, *(own.get(system, "-") for system in systems)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    main()
