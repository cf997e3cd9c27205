"""Short runs of the chaos benchmark and of the comparison, through their own commands."""

import json
import re
import subprocess
import sys
from functools import partial

import pytest

from benchmarks.chaos import havoc, servers, workload
from benchmarks.chaos import run as chaos
from benchmarks.comparison.__main__ import table, timed_table
from tests.support.docs import ROOT


def run(module, *arguments):
    command = [sys.executable, "-m", module, "--json", *arguments]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            output, _ = process.communicate()
        finally:
            process.terminate()  # not `kill`: it has servers to stop
    assert output, f"{module} ended with {process.returncode} and no report; its standard error says why"
    return process.returncode, json.loads(output)


def test_a_seed_fixes_the_calls_and_the_faults():
    assert workload.generate(1, 500) == workload.generate(1, 500) != workload.generate(2, 500)
    assert havoc.plan(1, 20) == havoc.plan(1, 20) != havoc.plan(2, 20)


def test_a_short_chaos_run_keeps_every_promise():
    """All but the one about bystanders, which a busy machine makes by itself."""
    _, report = run("benchmarks.chaos", "--calls", "1500", "--faults", str(len(havoc.KINDS)))
    whole = json.dumps(report, indent=1)

    assert {name for name, count in report["violations"].items() if count} <= {"bystanders"}, whole
    assert report["holds"] == [], whole
    assert set(report["logged"]) <= {"ledger_away"}, whole
    assert report["calls"] == 1500, whole
    assert set(report["faults"]) == set(havoc.KINDS), whole
    assert report["faults_on_running_tools"] > 0, whole
    assert report["effects"] > 500, whole


def test_the_judge_fails_a_run_with_a_guard_taken_out():
    """This guard, because its absence shows whatever the timing."""
    status, report = run("benchmarks.chaos", "--calls", "400", "--faults", "0", "--sabotage", "no-intents")

    assert status == 1
    assert report["violations"]["repeated_effects"] > 0


@pytest.fixture
def fail_over(tmp_path, monkeypatch):
    monkeypatch.setattr(servers, "_STALL_SECONDS", 3)  # so that a slow machine too has effects to lose
    monkeypatch.setattr(chaos, "_STILL_SECONDS", 1)
    return partial(chaos.run, tmp_path, broker="pgmq", calls=600, faults=1, seed=1, only=["failover"])


def test_the_judge_finds_repeats_when_a_failover_loses_commits_unnoticed(fail_over):
    report = fail_over(sabotage="forgetful")

    assert report["violations"]["repeated_effects"] > 0, report


def test_the_judge_reports_the_hold_when_a_failover_loses_commits_that_were_believed(fail_over):
    report = fail_over(sabotage="local-commits")

    assert report["holds"], report
    assert "commits_lost" in {trace["event"] for trace in report["traces"]}, report
    assert report["statuses"].get("pending", 0) <= report["violations"]["stuck_calls"], report


def test_our_column_of_the_comparison_is_as_published():
    status, report = run("benchmarks.comparison", "--only", "ours")

    assert status == 0
    page = (ROOT / "docs/guarantees.md").read_text(encoding="utf-8").splitlines()
    for keyed in (False, True):
        header, _, *rows = table(report["cells"], keyed).splitlines()
        start = [number for number, line in enumerate(page) if line.startswith(header)][keyed] + 2
        assert [line[: len(row)] for line, row in zip(page[start:], rows, strict=False)] == rows
    untimed = [re.sub(r", [\d.]+ s \|.*", "", line) for line in page]
    for row in timed_table(report["cells"]).splitlines()[2:]:
        assert re.sub(r", [\d.]+ s \|", "", row) in untimed
