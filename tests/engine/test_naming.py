"""Calls that come with no ID."""

import pytest

from executor import Client
from executor.errors import InvalidResponse

WHO = {"request_id": "req", "principal": "bot"}


def gemini(*names, id_=None):
    content = {"role": "model", "parts": [{"functionCall": {"name": name, "args": {}}} for name in names]}
    return {"candidates": [{"content": content, "finishReason": "STOP"}]} | ({"responseId": id_} if id_ else {})


def chat(*names, id_=None):
    calls = [{"id": "", "type": "function", "function": {"name": name, "arguments": "{}"}} for name in names]
    return {"id": id_, "choices": [{"message": {"role": "assistant", "tool_calls": calls}, "finish_reason": "stop"}]}


@pytest.fixture
def done(app):
    done = []

    def declare(name, **options):
        app.tool(name=name, **options)(lambda: done.append(name) or len(done))

    declare("poll", effect="read")
    declare("pay", effect="external")
    declare("lock", effect="idempotent", repeatable=True)
    declare("unlock", effect="idempotent", repeatable=True)
    return done


@pytest.fixture(params=["execute", "queue"])
def run(request, app, done, make_app, start_worker):
    if request.param == "execute":
        return lambda response, **more: app.execute(response, **WHO, **more)
    start_worker(app)
    client = make_app(Client)
    return lambda response, **more: client.submit(response, **WHO, **more).wait(20)


@pytest.mark.parametrize("response", [gemini, chat])
def test_each_response_is_its_own_and_replays(run, done, response):
    responses = [response("poll", "lock", id_=id_) for id_ in "abc"]
    first = [run(one).results for one in responses]
    assert [run(one).results for one in responses] == first
    assert done == ["poll", "lock"] * 3


def test_an_effect_in_a_new_response_is_a_duplicate_and_another_call_no_conflict(run, done):
    statuses = [
        run(gemini(name, id_=id_)).outcomes[0].status for name, id_ in zip(["pay", "pay", "lock"], "abb", strict=True)
    ]
    assert (statuses, done) == (["succeeded", "duplicate", "succeeded"], ["pay", "lock"])


def test_a_turn_number_names_the_response_by_itself(run, done):
    assert [run(gemini("lock", id_=id_), turn=0).outcomes[0].replayed for id_ in "ab"] == [False, True]


@pytest.mark.parametrize("response", [gemini, chat])
def test_the_models_own_output_replays_the_response_that_it_came_in(run, done, response):
    turn = run(response("lock", "pay", id_="a"))
    assert (run(turn.messages[0]).results, done) == (turn.results, ["lock", "pay"])


@pytest.mark.parametrize("beside", [[], ["lock"]])
def test_with_no_id_at_all_a_poll_is_fresh(run, done, beside):
    assert len({run(gemini(*beside, "poll")).outcomes[-1].result for _ in range(3)}) == 3
    assert done == [*beside, "poll", "poll", "poll"]


@pytest.mark.parametrize("other", ["unlock", "poll"])
def test_with_no_id_at_all_an_effect_replays_until_another_call_has_come(run, done, other):
    assert run(gemini("lock")).results == run(gemini("lock")).results
    run(gemini(other))
    with pytest.raises(InvalidResponse, match="turn="):
        run(gemini("lock"))
    assert done == ["lock", other]


def test_with_no_id_at_all_an_approved_read_is_collected(app, run, done):
    app.policy.add(principal="*", tool="poll", decision="approve")
    app.approve(run(gemini("poll")).references[0], actor="ops", reason="fine")
    assert (run(gemini("poll")).outcomes[0].result, done) == (1, ["poll"])


def test_with_no_id_at_all_an_open_call_does_not_excuse_an_old_answer(app, run, done):
    app.policy.add(principal="*", tool="pay", decision="approve")
    run(gemini("lock", "pay")), run(gemini("unlock"))
    with pytest.raises(InvalidResponse, match="turn="):
        run(gemini("lock", "pay"))
