"""Run many calls through many faults, and let a separate process count the effects.

Exits with 0 if every promise held, 1 if one was broken, and 2 if the run could not be made.
"""

import argparse
import json
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.chaos.havoc import KINDS
from benchmarks.chaos.run import run
from benchmarks.chaos.sabotage import GUARDS
from benchmarks.chaos.servers import BROKERS
from executor import ExecutorError
from tests.support.servers import ServerMissing


def main():
    options = _parser().parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    reports = []
    for broker in BROKERS if options.broker == "all" else [options.broker]:
        try:
            reports.append(_run(broker, options))
        except (ServerMissing, ExecutorError, RuntimeError, TimeoutError) as error:
            print(f"The run on {broker} could not be made: {error}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            return 130
        print(json.dumps(reports[-1]) if options.json else _text(reports[-1]), flush=True)
    return 0 if all(report["passed"] for report in reports) else 1


def _parser():
    def count(text):
        if int(text) < 0:
            raise ValueError
        return int(text)

    parser = argparse.ArgumentParser(prog="./run chaos", description=__doc__)
    add = parser.add_argument
    add("--broker", choices=[*BROKERS, "all"], default="pgmq", help="default: %(default)s")
    add("--calls", type=count, default=100_000, help="repeats included; default: %(default)s")
    add("--faults", type=count, default=200, help="default: %(default)s")
    add("--seed", type=int, default=1, help="fixes the calls and the faults, but not their timing")
    add("--no-standby", dest="standby", action="store_false", help="one database server, and so no failovers")
    add("--pgbouncer", action="store_true", help="reach the database through PgBouncer, in transaction mode")
    add("--only", choices=KINDS, action="append", metavar="FAULT", help="repeatable; one of %(choices)s")
    add("--sabotage", nargs="?", const="rerun", choices=GUARDS, help="take a guard out; the run should then fail")
    add("--json", action="store_true", help="print one JSON object for each broker")
    add("--keep", type=Path, metavar="FOLDER", help="keep the logs and the database in a new folder under this one")
    return parser


def _run(broker, options):
    def progress(dealt):
        if sys.stderr.isatty():
            print(f"{broker}: fault {dealt} of {options.faults}", end="\r", file=sys.stderr)

    names = ("calls", "faults", "seed", "standby", "pgbouncer", "only", "sabotage")
    given = {name: getattr(options, name) for name in names}
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
        kept = Path(tempfile.mkdtemp(prefix=f"{broker}-", dir=options.keep)).absolute()
        return run(kept, broker=broker, progress=progress, **given)
    with tempfile.TemporaryDirectory(prefix="executor-chaos-") as directory:
        return run(Path(directory), broker=broker, progress=progress, **given)


def _text(report):
    def listed(counts):
        return ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in counts.items()) or "none"

    how = "" if report["standby"] else ", no standby"
    how += ", through PgBouncer" if report["pgbouncer"] else ""
    how += f", sabotaged ({report['sabotage']})" if report["sabotage"] else ""
    lines = [
        f"{report['broker']}, seed {report['seed']}{how}: {report['calls']:,} calls in {report['seconds']} s",
        f"  calls     {listed(report['kinds'])}; {listed(report['routes'])}",
        f"  faults    {listed(report['faults'])}; {report['faults_on_running_tools']} struck a running tool",
        f"  ledger    {listed(report['statuses'])}; {report['ever_unknown']:,} were unknown at some time",
        f"            {report['overtaken']:,} duplicates were overtaken",
        f"  far side  {report['effects']:,} effects; {report['met_outage']:,} calls met its outages",
        f"  delays    {report['touched']:,} calls were touched; the others took, in seconds: "
        f"{listed(report['untouched_seconds'])}",
        f"  logged    {listed(report['logged'])}",
        *(f"            {json.dumps(trace)}" for trace in report["traces"]),
        *(f"  held      {json.dumps(hold)}" for hold in report["holds"]),
    ]
    for name, number in report["violations"].items():
        lines.append(f"  {number:8,}  {name.replace('_', ' ')}")
        lines += [f"            {example}" for example in report["examples"].get(name, ())]
    lines += [f"  {ref}: {story}" for ref, story in report["stories"].items()]
    return "\n".join([*lines, "PASSED" if report["passed"] else "FAILED"])


if __name__ == "__main__":
    sys.exit(main())
