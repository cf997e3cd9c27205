import time

from tests.support.pausing import hold
from tests.web.service import outcome, problem, submit

REFUND = ("refund", {"order": "A"})
PAUSE = {"tool": "ref*", "reason": "Acme's bank is down."}


def test_a_wait_ends_at_a_paused_call_which_runs_after_the_resume(service, shop):
    caller, operator = service.client(), service.client("operator", "olga")
    [pause] = operator.post("/v1/pauses", json=PAUSE).json()["items"]
    assert pause.items() >= (PAUSE | {"actor": "olga", "after_loss": False}).items()
    began, reply = time.monotonic(), submit(caller, REFUND, wait=25)
    assert (reply.status_code, outcome(reply)["status"], shop.effects) == (202, "pending", [])
    assert time.monotonic() - began < 15

    assert operator.post("/v1/pauses/resume", json=PAUSE).json() == {"items": [pause]}
    assert (outcome(submit(caller, REFUND))["status"], shop.effects) == ("succeeded", ["A"])
    assert problem(operator.post("/v1/pauses/resume", json=PAUSE)) == (404, "not_found")


def test_a_bound_key_changes_no_pause_and_reads_no_reason(service):
    service.app.pause(**PAUSE, actor="olga")
    bound = service.client("operator", tenant="rival")
    for path in ("/v1/pauses", "/v1/pauses/resume"):
        assert problem(bound.post(path, json={"tool": "*", "reason": "Mine."})) == (403, "forbidden")
    for client, reason in [(bound, ""), (service.client(), ""), (service.client("viewer"), PAUSE["reason"])]:
        [pause] = client.get("/v1/pauses").json()["items"]
        assert (pause["tool"], pause["reason"], bool(pause["actor"])) == ("ref*", reason, bool(reason))


def test_a_bad_body_pauses_nothing(service):
    operator = service.client("operator")
    for body in ({"tool": "a"}, {"reason": "a"}, PAUSE | {"tool": 5}, PAUSE | {"tool": "\0"}, PAUSE | {"actor": "x"}):
        assert problem(operator.post("/v1/pauses", json=body)) == (422, "invalid_request")
    assert service.app.pauses() == []


def test_a_held_call_is_resolved_and_never_runs(service, shop):
    caller, operator = service.client(), service.client("operator")
    hold(service.app)
    assert [pause["after_loss"] for pause in caller.get("/v1/pauses").json()["items"]] == [True]
    path = f"/v1/calls/{outcome(submit(caller, REFUND))['reference']}/resolve"
    assert operator.post(path, json={"status": "succeeded", "reason": "Seen.", "result": 7}).status_code == 200
    assert operator.post("/v1/pauses/resume", json={"tool": "*", "reason": "Checked."}).status_code == 200
    assert (outcome(submit(caller, REFUND))["result"], shop.effects) == (7, [])
