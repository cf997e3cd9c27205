import json
import socket
import time

import psycopg
import pytest

from executor.errors import InvalidRequest, NotFound
from executor.web import keys
from tests.support.proposals import chat
from tests.web.service import outcome, problem, submit

REFUND = ("refund", {"order": "A"})
WIRE = ("wire", {"amount": 5})
NOBODYS = "op_" + "0" * 32

# With no key, then as a caller, a viewer and an operator.
STATUSES = {
    "POST /v1/turns": (401, 200, 403, 403),
    "GET /v1/calls": (401, 200, 200, 200),
    "GET /v1/calls/{reference}": (401, 200, 200, 200),
    "GET /v1/calls/{reference}/audit": (401, 200, 200, 200),
    "GET /v1/events": (401, 200, 200, 200),
    "GET /v1/tools": (401, 200, 200, 200),
    "POST /v1/calls/{reference}/approve": (401, 403, 403, 200),
    "POST /v1/calls/{reference}/deny": (401, 403, 403, 200),
    "POST /v1/calls/{reference}/cancel": (401, 403, 403, 200),
    "POST /v1/calls/{reference}/resolve": (401, 403, 403, 200),
    "GET /v1/pauses": (401, 200, 200, 200),
    "POST /v1/pauses": (401, 403, 403, 200),
    "POST /v1/pauses/resume": (401, 403, 403, 200),
    "GET /healthz": (200, 200, 200, 200),
    "GET /readyz": (200, 200, 200, 200),
    "GET /metrics": (200, 200, 200, 200),
}


def references(client, path, **query):
    reply = client.get(path, params=query)
    assert reply.status_code == 200, reply.text
    return {item["reference"] for item in reply.json()["items"]}


