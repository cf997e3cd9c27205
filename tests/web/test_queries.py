from datetime import UTC, datetime, timedelta

from tests.web.service import outcome, problem, submit


def refunds(count):
    return [("refund", {"order": str(number)}) for number in range(count)]


def test_pages_hold_each_call_once_in_either_order(service, shop):
    caller = service.client()
    made = [outcome(submit(caller, *refunds(1), request_id=str(number)))["reference"] for number in range(7)]
    for newest_first in (False, True):
        seen, query = [], {"limit": 3, "newest_first": newest_first}
        while query.get("cursor", True):
            page = caller.get("/v1/calls", params=query).json()
            seen += [item["reference"] for item in page["items"]]
            query["cursor"] = page["cursor"]
        assert seen == (made[::-1] if newest_first else made)


def test_the_feed_goes_on_from_its_cursor(service, shop):
    submit(service.client(), *refunds(3))
    viewer = service.client("viewer")
    seen, after = [], 0
    while (page := viewer.get("/v1/events", params={"after": after, "limit": 4}).json())["items"]:
        seen, after = seen + page["items"], page["cursor"]
    assert page["cursor"] == after
    assert seen == [event.to_dict() for event in service.app.events()]
    assert len(seen) > 8


def test_filters_narrow_the_calls(service, shop):
    caller, viewer = service.client(), service.client("viewer")
    submit(caller, ("refund", {"order": "A", "password": "hunter2"}), labels={"a": "1=1", "b": "2"}, turn=4)
    submit(caller, ("refuse", {}), request_id="req-2", labels={"a": "1=1"}, tenant="acme")
    soon = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    both = ["refund", "refuse"]
    for query, tools in {
        "status=failed": ["refuse"],
        "status=failed&status=succeeded": both,
        "label=a=1=1": both,
        "label=a=1=1&label=b=2": ["refund"],
        "label=b=3&label=b=2": [],
        "request_id=req-2": ["refuse"],
        "tenant=acme": ["refuse"],
        "tool=refund&turn=4&principal=a-caller": ["refund"],
        f"since={soon}": [],
        f"until={soon}": both,
    }.items():
        reply = viewer.get(f"/v1/calls?{query}")
        assert [item["tool"] for item in reply.json()["items"]] == tools, query
        assert "hunter2" not in reply.text


def test_a_bad_query_is_refused_without_being_quoted(service):
    viewer = service.client("viewer")
    names = ("status", "limit", "label", "since", "cursor", "turn", "newest_first")
    others = ("SECRET=1", "tool=SECRET&tool=b", "tool=SECRET%00", "limit=101", "since=2027-01-01T00:00:00")
    for query in (*(f"{name}=SECRET" for name in names), *others):
        reply = viewer.get(f"/v1/calls?{query}")
        assert problem(reply) == (422, "invalid_request"), query
        assert "SECRET" not in reply.text
    for path in ("/v1/calls/SECRET", "/v1/SECRET"):
        assert problem(viewer.get(path)) == (404, "not_found")
        assert "SECRET" not in viewer.get(path).text
    assert problem(viewer.delete("/v1/calls")) == (405, "method_not_allowed")


def test_tools_come_plain_or_in_a_providers_format(service, shop, app):
    caller = service.client()
    refund = caller.get("/v1/tools").json()["items"][0]
    assert (refund["name"], refund["description"], refund["effect"]) == ("refund", "Refund an order.", "external")
    for format in ("responses", "chat", "anthropic", "gemini"):
        assert caller.get(f"/v1/tools?format={format}").json()["items"] == app.definitions(format)


def test_a_call_and_its_trail_are_those_of_the_python_client(service, shop):
    caller = service.client()
    reference = outcome(submit(caller, *refunds(1)))["reference"]
    assert caller.get(f"/v1/calls/{reference}").json() == service.app.outcome(reference).to_dict()
    trail = service.client("viewer").get(f"/v1/calls/{reference}/audit").json()["items"]
    assert trail == [event.to_dict() for event in service.app.audit(reference)]


def test_the_ends_of_each_range_are_answered(service, shop):
    submit(service.client(), *refunds(1))
    viewer = service.client("viewer")
    first, last = "0001-01-01T00:00:00%2B23:59", "9999-12-31T23:59:59-23:59"
    for path in ("/v1/calls", "/v1/events"):
        assert viewer.get(f"{path}?since={first}&until={last}").json()["items"]
        for query in (f"since={last}", f"until={first}", f"turn={2**63 - 1}"):
            assert viewer.get(f"{path}?{query}").json()["items"] == []
    assert viewer.get(f"/v1/events?after={2**63 - 1}").json()["items"] == []
