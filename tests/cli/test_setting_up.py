import os
from pathlib import Path

import pytest

from executor.settings import load_settings
from tests.support.servers import wait_until


def findings(ran, state):
    return " ".join(f"{one['name']}: {one['message']}" for one in ran.json["checks"] if one["state"] == state)


def test_init_overwrites_nothing(cli):
    Path("policy.toml").write_text("mine")
    assert cli("init").code == 1
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("policy.toml", "mine")]
    assert cli("init", "policy.toml").code == 1


def test_init_keeps_the_ledger_that_is_already_set(cli):
    Path(".env").write_text("export executor_database_url = postgresql:///real")
    assert [cli("init").code, cli("init").code] == [0, 0]
    assert Path(".env").read_text() == "export executor_database_url = postgresql:///real\nEXECUTOR_APP=tools:app\n"


@pytest.mark.parametrize(("ledger", "fix"), [(".executor", "../.executor"), ("shop/bin/.executor", "bin/.executor")])
def test_init_passes_over_no_ledger_that_the_folders_programs_may_have_used(cli, ledger, fix):
    Path(ledger).mkdir(parents=True)
    Path("shop/bin").mkdir(parents=True, exist_ok=True)
    refused = cli("init", "shop")
    assert refused.code == 1 and f"EXECUTOR_DATA_DIR={fix} " in refused.err
    assert os.listdir("shop") == ["bin"]
    Path("shop/.env").write_text(f"EXECUTOR_DATA_DIR={fix}\n")
    assert cli("init", "shop").code == 0
    assert Path("shop/.env").read_text().count("EXECUTOR_DATA_DIR") == 1


def test_init_reads_env_as_the_settings_do(cli):
    Path(".env").write_text("NOTE=\"see\nEXECUTOR_APP=old:app\"\n'EXECUTOR_DATABASE_URL'=postgresql:///real\n")
    assert cli("init").code == 0
    assert (load_settings().app, load_settings().database_url) == ("tools:app", "postgresql:///real")


def test_doctor_leads_from_nothing_to_a_ledger(cli, monkeypatch, empty_database_url):
    assert "settings: There is no module" in findings(cli("doctor", "--json", "-A", "nonesuch"), "failed")
    assert "database: EXECUTOR_DATABASE_URL is not set" in findings(cli("doctor", "--json"), "failed")
    monkeypatch.setenv("EXECUTOR_DATABASE_URL", empty_database_url)
    unmigrated = cli("doctor", "--json")
    assert unmigrated.code == 1 and "executor migrate" in findings(unmigrated, "failed")
    assert cli("migrate", "--json").json["previous"] is None
    assert "up to date" in cli("migrate").out
    ready = cli("doctor", "--json")
    assert (ready.code, ready.json["ok"]) == (0, True)
    assert "executor worker" in findings(ready, "warning") and "executor policy add" in findings(ready, "warning")
    assert cli("doctor", "--require-worker").code == 1


def test_doctor_finds_gaps_in_the_policy(ledger, cli):
    for tool in ("[bdes]*", "pya"):
        cli("policy", "add", "--principal", "*", "--tool", tool, "--decision", "allow")
    warnings = findings(cli("doctor", "-A", "shop", "--json"), "warning")
    assert "No rule allows pay." in warnings and "executor policy remove 2" in warnings


def test_doctor_finds_a_stuck_tool_and_a_queue_with_no_worker(allowed, cli, spawn, send):
    spawn("worker", "-A", "shop").line_with("worker_ready")
    healthy = cli("doctor", "--json", "--require-worker")
    assert healthy.code == 0 and "--queue bulk" in findings(healthy, "warning") and "stuck" not in healthy.out
    send("submit", ("stuck", {}))
    wait_until(lambda: "stuck past their timeout" in findings(cli("doctor", "--json"), "warning"))
    send("submit", ("bulk", {}), request="req-2")
    stranded = cli("doctor", "--json")
    assert stranded.code == 1 and "executor worker --queue bulk" in findings(stranded, "failed")
