import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from executor.errors import DatabaseUnavailable
from executor.testing import propose
from tests.formats.wire import SHELL
from tests.support.proposals import chat
from tests.support.servers import wait_until

PAY = ("pay", {"order": "A"})


@pytest.mark.parametrize("format", ["responses", "chat", "anthropic", "gemini"])
def test_run_pays_once_and_prints_nothing_but_json(allowed, cli, payments, format):
    Path("response.json").write_text(json.dumps(propose((*PAY, "call_7"), format=format)))
    first, again = (
        cli("run", "response.json", "-A", "shop", "--request-id", "r", "--principal", "bot", "--json") for _ in "12"
    )
    assert (first.code, again.code, payments()) == (0, 0, ["A"])
    assert list(first.json) == ["results", "outcomes", "unanswered"]
    assert "call_7" in json.dumps(first.json["results"]) and again.json["results"] == first.json["results"]
    assert [ran.json["outcomes"][0]["replayed"] for ran in (first, again)] == [False, True]
    assert first.err.count("chatter") == 3


@pytest.mark.parametrize(
    ("calls", "statuses", "code"),
    [
        ([], [], 0),
        ([PAY, PAY], ["succeeded", "duplicate"], 0),
        ([("echo", {"text": "no", "fail": True})], ["failed"], 3),
        ([PAY, ("nonesuch", {})], ["succeeded", "rejected"], 3),
        ([("doubt", {}), PAY], ["unknown", "skipped"], 5),
    ],
)
def test_the_exit_code_tells_the_worst_outcome(allowed, send, calls, statuses, code):
    ran = send("run", *calls)
    assert ([outcome["status"] for outcome in ran.json["outcomes"]], ran.code) == (statuses, code)


def test_a_duplicate_of_an_unknown_call_is_no_success(allowed, send):
    send("run", ("doubt", {}, "first"))
    ran = send("run", ("doubt", {}, "second"))
    assert (ran.json["outcomes"][0]["status"], ran.code) == ("duplicate", 5)


def test_submit_is_content_with_acceptance_unless_it_waits(allowed, send, payments):
    accepted, waited = send("submit", PAY), send("submit", PAY, more=["--json", "--wait", "--timeout", "0.1"])
    assert (accepted.code, waited.code, payments()) == (0, 4, [])
    assert waited.json["outcomes"][0]["status"] == "pending"
    assert "No worker is running" in waited.err


def test_the_missing_rule_is_a_command_that_allows_that_principal_alone(ledger, cli, send, payments):
    odd = "o'brien $(true) *"
    denied = send("run", PAY, principal=odd)
    command = denied.err.splitlines()[-1]
    assert denied.code == 3
    assert command in cli("calls", "show", denied.json["outcomes"][0]["reference"]).err
    assert cli(*shlex.split(command)[1:]).code == 0
    assert send("run", PAY, principal=odd, request="req-2").code == 0
    assert send("run", PAY, principal=odd + "x", request="req-3").code == 3
    assert payments() == ["A"]
    assert "one covers it now" in send("run", PAY, principal=odd).err


def test_advice_warns_before_it_would_undo_a_condition(ledger, cli, send):
    cli("policy", "add", "--principal", "bot", "--tool", "pay", "--decision", "allow", "--when", "args.cents > 5")
    advice = send("run", PAY).err
    assert "when args.cents > 5" in advice and "whatever those conditions say" in advice


def test_request_options_reach_the_call(ledger, cli, send):
    cli("policy", "add", "--principal", "*", "--tool", "*", "--decision", "allow", "--when", "context.vip")
    more = ["--json", "--tenant", "t", "--turn", "2", "--context", '{"vip": true}', "--label", "url=a=b"]
    outcome = send("run", ("doubt", {}), PAY, more=[*more, "--on-failure", "continue"]).json["outcomes"][1]
    assert [outcome[name] for name in ("status", "tenant", "turn", "labels")] == ["succeeded", "t", 2, {"url": "a=b"}]


