import pytest

from executor import ToolContext, Unknown
from executor.testing import propose
from tests.support.pausing import hold, stalled_worker
from tests.support.servers import wait_until
from tests.web.console.desk import text

PAGES = ["/", "/calls", "/overview", "/policy", "/tools", "/pauses"]
MARKUP = "<img src=x>"


def resume(person, pause, **more):
    return person.send_form("/pauses", resume=pause.id, reason="It is back", **more)


def test_every_page_says_what_is_paused_or_held(bank, desk):
    person, pages = desk.person(), [*PAGES, f"/calls/{bank.refund()}"]

    def banners():
        return {("Paused: ref*" in page, "side effect is held" in page) for page in map(text, map(person.get, pages))}

    assert banners() == {(False, False)}
    person.send_form("/pauses", tool="ref*", reason="The bank is down")
    assert banners() == {(True, False)}
    hold(bank.app)
    assert banners() == {(True, True)}
    assert "held" not in desk.stranger().get("/sign-in").text


def test_a_paused_call_says_so_and_runs_once_its_own_pause_is_ended(bank, desk, start_worker):
    person = desk.person()
    for tool in ("ref*", "refill"):
        person.send_form("/pauses", tool=tool, reason="The bank is down")
    calls = propose(("refund", {"order": "A-1", "cents": 5}), ("echo", {"text": "x"}))
    refund, echo = bank.app.execute(calls, request_id="r", principal="bot").references
    page = text(person.get(f"/calls/{refund}"))
    assert "tool is paused by on-call" in page and "The bank is down" in page and "It happened" not in page
    assert "waits behind one whose tool is paused" in text(person.get(f"/calls/{echo}"))

    start_worker(bank.app)
    assert "refund external Paused" in text(person.get("/tools"))
    assert text(person.get("/pauses")).count("Matches no known tool") == 1
    first, second = bank.app.pauses()
    assert resume(person, first).status_code == 200
    bank.wait_for(refund, "succeeded")
    assert (bank.app.pauses(), bank.effects) == ([second], ["refund A-1 5"])
    assert resume(person, first).status_code == 404


def test_the_hold_is_never_ended_by_the_way(bank, desk):
    person = desk.person()
    [everything] = bank.app.pause("*")
    hold(bank.app)  # after the page with the pause's button was drawn
    held = bank.app.pauses()[1]
    assert (resume(person, held).status_code, len(bank.app.pauses())) == (422, 2)
    assert (resume(person, everything).status_code, bank.app.pauses()) == (200, [held])
    bank.app.pause("*")
    assert (resume(person, held, checked="on").status_code, bank.app.pauses()) == (200, [])


def test_a_held_call_that_awaits_approval_can_be_marked_as_having_happened(bank, desk, start_worker):
    person, refund = desk.person(), bank.refund()
    assert 'value="succeeded"' not in person.get(f"/calls/{refund}").text
    hold(bank.app)
    page = person.get(f"/calls/{refund}").text
    assert "approve it first" in page and 'value="succeeded"' not in page
    person.decide(refund, "approve")
    start_worker(bank.app)
    wait_until(lambda: bank.app.engine.database.run("SELECT 1 FROM executor.jobs WHERE waiting_for IS NOT NULL"))
    page = person.get(f"/calls/{refund}").text
    assert "This call is held" in page and 'value="succeeded"' in page and 'value="failed"' not in page
    assert person.listed("/calls?status=pending&status=awaiting_approval") == [refund]
    person.decide(refund, "succeeded", result='{"refunded": 500}')
    assert (bank.app.outcome(refund).result, bank.effects) == ({"refunded": 500}, [])


@pytest.mark.parametrize("key", [("viewer", "ann"), ("caller", "bot"), ("operator", "ann", "acme")])
def test_only_an_operator_with_no_tenant_pauses_or_resumes(bank, desk, key):
    person, [pause] = desk.person(*key), bank.app.pause("refund", actor="olga", reason="Rival's fraud")
    pages = person.get("/pauses").text + person.get(f"/calls/{bank.refund(tenant='acme')}").text
    assert "tool is paused" in pages and 'action="/pauses"' not in pages
    assert ("olga" in pages or "fraud" in pages) == (key[0] == "viewer")
    assert resume(person, pause).status_code == person.send_form("/pauses", tool="*", reason="x").status_code == 403
    assert bank.app.pauses() == [pause]


def test_markup_in_a_pause_or_a_workers_trouble_stays_text(bank, desk):
    person = desk.person()
    for tool in (MARKUP + "\u202e", "refund"):
        bank.app.pause(tool, actor=MARKUP, reason=MARKUP)
    stalled_worker(bank.app, "host:1", f"Stalled by {MARKUP}")
    for page in map(person.get, ["/pauses", "/tools", f"/calls/{bank.refund()}"]):
        assert MARKUP in text(page) and MARKUP not in page.text and "\u202e" not in page.text
    assert "Stalled by" in person.get("/tools").text


def test_an_unknown_call_says_whether_it_is_still_tried(bank, desk, start_worker):
    @bank.app.tool(effect="idempotent")
    def charge(ctx: ToolContext) -> None:
        raise Unknown("No reply.")

    person, reference = desk.person(), bank.call("charge", {})
    start_worker(bank.app)
    wait_until(lambda: "Tried again with its key attempt" in text(person.get(f"/calls/{reference}")))
    page = text(person.get(f"/calls/{reference}"))
    assert "still trying" in page and "will not be run again" not in page and "still trying" in person.get("/").text

    bank.app.policy.add(principal="*", tool="charge", decision="deny")
    wait_until(lambda: "No more retries" in person.get(f"/calls/{reference}").text)
    page = text(person.get(f"/calls/{reference}"))
    assert "policy no longer allows it" in page and "will not be run again" in page
    assert "still trying" not in page + person.get("/").text
