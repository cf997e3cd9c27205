import getpass
import json

import pytest

PAY = ("pay", {"order": "A"})


def reference(ran):
    return ran.json["outcomes"][0]["reference"]


@pytest.fixture
def waiting(ledger, cli, send):
    cli("policy", "add", "--principal", "*", "--tool", "pay", "--decision", "approve")
    ran = send("run", PAY)
    assert ran.code == 4 and f"calls approve {reference(ran)}" in ran.err
    return reference(ran)


def test_an_approval_is_the_users_own_and_runs_the_call_once(waiting, cli, send, payments):
    assert "cannot approve its own" in cli("calls", "approve", waiting, "--reason", "x", "--actor", "bot").err
    assert cli("calls", "approve", waiting, "--reason", "checked").code == 0
    assert (send("run", PAY).code, payments()) == (0, ["A"])
    [approval] = [event for event in cli("audit", "show", waiting, "--json").json if event["kind"] == "approved"]
    assert (approval["actor"], approval["reason"]) == (getpass.getuser(), "checked")
    again = cli("calls", "approve", waiting, "--reason", "again")
    assert again.code == 1 and "is succeeded now" in again.err


@pytest.mark.parametrize(("decision", "status"), [("deny", "denied"), ("cancel", "skipped")])
def test_a_refused_call_never_runs(waiting, cli, send, payments, decision, status):
    assert cli("calls", decision, waiting, "--reason", "no", "--json").json["status"] == status
    assert (send("run", PAY).code, payments()) == (3, [])


def test_resolving_gives_the_model_the_result(allowed, cli, send):
    unknown = reference(send("run", ("doubt", {})))
    resolve = ["calls", "resolve", unknown, "--as", "succeeded", "--reason", "seen", "--result"]
    assert cli(*resolve, "re_1").code == 2
    assert cli(*resolve, '{"id": "re_1"}').code == 0
    assert send("run", ("doubt", {})).json["results"][0]["content"] == '{"id":"re_1"}'


def test_calls_are_filtered_and_a_cut_list_says_so(allowed, cli, send):
    send("run", *[("echo", {"text": str(number)}) for number in range(110)])
    paid = reference(send("run", PAY, request="req-2", more=["--json", "--label", "ticket=7"]))
    assert len(cli("calls", "list", "--json").json) == 111
    table = cli("calls", "list")
    assert len(table.out.splitlines()) == 51 and "newest 50" in table.err
    for where in (
        ["--label", "ticket=7"],
        ["--tool", "pay", "--since", "1h"],
        ["--request-id", "req-2"],
        ["--limit", 1],
    ):
        assert [call["reference"] for call in cli("calls", "list", "--json", *where).json] == [paid]
    for where in (["--status", "failed", "--status", "unknown"], ["--until", "2020-01-01"], ["--tenant", "t"]):
        assert cli("calls", "list", "--json", *where).json == []


def test_a_call_shows_its_rule_after_that_is_removed(allowed, cli, send):
    paid = reference(send("run", PAY))
    cli("policy", "remove", 1)
    assert "1: allow * to call *" in cli("calls", "show", paid).out


def test_an_export_goes_on_from_its_cursor(allowed, cli, send):
    send("run", PAY)
    last = json.loads(cli("audit", "export").out.splitlines()[-1])
    later = reference(send("run", PAY, request="req-2"))
    events = [json.loads(line) for line in cli("audit", "export", "--after", last["cursor"]).out.splitlines()]
    assert events == cli("audit", "show", later, "--json").json != []


def test_prune_erases_only_when_told_to_and_the_call_stays_done(allowed, cli, send, payments):
    paid = reference(send("run", PAY))
    prune = ["prune", "--principal", "bot"]
    assert [cli(*prune).code, cli(*prune, stdin=b"n\n").code] == [1, 1]
    assert cli(*prune, "--dry-run", "--yes", "--json").json == {"matched": 1, "erased": 0}
    assert cli(*prune, "--older-than", "1d", "--yes", "--json").json == {"matched": 0, "erased": 0}
    assert cli("calls", "show", paid, "--json").json["arguments"]["order"] == "A"
    assert cli(*prune, "--json", stdin=b"y\n").json == {"matched": 1, "erased": 1}
    assert cli("calls", "show", paid, "--json").json["arguments"] is None
    send("run", PAY)
    assert payments() == ["A"]
