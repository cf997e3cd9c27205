import pytest

from tests.web.service import outcome, problem, submit

WIRE = ("wire", {"amount": 5})


@pytest.mark.parametrize(
    ("verb", "status", "effects"), [("approve", "succeeded", [5]), ("deny", "denied", []), ("cancel", "skipped", [])]
)
def test_a_decision_is_taken_once_under_the_keys_name(service, shop, verb, status, effects):
    caller, operator = service.client(), service.client("operator", "olga")
    reference = outcome(submit(caller, WIRE))["reference"]
    path = f"/v1/calls/{reference}/{verb}"
    for body in ({}, {"reason": " "}, {"reason": "fine", "actor": "someone"}):
        assert problem(operator.post(path, json=body)) == (422, "invalid_request")
    assert operator.post(path, json={"reason": "fine"}).status_code == 200
    assert outcome(submit(caller, WIRE))["status"] == status
    assert problem(operator.post(path, json={"reason": "again"})) == (409, "wrong_state")
    assert [event.actor for event in service.app.audit(reference) if event.reason == "fine"] == ["olga"]
    assert shop.effects == effects


def test_nobody_approves_their_own_call(service, shop):
    reference = outcome(submit(service.client(principal="ann"), WIRE))["reference"]
    reply = service.client("operator", "ann").post(f"/v1/calls/{reference}/approve", json={"reason": "mine"})
    assert problem(reply) == (403, "forbidden")


def test_a_resolved_result_is_stored_as_written_or_refused(service, shop):
    caller, operator = service.client(), service.client("operator")
    path = f"/v1/calls/{outcome(submit(caller, ('vanish', {})))['reference']}/resolve"
    body = '{{"status":"succeeded","reason":"on the statement","result":{}}}'.format
    for result in ("NaN", '{"a":1,"a":2}', '[{"a":1,"a":2}]', "0.1234567890123456789012"):
        assert problem(operator.post(path, content=body(result))) == (422, "invalid_request")
    assert problem(operator.post(path, json={"reason": "no status"})) == (422, "invalid_request")
    assert operator.post(path, content=body(f'{{"id":{2**70}}}')).json()["status"] == "succeeded"
    assert outcome(submit(caller, ("vanish", {})))["result"] == {"id": 2**70}
