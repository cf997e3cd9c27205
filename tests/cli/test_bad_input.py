import json
from pathlib import Path

import pytest

from tests.support.proposals import chat
from tests.support.servers import free_port

PAY = ("pay", {"order": "A"})
NAMES = ("--request-id", "r", "--principal", "bot")


def assert_refused(ran, cause, code=1):
    assert (ran.code, ran.out) == (code, "")
    assert cause in ran.err
    assert "Traceback" not in ran.err and "hunter2" not in ran.err


def test_a_bad_response_is_named_and_nothing_is_stored(allowed, cli, monkeypatch, payments):
    monkeypatch.setenv("EXECUTOR_MAX_RESPONSE_BYTES", "1000")
    cut = chat(PAY)
    cut["choices"][0]["finish_reason"] = "length"
    bodies = {
        "hunter2": "not JSON",
        '{"a": 1}': "unknown_format",
        json.dumps(cut): "incomplete",
        json.dumps(chat(PAY)) + " " * 1000: "EXECUTOR_MAX_RESPONSE_BYTES",
    }
    for command in (["parse"], ["submit", *NAMES], ["run", "-A", "shop", *NAMES]):
        for body, cause in bodies.items():
            assert_refused(cli(*command, "-", stdin=body.encode()), cause)
        assert_refused(cli(*command, "absent.json"), "Cannot read absent.json")
        assert_refused(cli(*command, "."), "Is a directory")
    assert (cli("calls", "list", "--json").json, payments()) == ([], [])


def test_bad_options_are_named_and_nothing_is_stored(allowed, cli, send):
    assert_refused(cli("submit", "-", "--principal", "bot"), "--request-id", 2)
    assert_refused(cli("submit", "-", "--request-id", "r"), "--principal", 2)
    assert_refused(send("submit", PAY, principal=" "), "principal is missing")
    assert_refused(send("submit", PAY, request="\udcff"), "request_id")
    for context in ("{password: hunter2}", "[]", '{"a": 1, "a": 2}', '{"a": NaN}', "{} {}", "[" * 5000):
        assert_refused(send("submit", PAY, more=["--context", context]), "--context", 2)
    assert_refused(send("submit", PAY, more=["--label", "a=1", "--label", "a=2"]), "--label", 2)
    assert send("submit", PAY, more=["--timeout", "nan"]).code in (1, 2)
    assert_refused(cli("calls", "list", "--since", "01/02/2027"), "--since", 2)
    assert_refused(cli("calls", "show", "op_1"), "not a reference")
    assert_refused(cli("policy", "remove", "9" * 30), "No rule")
    assert_refused(cli("prune", "--yes"), "Say which calls")
    assert_refused(cli("prune", "--older-than", "30", "--yes"), "not a duration")
    assert cli("calls", "list", "--json").json == []


@pytest.mark.parametrize(
    ("target", "source", "cause"),
    [
        ("nonesuch:app", "", "no module nonesuch"),
        ("a b", "", "MODULE:ATTR"),
        ("mine", "from executor import Executor\nshop = Executor()", "Did you mean mine:shop?"),
        ("mine", "app = 1", "not an Executor"),
        ("mine", "from executor import Client\napp = Client()", "needs your tools"),
        ("mine", "\nimport nonesuch", "mine.py, line 2: ModuleNotFoundError"),
        ("mine", "def (", "SyntaxError"),
        ("mine", "raise SystemExit(0)", "SystemExit"),
        ("mine", "raise OSError('postgresql://me:hunter2@db/x is away')", "mine.py, line 1: OSError"),
        ("mine", "import executor\n@executor.Executor().tool\ndef f(): ...", "line 2: effect= is required"),
    ],
)
def test_a_wrong_app_is_explained(cli, target, source, cause):
    Path("mine.py").write_text(source)
    assert_refused(cli("worker", "--app", target), cause)


def test_the_app_is_named_anywhere_and_brings_its_own_settings(cli, database_url):
    Path("mine.py").write_text(f"from executor import Executor\napp = Executor(database_url={database_url!r})")
    assert_refused(cli("policy", "list"), "EXECUTOR_DATABASE_URL is not set")
    assert cli("-A", "mine:app", "policy", "list").code == 0
    assert cli("policy", "-A", "./mine.py", "list").code == 0
    assert cli("-A", "nonesuch", "policy", "list", "--app", "mine").code == 0
    Path(".env").write_bytes(b"\xef\xbb\xbfEXECUTOR_APP=mine:app\r\n")
    assert cli("policy", "list").code == 0


def test_a_database_that_is_away_is_named_without_its_password(ledger, cli, send, monkeypatch, tmp_path):
    monkeypatch.setenv("EXECUTOR_DATABASE_URL", f"postgresql://me:hunter2@/db?host={tmp_path}")
    for command in ("migrate", "calls list --json", "audit export", "audit export --format csv", "keys list"):
        assert_refused(cli(*command.split()), "Cannot reach the database")
    assert_refused(send("run", PAY), "Cannot reach the database")
    assert_refused(send("submit", PAY), "Cannot reach the database")


@pytest.mark.parametrize("command", ["worker", "serve --port 0", "dev --port 0", "mcp --principal bot"])
def test_a_service_refuses_a_ledger_that_is_not_migrated(ledger, spawn, empty_database_url, monkeypatch, command):
    monkeypatch.setenv("EXECUTOR_DATABASE_URL", empty_database_url)
    service = spawn("-A", "shop", *command.split())
    assert service.wait(60) == 1
    assert "executor migrate" in service.err and "Traceback" not in service.err


def test_a_broker_that_is_away_loses_nothing(allowed, cli, send, monkeypatch):
    monkeypatch.setenv("EXECUTOR_BROKER_URL", f"redis://:hunter2@127.0.0.1:{free_port()}")
    submitted, doctor = send("submit", PAY), cli("doctor")
    assert (submitted.code, doctor.code) == (0, 1)
    assert "EXECUTOR_BROKER_URL" in doctor.out
    assert "hunter2" not in submitted.err + doctor.out + doctor.err
    assert cli("calls", "list", "--json").json[0]["status"] == "pending"