def test_every_route_with_no_key_and_each_role(service, shop):
    clients = [service.client(role) for role in (None, *keys.ROLES)]
    paths = clients[0].get("/openapi.json").json()["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} == set(STATUSES)
    bodies = {"turns": {"response": chat(), "request_id": "r"}, "resolve": {"reason": "seen", "status": "failed"}}
    bodies |= {last: {"tool": "refund", "reason": "seen"} for last in ("pauses", "resume")}
    for route, expected in STATUSES.items():
        method, path = route.split()
        last = path.rpartition("/")[2]
        call = outcome(submit(clients[1], ("vanish", {}) if last == "resolve" else WIRE, request_id=route))
        body = bodies.get(last, {"reason": "seen"}) if method == "POST" else None
        replies = [client.request(method, path.format(**call), json=body) for client in clients]
        assert tuple(reply.status_code for reply in replies) == expected, route
        assert all(problem(reply) for reply in replies if reply.status_code > 400)


def test_only_a_key_that_may_submit_reaches_mcp(service, shop):
    ask = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    accept = {"accept": "application/json, text/event-stream"}
    replies = [service.client(role).post("/mcp", json=ask, headers=accept) for role in (None, *keys.ROLES)]
    assert [reply.status_code for reply in replies] == [401, 200, 401, 401]
    assert "refund" in replies[1].text


def test_a_wrong_key_is_refused_before_anything_else_is_read(service):
    secret, anyone = service.secret(), service.client(None)
    for header in (secret, f"Basic {secret}", f"Bearer {secret}0", "Bearer exk_" + "0" * 64, "Bearer", b"Bearer \xff"):
        reply = anyone.get("/v1/calls?limit=none", headers={"authorization": header})
        assert problem(reply) == (401, "unauthorized")
        assert reply.headers["www-authenticate"] == "Bearer"
    assert anyone.get("/v1/calls", headers={"authorization": f"bearer  {secret}"}).status_code == 200


def test_a_body_cannot_change_the_principal_or_a_bound_tenant(service, shop):
    caller = service.client(principal="ann", tenant="acme")
    assert problem(submit(caller, REFUND, principal="bob")) == (403, "forbidden")
    assert problem(submit(caller, REFUND, tenant="other")) == (403, "forbidden")
    assert shop.effects == []
    for echoed in ({}, {"principal": "ann", "tenant": "acme"}, {"principal": None, "tenant": None}):
        call = outcome(submit(caller, REFUND, **echoed))
        assert (call["principal"], call["tenant"]) == ("ann", "acme")


@pytest.mark.parametrize(
    ("role", "principal", "tenant"), [("caller", "bob", None), ("caller", "ann", "other"), ("operator", "op", "other")]
)
def test_a_key_learns_nothing_of_calls_outside_its_scope(service, shop, role, principal, tenant):
    ann = service.client(principal="ann", tenant="acme")
    hers = outcome(submit(ann, WIRE, labels={"ticket": "7"}))["reference"]
    neighbour = service.client(principal=principal, tenant=tenant)
    own = outcome(submit(neighbour, WIRE, labels={"ticket": "7"}, tenant=tenant or "acme"))
    assert own["reference"] != hers
    assert not own["replayed"]

    other = service.client(role, principal, tenant)
    searches = [{}, {"principal": "ann"}, {"tenant": "acme"}, {"request_id": "req-1"}, {"label": "ticket=7"}]
    for path in ("/v1/calls", "/v1/events"):
        assert references(other, path) == {own["reference"]}
        assert all(references(other, path, **search) <= {own["reference"]} for search in searches)
    decisions = [f"POST /v1/calls/{{}}/{verb}" for verb in ("approve", "deny", "cancel", "resolve")]
    for route in ("GET /v1/calls/{}", "GET /v1/calls/{}/audit", "GET /v1/calls?cursor={}", *decisions):
        real, absent = (other.request(*route.format(ref).split(), json={"reason": "x"}) for ref in (hers, NOBODYS))
        assert real.status_code in (403, 404, 422), route
        assert real.content == absent.content
    assert service.app.outcome(hers).status == "awaiting_approval"


def test_a_caller_is_not_shown_the_policy_or_tools_that_it_cannot_call(service, shop, app):
    app.policy.add(principal="*", tool="refund", decision="deny", when='principal in ["ann", "bob"]')
    app.policy.add(principal="ann", tool="hold", decision="deny")
    ann, viewer = service.client(principal="ann"), service.client("viewer")
    denied = submit(ann, REFUND)
    audit = f"/v1/calls/{outcome(denied)['reference']}/audit"
    assert "bob" in viewer.get(audit).text
    assert "bob" not in denied.text + ann.get(audit).text + ann.get("/v1/events").text
    assert '"hold"' in viewer.get("/v1/tools").text
    assert '"hold"' not in ann.get("/v1/tools").text + ann.get("/v1/tools?format=chat").text


def test_a_revocation_holds_at_once_even_for_a_request_that_has_begun(service, app):
    key, secret = keys.create(app, principal="ann", role="caller", actor="admin")
    body = json.dumps({"response": chat(REFUND), "request_id": "r"})
    head = f"POST /v1/turns HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {secret}\r\nContent-Length: {len(body)}\r\n"
    anyone, headers = service.client(None), {"authorization": f"Bearer {secret}"}
    with socket.create_connection(service.address, timeout=10) as begun:
        begun.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        assert begun.recv(4096).startswith(b"HTTP/1.1 100")
        assert anyone.get("/v1/calls", headers=headers).status_code == 200
        keys.revoke(app, key.id, actor="admin")
        assert anyone.get("/v1/calls", headers=headers).status_code == 401
        time.sleep(0.1)
        begun.sendall(body.encode())
        assert begun.recv(4096).startswith(b"HTTP/1.1 401")
    assert list(app.outcomes()) == []


def test_keys_are_hashed_listed_and_audited(app, database_url):
    key, secret = keys.create(app, principal="ann", role="viewer", actor="admin", tenant="acme")
    assert keys.authenticate(app, f"{secret}\r\n") == key
    revoked = keys.revoke(app, key.id, actor="auditor")
    assert keys.revoke(app, key.id, actor="late") == revoked
    assert keys.authenticate(app, secret) is None
    assert keys.listing(app) == [revoked]
    assert json.loads(json.dumps(revoked.to_dict()))["revoked_at"]
    trail = [(event.kind, event.actor, event.reason) for event in app.events() if event.code == key.id]
    assert trail == [("key_created", "admin", "viewer ann in acme"), ("key_revoked", "auditor", "viewer ann in acme")]
    with psycopg.connect(database_url) as connection:
        stored = connection.execute("SELECT k::text, e::text FROM executor.api_keys k, executor.events e").fetchall()
    assert secret[4:] not in str(stored)


def test_mistakes_with_keys_are_named_and_quote_no_secret(app):
    for wrong in ({"role": "admin"}, {"principal": " "}, {"tenant": ""}, {"actor": "\0"}):
        with pytest.raises(InvalidRequest, match=next(iter(wrong))):
            keys.create(app, **{"principal": "ann", "role": "caller", "actor": "admin"} | wrong)
    _, secret = keys.create(app, principal="ann", role="caller", actor="admin")
    for name in (secret, "key_" + "0" * 16):
        with pytest.raises(NotFound) as raised:
            keys.revoke(app, name, actor="admin")
        assert secret not in str(raised.value)
