"""The benchmarks run at a tiny scale. `measure` exits unless each call had one effect. Nothing looks at a time."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.service.run import WORKS
from benchmarks.speed.run import CONTENDERS, measure
from tests.support.servers import PgBouncer, ServerMissing

ROOT = Path(__file__).parents[2]
SCALE = "0.001"

ROWS = {
    "slots": 2,
    "over_http": 1,
    "stored": 28,
    "memory": 1,
    "idle": 1,
    "commands": 2,
    "large": 5,
    "over_mcp": 2,
    "frameworks": 3,
    "budget": 2,
    "guards": 4,
    "backlog": 2,
    "workers": 6,
    "pooled": 4,
    "snapshot": 2,
    "size": 2,
    "fairness": 1,
    "stall": 1,
    "upgrade": 1,
}
OURS = [contender for contender in CONTENDERS if contender.name.startswith("us") and not contender.broker]


@pytest.mark.parametrize("work", WORKS)
def test_a_service_work_reports_its_rows_with_one_effect_a_call(work, empty_database_url, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    if work == "pooled":
        try:
            PgBouncer(tmp_path, empty_database_url)
        except ServerMissing as missing:
            pytest.skip(str(missing))
    only = "PGMQ" if work == "idle" else ""
    figures = measure(work, tmp_path, "benchmarks.service", database_url=empty_database_url, scale=SCALE, only=only)
    assert len({figure["work"] for figure in figures}) == ROWS[work]
    assert bool((tmp_path / "effects").read_text()) == (work not in ("commands", "upgrade"))


@pytest.mark.parametrize("contender", OURS, ids=lambda contender: contender.name)
def test_our_contenders_report_their_works_with_one_effect_a_call(contender, empty_database_url, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    figures = list(measure(contender.command, tmp_path, database_url=empty_database_url, scale=SCALE))
    assert {figure["work"] for figure in figures} >= set(contender.works)
    assert len(set((tmp_path / "effects").read_text().splitlines())) == figures[-1]["effects"] > 0


def test_the_command_starts_its_own_database_and_prints_a_table():
    command = [sys.executable, "-m", "benchmarks.service", "guards", "--scale", SCALE]
    _, _, *rows = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert len(rows) == ROWS["guards"]
    assert all(row.count("p99") == 2 and row.count("|") == 5 for row in rows)
