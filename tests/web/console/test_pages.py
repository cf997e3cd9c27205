import html
import re
import time

import pytest

from executor import Client
from executor.ledger.reporting import activity
from executor.testing import propose
from executor.web.console import search
from tests.web.console.desk import fill, references, text
from tests.web.service import serving


def test_empty_pages_say_what_to_do(desk):
    person = desk.person()
    for path, told in {
        "/": "Nothing is waiting for you",
        "/calls": "executor submit",
        "/calls?q=nothing": "No call matches",
        "/overview": "No calls in this period",
        "/policy": "executor policy add",
        "/tools": "executor worker",
    }.items():
        assert told in text(person.get(path))


def test_calls_are_found_by_search_and_by_filter(bank, desk):
    echo = bank.call("echo", {"text": "a"}, request_id="id=7", principal="reader")
    refund = bank.refund(labels={"ticket": "T=9"}, tenant="acme")
    person = desk.person()
    assert person.listed("/calls") == person.listed("/calls", status="", tool="") == [refund, echo]
    for query in (f" {echo} ", "id=7", "echo", "reader"):
        assert person.listed("/calls", q=query) == [echo]
    for query in ({"q": "ticket=T=9"}, {"status": "awaiting_approval"}, {"tenant": "acme"}, {"tool": "refund"}):
        assert person.listed("/calls", **query) == [refund]
    between = bank.app.outcome(refund).created_at.isoformat()
    assert (person.listed("/calls", since=between), person.listed("/calls", until=between)) == ([refund], [echo])
    assert person.listed("/calls", q="echo", tool="refund") == []


def test_the_next_page_keeps_the_filters(desk):
    fill(desk.app, 2 * search.PAGE + 6, status="CASE WHEN n % 2 = 0 THEN 'failed' ELSE 'succeeded' END")
    person = desk.person()
    first = person.get("/calls?status=failed")
    second = person.get(html.unescape(re.search(r'rel="next" href="([^"]*)"', first.text)[1]))
    failed = [call.reference for call in desk.app.outcomes(status="failed", newest_first=True)]
    assert references(first) + references(second) == failed


@pytest.mark.parametrize("status", ["failed", "succeeded"])
def test_common_filters_that_seldom_meet_are_searched_in_stretches_that_skip_nothing(desk, monkeypatch, status):
    monkeypatch.setattr(activity, "SEARCHED", 100)
    statuses = "CASE WHEN n % 2 = 0 THEN 'failed' ELSE 'succeeded' END"
    in_acme = f"n % 2 = {int(status == 'failed')} OR n % 151 = 0"
    fill(desk.app, 1000, status=statuses, tenant=f"CASE WHEN {in_acme} THEN 'acme' END")
    person, found, pages = desk.person(), [], [f"/calls?tenant=acme&status={status}"]
    for path in pages:
        page = person.get(html.unescape(path))
        found += references(page)
        pages += re.findall(r'rel="next" href="([^"]*)"', page.text)
    wanted = [call.reference for call in desk.app.outcomes(tenant="acme", status=status, newest_first=True)]
    assert found == wanted and len(wanted) == 3 and len(pages) > 3
    assert "Search older calls" not in person.get("/calls?tenant=other&status=failed").text


def test_a_bad_address_is_answered_with_a_message(desk):
    person = desk.person()
    for query in ("status=odd", "since=noon", "until=0001-01-01T00:00%2B09:00", "cursor=x", "q=%00", "q=" + "x" * 600):
        page = person.get(f"/calls?{query}")
        assert page.status_code == 422 and 'role="alert"' in page.text, query
    for path in ("/calls?since=0001-01-01&until=9999-12-31", "/overview?period=odd", "/?status=odd&decided=%00"):
        assert person.get(path).status_code == 200


def test_a_repeat_shows_the_operation_that_stopped_it(bank, desk):
    first, duplicate, conflict = bank.refund("A-1", 50), bank.refund("A-1", 50), bank.refund("A-1", 60)
    person = desk.person()
    assert f"Duplicates {first} Succeeded" in text(person.get(f"/calls/{duplicate}"))
    page = text(person.get(f"/calls/{conflict}"))
    assert f"Conflicts with {first}" in page and "cents60" in page and "cents50" in page


def test_a_calls_page_links_the_rest_of_its_request(bank, desk):
    turn = bank.app.execute(propose(("echo", {"text": "a"}), ("nothing", "{")), request_id="r", principal="bot")
    both = [call.reference for call in turn.outcomes]
    assert sorted(desk.person().listed(f"/calls/{both[1]}")) == sorted(both)


def test_an_erased_call_says_so(bank, desk):
    echo = bank.call("echo", {"text": "private"})
    bank.app.prune(actor="test", principal="bot")
    page = text(desk.person().get(f"/calls/{echo}"))
    assert "The arguments were erased" in page and "The result was erased" in page and "private" not in page


def test_no_page_prints_markup_or_hidden_characters_that_it_was_given(bank, desk):
    odd = "\"'><script>x</script>\u202e\x1b\u2028"
    options = {"request_id": odd, "principal": odd, "tenant": odd, "labels": {odd: odd}}
    made = [bank.call("echo", {"text": odd, "fail": fail}, **options | {"turn": int(fail)}) for fail in (False, True)]
    made += [bank.call(odd, {odd: [{odd: odd}]}), bank.refund(note=odd, **options | {"turn": 2}), bank.refund("A-2")]
    person = desk.person()
    person.decide(made[-1], "deny", odd)
    for path in ["/", "/calls", "/overview", *(f"/calls/{reference}" for reference in made)]:
        page = person.get(path)
        assert page.status_code == 200 and not re.search("<script|[\u202e\x1b\u2028]", page.text), path
    assert "<script" not in person.get("/calls", params={"q": odd, "tool": odd}).text


def test_explain_names_the_deciding_rule(bank, desk):
    person = desk.person("viewer")

    def explain(**fields):
        return text(person.send_form("/policy", **{"principal": "bot", "tool": "refund"} | fields))

    assert "A rule asks for a person's approval: rule 2" in explain(arguments='{"cents": 101}')
    assert "Rule 2 does not match" in explain(arguments='{"cents": 100}')
    assert "must be a JSON object" in explain(arguments="[1]")
    assert "context must be a mapping" in explain(context="5")
    assert "Give a principal and a tool" in explain(tool=" ")
    assert '"cents": 500' in text(person.get("/policy", params={"call": bank.refund()}))


def test_tools_show_whether_a_worker_is_alive_for_them(bank, desk, start_worker):
    worker, person = start_worker(bank.app), desk.person("viewer")
    page = text(person.get("/tools"))
    assert "refund external Refund an order." in page and "0 of 64" in page and "No live worker" not in page
    worker.stop()
    deadline = time.monotonic() + 15
    while "No worker is running" not in (page := text(person.get("/tools"))):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert "refund external No live worker" in page


def test_without_its_database_the_console_says_so_and_names_no_host(make_app, tmp_path):
    with serving(make_app(Client, database_url=f"postgresql:///ledger?host={tmp_path}")) as service:
        cookie = {"host": "localhost", "cookie": "executor_session=any"}
        page = service.client(None).get("/", headers=cookie)
    assert page.status_code == 503 and "its log says why" in text(page) and str(tmp_path) not in page.text
