import pytest

from executor import Client, ToolContext, Unknown
from executor.testing import propose
from tests.support.pausing import hold

PAY = ("pay", {"order": "A"})


def test_a_pause_keeps_run_waiting_until_it_is_resumed(allowed, cli, send, payments, make_app):
    paused = cli("pause", "pa*", "--reason", "The bank\x1b[2J is down", "--actor", "olga", "-A", "shop")
    assert (paused.code, "executor resume 'pa*'" in paused.out, "Warning" in paused.err) == (0, True, False)
    assert "olga" in (listed := cli("pauses").out) and r"The bank\x1b[2J is down" in listed

    ran = send("run", PAY, ("echo", {"text": "after"}))
    assert (ran.code, [one["status"] for one in ran.json["outcomes"]], payments()) == (4, ["pending"] * 2, [])
    assert "executor resume 'pa*'" in ran.err and "\x1b" not in ran.err
    first, second = (one["reference"] for one in ran.json["outcomes"])
    assert "paused, by olga" in cli("calls", "show", first).err
    assert f"waits behind {first}" in cli("calls", "show", second).err

    assert [one["tool"] for one in cli("resume", "pa*", "--actor", "ravi", "--reason", "Back", "--json").json] == [
        "pa*"
    ]
    assert (send("run", PAY, ("echo", {"text": "after"})).code, payments()) == (0, ["A"])
    assert (cli("pauses").out, cli("pauses", "--json").json) == ("Nothing is paused.\n", [])
    assert [(one.actor, one.reason) for one in make_app(Client).events() if one.kind == "resumed"] == [("ravi", "Back")]


def test_submit_waits_for_no_paused_call(allowed, cli, send, spawn, payments):
    spawn("worker", "-A", "shop").line_with("worker_ready")
    assert cli("pause", "pay", "--json").json[0]["tool"] == "pay"
    assert send("submit", PAY).code == 0
    waited = send("submit", PAY, more=["--wait"])
    assert (waited.code, "executor resume pay" in waited.err, payments()) == (4, True, [])
    cli("resume", "pay")
    assert (send("submit", PAY, more=["--wait"]).code, payments()) == (0, ["A"])


def test_a_slip_in_a_pattern_is_pointed_out(ledger, cli):
    assert "no known tool matches pya" in cli("pause", "pya", "-A", "shop").err
    missed = cli("resume", "pay")
    assert missed.code == 1 and "pya" in missed.err


@pytest.mark.parametrize("agreement", [{"stdin": b"y\n"}, {}], ids=["answer", "option"])
def test_ending_a_hold_counts_what_will_start_and_asks(allowed, cli, send, payments, make_app, agreement):
    hold(make_app(Client))
    ran = send("run", PAY, ("pay", {"order": "B"}), ("pay", {"order": "C"}), ("echo", {"text": "x"}), ("doubt", {}))
    assert ran.code == 4 and "calls resolve REF --as succeeded" in ran.err
    cli("pause", "doubt")
    assert "* (the hold)" in cli("pauses").out
    cli("calls", "resolve", ran.json["outcomes"][0]["reference"], "--as", "succeeded", "--reason", "It had run.")

    for answer in (b"n\n", b""):
        refused = cli("resume", "*", stdin=answer)
        assert (refused.code, len(cli("pauses", "--json").json)) == (1, 2)
        assert "3 pending side effect" in refused.err

    resumed = cli("resume", "[*]", *([] if agreement else ["--yes"]), **agreement)
    assert resumed.code == 0 and "2 pending side effect" in resumed.err and "Still paused: doubt" in resumed.err
    send("run", PAY, ("pay", {"order": "B"}), ("pay", {"order": "C"}), ("echo", {"text": "x"}), ("doubt", {}))
    assert payments() == ["B", "C"]


def test_show_says_which_unknown_call_is_still_tried(ledger, cli, app):
    def lose(ctx: ToolContext) -> None:
        raise Unknown("no reply")

    for effect in ("idempotent", "external"):
        app.tool(effect=effect, name=effect)(lose)
        [reference] = app.execute(propose((effect, {})), request_id=effect, principal="bot").references
        assert ("still trying" in cli("calls", "show", reference).err) == (effect == "idempotent")
