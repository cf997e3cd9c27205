import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from executor import Client
from tests.formats.wire import SHELL
from tests.support.proposals import chat, responses
from tests.web.service import outcome, problem, serving, submit

REFUND = ("refund", {"order": "A"})


def anthropic_body(arguments, beside=""):
    block = f'{{"type":"tool_use","id":"toolu_1","name":"wire","input":{arguments}{beside}}}'
    response = f'{{"type":"message","role":"assistant","stop_reason":"tool_use","content":[{block}]}}'
    return f'{{"request_id":"r","wait":20,"response":{response}}}'


def strictly(reply):
    return json.loads(reply.content, parse_constant=pytest.fail)


def test_a_repeat_gives_the_same_messages_and_no_second_effect(service, shop):
    caller = service.client()
    first, again = submit(caller, REFUND), submit(caller, REFUND)
    assert (first.status_code, again.status_code) == (200, 200)
    assert first.json()["results"] == [{"role": "tool", "tool_call_id": "call_0", "content": '{"refunded":"A"}'}]
    assert first.json()["messages"] == again.json()["messages"]
    assert [message["role"] for message in first.json()["messages"]] == ["assistant", "tool"]
    assert (outcome(first)["replayed"], outcome(again)["replayed"]) == (False, True)
    assert shop.effects == ["A"]


def test_racing_repeats_have_one_effect(service, shop):
    caller = service.client()
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda _: submit(caller, REFUND), range(32)))
    assert {outcome(reply)["status"] for reply in replies} == {"succeeded"}
    assert shop.effects == ["A"]


def test_a_turn_that_has_not_settled_is_202(service, shop):
    caller = service.client()
    assert submit(caller, ("hold", {}), wait=0).status_code == 202
    assert submit(caller, ("hold", {}), wait=0.05).status_code == 202
    waiting = submit(caller, ("wire", {"amount": 5}), request_id="req-2")
    assert (waiting.status_code, outcome(waiting)["status"]) == (202, "awaiting_approval")
    assert submit(caller, request_id="no-calls").status_code == 200


def test_options_reach_the_engine_and_null_means_left_out(service, shop):
    options = {"turn": 3, "tenant": "acme", "labels": {"ticket": "7"}, "on_failure": "continue", "ordered": None}
    reply = submit(service.client(), ("refuse", {}), REFUND, **options)
    failed, refunded = reply.json()["outcomes"]
    assert (failed["status"], refunded["status"]) == ("failed", "succeeded")
    assert (refunded["turn"], refunded["tenant"], refunded["labels"]) == (3, "acme", {"ticket": "7"})


def test_the_header_and_the_field_name_the_same_request(service, shop):
    caller = service.client()
    submit(caller, REFUND, request_id="req-1")
    for header, field in (("req-1", None), ('"req-1"', None), ("req-1", "req-1")):
        caller.headers["Idempotency-Key"] = header
        assert outcome(submit(caller, REFUND, request_id=field))["replayed"]
    assert problem(submit(caller, REFUND, request_id="req-2")) == (422, "invalid_request")
    accented = caller.post("/v1/turns", json={"response": chat(REFUND)}, headers={b"Idempotency-Key": "é".encode()})
    assert problem(accented) == (422, "invalid_request")
    assert shop.effects == ["A"]


def test_a_response_may_be_text_or_a_list_of_events(service, shop):
    whole = chat(REFUND)
    [call] = whole["choices"][0]["message"]["tool_calls"]
    deltas = [{"delta": {"tool_calls": [call | {"index": 0}]}}, {"delta": {}, "finish_reason": "tool_calls"}]
    chunks = [{"object": "chat.completion.chunk", "choices": [{"index": 0} | delta]} for delta in deltas]
    lines = list(map(json.dumps, chunks))
    events = "".join(f"data: {line}\r\n\r\n" for line in [*lines, "[DONE]"])
    caller = service.client()
    for response in (whole, json.dumps(whole), chunks, "\n".join(lines), events, responses(REFUND)):
        assert outcome(submit(caller, response=response))["status"] == "succeeded"
    assert problem(submit(caller, response=lines[0])) == (422, "incomplete_response")
    assert shop.effects == ["A"]


@pytest.mark.parametrize("padding", [0, 100_000])
def test_what_the_parser_refuses_survives_the_body(service, shop, padding):
    caller = service.client()
    refused = ['{"amount":1,"amount":2}', '{"amount":NaN}', '{"amount":1e999}', '{"amount":0.1234567890123456789012}']
    for number, arguments in enumerate([*refused, '{"amount":"\\ud800"}']):
        body = anthropic_body(arguments).replace('"r"', f'"r{number}"') + " " * padding
        [only] = strictly(caller.post("/v1/turns", content=body))["outcomes"]
        assert (only["status"], only["error"]["code"]) == ("rejected", "invalid_arguments")
    twice = anthropic_body('{"amount":1}', ',"name":"refund"')
    assert problem(caller.post("/v1/turns", content=twice)) == (422, "ambiguous_response")