def test_a_terminated_run_records_the_call_that_it_started(allowed, cli, spawn, payments):
    Path("response.json").write_text(json.dumps(chat(("slow", {}))))
    running = spawn("run", "response.json", "-A", "shop", "--request-id", "r", "--principal", "bot")
    wait_until(Path("started").exists, 60)
    running.send_signal(signal.SIGTERM)
    running.line_with("executor calls cancel")
    Path("go").touch()
    assert (running.wait(30), payments()) == (130, ["slowly"])
    assert cli("calls", "list", "--json").json[0]["status"] == "succeeded"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_parse_needs_no_settings_and_marks_a_refused_call(cli, encoding):
    text = json.dumps(chat(("pay", {"order": "é"}), ("pay", "{")), indent=1, ensure_ascii=False)
    ran = cli("parse", "-", stdin=text.replace("\n", "\r\n").encode(encoding))
    good, bad = ran.json
    assert (ran.code, good) == (0, {"call_id": "call_0", "name": "pay", "arguments": {"order": "é"}})
    assert list(bad) == ["call_id", "name", "error"]


@pytest.mark.parametrize(("arguments", "also_spared"), [(["--help"], {"rich", "pydantic"}), (["parse", "-"], set())])
def test_quick_commands_load_no_heavy_library(tmp_path, arguments, also_spared):
    command = [sys.executable, "-X", "importtime", "-m", "executor", *arguments]
    ran = subprocess.run(command, input=json.dumps(chat(PAY)), capture_output=True, text=True, cwd=tmp_path, check=True)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"sqlalchemy", "psycopg", "celery", "fastapi", "structlog", *also_spared}


def test_tools_are_listed_with_no_database(cli):
    cli("init")
    Path(".env").unlink()
    assert [tool["name"] for tool in cli("-A", "tools", "tools", "--format", "anthropic").json] == [
        "get_delivery_status",
        "message_customer",
        "set_hold",
    ]
    assert cli("tools", "-A", "tools", "--json").json[1]["effect"] == "external"


def test_a_wait_outlasts_an_outage_during_its_look_for_workers(allowed, send, monkeypatch):
    def away(*_):
        raise DatabaseUnavailable("Cannot reach the database.")

    def wait(turn, seconds):
        monkeypatch.setattr("executor.ledger.access.workers.known", away)
        return turn

    monkeypatch.setattr("executor.turn.Turn.wait", wait)
    waited = send("submit", PAY, more=["--json", "--wait"])
    assert (waited.code, waited.json["outcomes"][0]["status"]) == (4, "pending")


def test_an_app_given_by_its_path_brings_its_env_file(allowed, cli, payments, tmp_path, monkeypatch, database_url):
    Path(".env").write_text(f"EXECUTOR_DATABASE_URL={database_url}")
    monkeypatch.delenv("EXECUTOR_DATABASE_URL")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    Path("response.json").write_text(json.dumps(chat(PAY)))
    run = ["run", "response.json", "--request-id", "r", "--principal", "bot", "-A"]
    assert "There is no file" in cli(*run, tmp_path / "shpo.py").err
    assert (cli(*run, tmp_path / "shop.py").code, payments()) == (0, ["A"])


def test_the_advice_for_an_unknown_call_can_be_pasted(allowed, cli, send):
    command = send("run", ("doubt", {})).err.splitlines()[-1]
    assert cli(*shlex.split(command)[1:], "--json").json["status"] == "failed"


def test_a_duplicate_of_a_success_is_no_error_and_a_pruned_replay_says_so(allowed, cli, send):
    send("run", PAY)
    repeated = send("run", (*PAY, "call_again"), more=()).out
    assert "duplicate" in repeated and "error:" not in repeated
    cli("prune", "--principal", "bot", "--yes")
    assert "were erased" in send("run", PAY, more=()).out


def test_a_call_that_an_older_process_rejected_advises_a_restart(allowed, send):
    send("run", ("new", {}))
    with open("shop.py", "a") as file:
        file.write("@app.tool(effect='read')\ndef new() -> None:\n    'Added since.'\n")
    assert "Restart any older worker" in send("run", ("new", {})).err


def test_an_item_for_the_application_is_printed_and_sets_the_exit_code(allowed, cli, payments):
    response = propose(PAY)
    response["output"].append(SHELL)
    Path("mixed.json").write_text(json.dumps(response))
    Path("alone.json").write_text(json.dumps([SHELL]))
    names = ("-A", "shop", "--request-id", "r", "--principal", "bot")
    assert cli("parse", "mixed.json").json[1] == {"call_id": "s", "name": "shell_call", "unanswered": SHELL}
    for command in ("run", "submit"):
        mixed, alone = cli(command, "mixed.json", *names, "--json"), cli(command, "alone.json", *names)
        assert (mixed.code, mixed.json["unanswered"], payments()) == (6, [SHELL], ["A"])
        assert (alone.code, alone.out.split()) == (6, ["unanswered", "shell_call", "s"])
