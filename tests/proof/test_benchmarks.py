"""Short runs of the chaos benchmark and of the comparison, through their own commands."""

import json
import subprocess
import sys

from benchmarks.chaos import havoc, servers, workload
from benchmarks.chaos import run as chaos
from benchmarks.comparison.__main__ import table
from tests.support.docs import ROOT


def run(module, *arguments):
    command = [sys.executable, "-m", module, "--json", *arguments]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            output, _ = process.communicate()
        finally:
            process.terminate()  # not `kill`: it has servers to stop
    return process.returncode, json.loads(output)


def test_a_seed_fixes_the_calls_and_the_faults():
    assert workload.generate(1, 500) == workload.generate(1, 500) != workload.generate(2, 500)
    assert havoc.plan(1, 20) == havoc.plan(1, 20) != havoc.plan(2, 20)


def test_a_short_chaos_run_keeps_every_promise():
    status, report = run("benchmarks.chaos", "--calls", "2000", "--faults", "10")

    assert (status, report["examples"]) == (0, {})
    assert report["calls"] == 2000
    assert set(report["faults"]) == {"kill", "freeze", "cut", "database", "failover", "broker"}
    assert report["faults_on_running_tools"] > 0
    assert report["effects"] > 800
    assert set(report["logged"]) <= {"ledger_away"}


def test_the_judge_fails_a_run_with_a_guard_taken_out():
    """This guard, because its absence shows whatever the timing."""
    status, report = run("benchmarks.chaos", "--calls", "400", "--faults", "0", "--sabotage", "no-intents")

    assert status == 1
    assert report["violations"]["repeated_effects"] > 0


def test_the_judge_finds_repeats_when_commits_on_the_primary_alone_are_believed(tmp_path, monkeypatch):
    failover = next(blow for blow in havoc.plan(1, 10) if blow.kind == "failover")
    monkeypatch.setattr(havoc, "plan", lambda *_: [failover])
    monkeypatch.setattr(servers, "_STALL_SECONDS", 3)  # so that a slow machine too has effects to lose
    monkeypatch.setattr(chaos, "_STILL_SECONDS", 1)  # calls that the failover leaves open are not the point

    report = chaos.run(tmp_path, broker="pgmq", calls=600, faults=1, seed=1, sabotage="local-commits")

    assert report["violations"]["repeated_effects"] > 0


def test_our_column_of_the_comparison_is_as_published():
    status, report = run("benchmarks.comparison", "--only", "ours")

    assert status == 0
    page = (ROOT / "docs/guarantees.md").read_text(encoding="utf-8").splitlines()
    for keyed in (False, True):
        header, _, *rows = table(report["cells"], keyed).splitlines()
        start = [number for number, line in enumerate(page) if line.startswith(header)][keyed] + 2
        assert [line[: len(row)] for line, row in zip(page[start:], rows, strict=False)] == rows
