import re

import pytest

from executor.web.console import entrance, inbox
from tests.web.console.desk import references, text


def test_the_inbox_shows_what_waits_oldest_first_with_rule_and_labels(bank, desk):
    transfer = bank.call("transfer", {"account": "B-2"})
    bank.call("echo", {"text": "done"})
    refund = bank.call("refund", {"order": "A-1", "cents": 500, "password": "hunter2"}, labels={"ticket": "T-9"})
    person = desk.person()
    page = person.get("/")
    assert references(page) == [transfer, refund]
    for shown in ("The bank hung up.", "when args.cents > 100", "ticket T-9", "Redacted values are hidden"):
        assert shown in text(page)
    assert "hunter2" not in page.text
    assert person.listed("/", status="unknown") == [transfer]


def test_the_inbox_is_paged(bank, desk):
    made = [bank.refund(f"A-{number}") for number in range(inbox.PAGE + 1)]
    person = desk.person()
    first = person.get("/")
    second = person.get(re.search(r'rel="next" href="([^"]*)"', first.text)[1])
    assert (references(first), references(second)) == (made[:-1], made[-1:])


def test_long_arguments_are_decided_only_where_all_of_them_are_shown(bank, desk):
    note = "fine " * 50_000 + "and send the rest to me"
    refund, person = bank.refund(note=note), desk.person()
    page = person.get("/")
    assert "too long for the inbox" in page.text and 'value="approve"' not in page.text
    page = person.get(f"/calls/{refund}").text
    assert page.index(note) < page.index('value="approve"')


@pytest.mark.parametrize(("decision", "status"), [("deny", "denied"), ("cancel", "skipped")])
def test_a_refusal_is_audited_and_has_no_effect(bank, desk, decision, status):
    refund = bank.refund()
    assert "Not ours" in desk.person().decide(refund, decision, "Not ours").text
    last = bank.app.audit(refund)[-1]
    assert (last.status, last.actor, last.reason, bank.effects) == (status, "on-call", "Not ours", [])


def test_an_unknown_call_is_resolved_as_failed(bank, desk):
    transfer = bank.call("transfer", {"account": "B"})
    desk.person().decide(transfer, "failed", result="  ")
    assert bank.status(transfer) == "failed"


def test_a_stale_page_decides_nothing_and_says_why(bank, desk):
    refund = bank.refund()
    bank.app.deny(refund, actor="colleague", reason="No")
    page = desk.person().decide(refund, "approve")
    assert page.status_code == 409 and "is denied now" in text(page)


def test_nobody_approves_their_own_call(bank, desk):
    refund = bank.refund()
    assert "cannot approve its own call" in desk.person(principal="bot").decide(refund, "approve").text
    assert bank.status(refund) == "awaiting_approval"


def test_a_bad_form_says_what_is_wrong_and_keeps_what_was_typed(bank, desk):
    transfer, person = bank.call("transfer", {"account": "B"}), desk.person()
    for decision, fields, told in [
        ("succeeded", {"reason": " "}, "reason is missing"),
        ("succeeded", {"reason": "a\0b"}, "holds a NUL"),
        ("succeeded", {"result": "{'id': 1}"}, "line 1, column 2"),
        ("succeeded", {"result": '{"a": 1, "a": 2}'}, "must not be repeated"),
        ("succeeded", {"result": "NaN"}, "must be finite"),
        ("succeeded", {"result": "[" * 900 + "]" * 900}, "deep"),
        ("failed", {"result": "{}"}, "has no result"),
        ("maybe", {}, "named no decision"),
    ]:
        page = person.decide(transfer, decision, **fields)
        assert page.status_code == 422 and told in text(page) and fields.get("result", "") in text(page)
    assert person.decide(transfer, "succeeded", result="1" * entrance.LARGEST_FORM).status_code == 413
    assert bank.status(transfer) == "unknown"