def test_odd_values_beside_a_call_still_give_json(service, shop):
    caller = service.client()
    for odd in ("NaN", str(10**30), '"\\udc00"', *("[" * depth + "]" * depth for depth in range(900, 1000, 2))):
        reply = caller.post("/v1/turns", content=anthropic_body('{"amount":1}', f',"odd":{odd}'))
        assert reply.status_code in ((202, 413) if odd[0] == "[" else (202,))
        assert b"NaN" not in reply.content


def test_a_body_as_editors_save_it_is_the_same_request(service, shop):
    caller = service.client()
    text = json.dumps({"response": chat(("refund", {"order": "é"})), "request_id": "é", "wait": 20}, indent=2)
    text = text.replace("\n", "\r\n").replace('"\\u00e9"', '"é"') + "\r\n"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert outcome(caller.post("/v1/turns", content=text.encode(encoding)))["status"] == "succeeded"
    assert problem(caller.post("/v1/turns", content=text.encode("cp1252"))) == (400, "unreadable_body")
    surrogate = text.replace('"é"', '"\ud800"').encode("utf-8", "surrogatepass")
    assert problem(caller.post("/v1/turns", content=surrogate)) == (422, "invalid_request")
    assert shop.effects == ["é"]


def test_a_bad_body_is_refused_without_being_quoted(service):
    caller = service.client()
    good = json.dumps(chat(REFUND))
    fields = ['"SECRET":1', '"wait":"SECRET"', '"wait":NaN', '"wait":-1', '"wait":true', '"turn":"SECRET"']
    fields += ['"request_id":"SECRET"', '"context":{"SECRET":1,"SECRET":2}', '"context":{"a":{"SECRET":NaN}}']
    fields += ['"labels":{"a":"SECRET","a":"b"}', '"labels":{"SECRET":1}', '"on_failure":["SECRET"]']
    cases = {f'{{"request_id":"r","response":{good},{field}}}': 422 for field in fields}
    cases |= {"": 400, "SECRET": 400, '{"a":"SECRET"': 400, '["SECRET"]': 422, "[" * 100_000: 413}
    cases |= {f'{{"request_id":"r","response":{value}}}': 422 for value in ("null", "5", '"SECRET"', '{"SECRET":1}')}
    cases[f'{{"response":{good}}}'] = 422
    for body, status in cases.items():
        reply = caller.post("/v1/turns", content=body)
        assert problem(reply)[0] == status, body
        assert "SECRET" not in reply.text
    assert list(service.app.outcomes()) == []


def test_any_json_in_any_field_is_accepted_or_refused_cleanly(service):
    caller = service.client()
    leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
    values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4)
    names = ["response", "request_id", "turn", "tenant", "context", "labels", "ordered", "on_failure", "same_within"]

    @settings(max_examples=150, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(names), values)
    def check(name, value):
        body = {"response": chat(REFUND), "request_id": "r", name: value}
        assert caller.post("/v1/turns", content=json.dumps(body)).status_code in (200, 202, 422)

    check()


@pytest.mark.parametrize(
    "rest",
    [b"Content-Length: 5001\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n1389\r\n" + b" " * 5001 + b"\r\n"],
    ids=["announced", "chunked"],
)
def test_a_long_body_is_refused_before_its_end(make_app, rest):
    with serving(make_app(Client, max_response_bytes=5000)) as service:
        head = f"POST /v1/turns HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {service.secret()}\r\n"
        with socket.create_connection(service.address, timeout=10) as connection:
            connection.sendall(head.encode() + rest)
            assert connection.recv(4096).startswith(b"HTTP/1.1 413")
        body = json.dumps({"response": chat(REFUND), "request_id": "r"})
        caller = service.client()
        assert caller.post("/v1/turns", content=body.ljust(5000)).status_code == 202
        refused = caller.post("/v1/turns", content=body.ljust(5_000_000))
        assert problem(refused) == (413, "limit_exceeded")
        assert "EXECUTOR_MAX_RESPONSE_BYTES" in refused.text


def test_a_stray_field_or_parameter_is_named_unless_it_could_be_a_secret(service):
    caller = service.client()
    assert "named staus" in caller.get("/v1/calls?staus=failed").json()["detail"]
    assert "named wiat" in caller.post("/v1/turns", json={"response": {}, "wiat": 1}).json()["detail"]
    assert "under response" in caller.post("/v1/turns", json=chat(REFUND)).json()["detail"]
    assert "4242" not in caller.post("/v1/turns", json={"sk_live_4242": 1}).text


def test_the_reply_lists_what_the_caller_must_answer(service, shop):
    caller, response = service.client(), responses(REFUND)
    assert submit(caller, ("refund", {"order": "B"})).json()["unanswered"] == []
    response["output"].append(SHELL)
    reply = caller.post("/v1/turns", json={"request_id": "mixed", "wait": 20, "response": response})
    assert (reply.status_code, reply.json()["unanswered"], shop.effects) == (200, [SHELL], ["B", "A"])
