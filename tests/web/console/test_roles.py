import pytest

from tests.web.console.desk import text


@pytest.mark.parametrize("role", ["viewer", "caller"])
def test_only_an_operator_decides(bank, desk, role):
    refund, transfer = bank.refund(), bank.call("transfer", {"account": "B"})
    person = desk.person(role, "bot")
    assert person.listed("/") == [refund, transfer]
    assert not any('name="decision"' in person.get(path).text for path in ("/", f"/calls/{refund}"))
    for reference, decision in [(refund, "approve"), (refund, "deny"), (refund, "cancel"), (transfer, "failed")]:
        assert person.decide(reference, decision).status_code == 403
    assert (bank.status(refund), bank.status(transfer)) == ("awaiting_approval", "unknown")


@pytest.mark.parametrize(
    ("key", "ours", "theirs"),
    [
        (("caller", "bot"), {}, {"principal": "rival"}),
        (("operator", "on-call", "acme"), {"tenant": "acme"}, {"tenant": "rival"}),
        (("caller", "bot", "acme"), {"tenant": "acme"}, {"tenant": "rival"}),
    ],
)
def test_a_bound_key_sees_only_its_own_calls(bank, desk, key, ours, theirs):
    own = bank.refund("A-1", request_id="shared", **ours)
    other = bank.refund("A-2", request_id="shared", labels={"a": "b"}, **theirs)
    person = desk.person(*key)
    assert person.listed("/") == person.listed("/calls") == person.listed("/calls", q="shared") == [own]
    assert person.listed("/", decided=other) == [own]
    for query in (theirs, {"q": other}, {"q": "rival"}, {"q": "a=b"}):
        assert person.listed("/calls", **query) == []
    assert other not in person.get(f"/calls/{own}").text
    hidden, absent = person.get(f"/calls/{other}"), person.get(f"/calls/op_{'0' * 32}")
    assert hidden.status_code == 404 and hidden.text == absent.text
    assert person.decide(other, "deny").status_code == 404
    assert person.get("/calls", params={"cursor": other}).status_code == 422
    overview = text(person.get("/overview"))
    assert "Calls 1 " in overview and "Waiting for a person 1 " in overview and "replayed" not in overview
    assert person.get("/policy").status_code == 403
    assert person.send_form("/policy", principal="rival", tool="refund").status_code == 403
    assert "Live workers" not in person.get("/tools").text


def test_a_caller_sees_neither_a_rules_text_nor_anothers_operation(bank, desk):
    bank.refund("A-1", 50, note="private", principal="rival")
    conflict, waiting = bank.refund("A-1", 60), bank.refund("A-2")
    person = desk.person("caller", "bot")
    page = person.get(f"/calls/{conflict}").text
    assert "your key cannot see" in page and "private" not in page and "rival" not in page
    assert not any("args.cents" in person.get(path).text for path in ("/", f"/calls/{waiting}"))
