import asyncio
import json
import re
import threading

import pytest

from executor import Client, Executor, arun_loop, convert, formats, run_loop
from executor.calls import Answer, ProposedCall
from executor.errors import InvalidRequest, InvalidResponse, NotFound
from tests.formats import wire
from tests.support.pausing import hold

NAMES = {"request_id": "req-1", "principal": "bot"}
QUESTION = [{"role": "user", "content": "Pay them."}]
every_format = pytest.mark.parametrize("format", wire.FORMATS)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(app, paid):
    app.policy.add(principal="bot", tool="pay", decision="approve", when="args.n > 100")

    # Repeatable, so that only a call's key can keep it from running twice.
    @app.tool(effect="external", repeatable=True)
    def pay(n: int = 0) -> int:
        paid.append(n)
        return n

    return app


def pay(n, call_id="call_0"):
    return (call_id, "pay", f'{{"n":{n}}}')


class Model:
    """Gives each list of calls in turn, and then its final text."""

    def __init__(self, format, *steps, build=wire.whole_text):
        self._responses = iter([*(build(format, *calls) for calls in steps), build(format, text="Done.")])
        self.seen = []

    def __call__(self, messages):
        self.seen.append(messages)
        return next(self._responses)


def in_a_loop(app, model, *arguments, **options):
    async def call_model(messages):
        return model(messages)

    return asyncio.run(arun_loop(app, call_model, *arguments, **options))


both_twins = pytest.mark.parametrize("run", [run_loop, in_a_loop])


@every_format
@both_twins
def test_it_runs_until_final_text_though_ids_restart_and_a_rerun_replays(shop, paid, format, run):
    question = list(QUESTION)
    model = Model(format, [pay(1)], [pay(2)], build=wire.stream)
    result = run(shop, model, question, **NAMES)
    assert (result.stopped, result.text, paid, question) == ("done", "Done.", [1, 2], QUESTION)
    assert [(outcome.turn, outcome.result) for outcome in result.outcomes] == [(0, 1), (1, 2)]
    assert model.seen == [result.messages[:end] for end in (1, 3, 5)]

    again = run(shop, Model(format, [pay(1)], [pay(2)]), question, **NAMES)
    assert (again.messages, paid) == (result.messages, [1, 2])
    assert all(outcome.replayed for outcome in again.outcomes)


@every_format
def test_after_the_step_limit_it_goes_on_with_the_next_number(shop, paid, format):
    model = Model(format, [pay(1, "a"), pay(2, "b")], [pay(3, "a")])
    first = run_loop(shop, model, QUESTION, max_steps=1, **NAMES)
    assert (first.stopped, len(model.seen), paid) == ("max_steps", 1, [1, 2])
    second = run_loop(shop, model, first.messages, **NAMES)
    assert (second.stopped, second.outcomes[0].turn, paid) == ("done", 1, [1, 2, 3])


@every_format
@both_twins
@pytest.mark.parametrize("ids", ["abc", ["", "", ""], "aaa"], ids=["own IDs", "no IDs", "one ID"])
def test_it_stops_for_approval_and_resumes_from_its_messages_alone(shop, paid, format, run, ids):
    model = Model(format, [pay(1)], [pay(n, call_id) for n, call_id in zip((2, 500, 3), ids, strict=True)])
    first = run(shop, model, QUESTION, **NAMES)
    saved = json.loads(json.dumps(first.messages))
    assert (first.stopped, paid) == ("needs_person", [1, 2])
    assert run(shop, model, saved, **NAMES).stopped == "needs_person"
    assert len(model.seen) == 2

    shop.approve(first.outcomes[2].reference, actor="operator", reason="Checked.")
    result = run(shop, model, saved, **NAMES)
    assert (result.stopped, paid) == ("done", [1, 2, 500, 3])
    assert [outcome.reference for outcome in result.outcomes] == [outcome.reference for outcome in first.outcomes[1:]]
    assert "awaiting_approval" not in json.dumps(result.messages)


@every_format
def test_on_resuming_a_refused_call_stays_refused_and_a_denial_reaches_the_model(shop, paid, format):
    model = Model(format, [pay(500, "a"), ("b", "pay", '{"n":1,"n":2}')])
    first = run_loop(shop, model, QUESTION, **NAMES)
    shop.deny(first.outcomes[0].reference, actor="operator", reason="Too much.")
    result = run_loop(shop, model, first.messages, **NAMES)
    assert ([outcome.status for outcome in result.outcomes], paid) == (["denied", "rejected"], [])
    assert "denied" in json.dumps(model.seen[-1])


@pytest.mark.parametrize(("start", "to"), [("responses", "chat"), ("chat", "responses")])
def test_a_paused_conversation_resumes_on_the_other_route(shop, paid, start, to):
    first = run_loop(shop, Model(start, [pay(1)], [pay(2, ""), pay(500, "")]), QUESTION, **NAMES)
    shop.approve(first.outcomes[-1].reference, actor="operator", reason="Checked.")
    result = run_loop(shop, Model(to, [pay(3)]), convert.transcript(first.messages, to=to), **NAMES)
    assert (result.stopped, paid) == ("done", [1, 2, 500, 3])
    assert convert.transcript(result.messages, to=start)[: len(first.messages)] == first.messages


@both_twins
def test_resuming_under_another_request_id_runs_nothing(shop, paid, run):
    first = run(shop, Model("chat", [pay(1, "a"), pay(500, "b")]), QUESTION, **NAMES)
    with pytest.raises(NotFound, match="same request_id"):
        run(shop, Model("chat"), first.messages, request_id="req-2", principal="bot")
    assert paid == [1]


def test_a_slow_call_stops_it_at_the_timeout_and_is_not_run_again(shop, paid):
    release = threading.Event()

    @shop.tool(effect="external", repeatable=True)
    def slow() -> None:
        paid.append("slow")
        release.wait(30)

    model = Model("chat", [("a", "slow", "{}")])
    first = run_loop(shop, model, QUESTION, timeout=0.05, **NAMES)
    release.set()
    assert first.stopped == "timeout"
    assert (run_loop(shop, model, first.messages, **NAMES).stopped, paid) == ("done", ["slow"])


@both_twins
def test_with_the_queue_the_calls_are_left_to_workers(shop, paid, run, start_worker):
    model = Model("chat", [pay(1)])
    first = run(shop, model, QUESTION, queue=True, timeout=0.05, **NAMES)
    assert (first.stopped, first.outcomes[0].status, paid) == ("timeout", "pending", [])
    start_worker(shop)
    assert (run(shop, model, first.messages, queue=True, timeout=30, **NAMES).stopped, paid) == ("done", [1])


@both_twins
def test_a_client_with_no_tools_pauses_and_resumes_through_workers(shop, paid, run, make_app, start_worker):
    start_worker(shop)
    client, model = make_app(Client), Model("gemini", [pay(1, ""), pay(500, ""), pay(2, "")])
    first = run(client, model, QUESTION, timeout=30, **NAMES)
    assert (first.stopped, paid) == ("needs_person", [1])
    client.approve(first.outcomes[1].reference, actor="operator", reason="Checked.")
    assert (run(client, model, first.messages, timeout=30, **NAMES).stopped, paid) == ("done", [1, 500, 2])


@pytest.mark.parametrize("build", [wire.whole, wire.stream])
def test_a_paused_anthropic_turn_is_sent_back_and_not_taken_for_the_answer(shop, build):
    responses = iter([build("anthropic", text="Searching.", ending="pause_turn"), build("anthropic", text="Found.")])
    result = run_loop(shop, lambda messages: next(responses), QUESTION, **NAMES)
    assert (result.stopped, result.text, len(result.messages)) == ("done", "Found.", 3)


def test_a_cut_response_raises_and_runs_nothing(shop, paid):
    with pytest.raises(InvalidResponse, match="length"):
        run_loop(shop, lambda messages: wire.whole("chat", pay(1), ending="length"), QUESTION, **NAMES)
    assert paid == []


@pytest.mark.parametrize(
    ("messages", "options", "named"),
    [
        ("Pay them.", {}, "messages"),
        (QUESTION[0], {}, "messages"),
        (QUESTION, {"max_steps": 0}, "max_steps"),
        (QUESTION, {"turn": 1}, "turn="),
        (QUESTION, {"timeout": -1}, "timeout"),
        (QUESTION, {"request_id": ""}, "request_id"),
        (QUESTION, {"tenent": "a"}, "tenent"),
    ],
)
def test_a_wrong_argument_is_named_before_the_model_is_asked(messages, options, named):
    model = Model("chat")
    with pytest.raises(InvalidRequest, match=named):
        run_loop(Executor(), model, messages, **NAMES | options)
    assert model.seen == []


def test_an_async_model_is_pointed_to_the_async_twin():
    async def call_model(messages):
        return wire.whole("chat", text="Hello")

    with pytest.raises(InvalidRequest, match="arun_loop"):
        run_loop(Executor(), call_model, QUESTION, **NAMES)


def asking(format, *items):
    """A model whose first response holds `items`, and whose second pays 7."""
    responses = iter([wire.envelope(format, list(items)), wire.whole(format, pay(7)), wire.whole(format, text="Done.")])
    return lambda messages: next(responses)


def answer(format, call_id):
    """The application's own answer to a call."""
    call = ProposedCall(call_id, "pay", {}, call_id)
    return formats.messages(format, [], formats.results(format, [Answer(call, '"theirs"', False)]))


@both_twins
@pytest.mark.parametrize(
    ("asked", "reply"),
    [
        (wire.SHELL, {"type": "shell_call_output", "call_id": "s", "output": []}),
        (wire.SHELL | {"type": "local_shell_call"}, {"type": "local_shell_call_output", "id": "sh_1", "output": ""}),
        ({"type": "mcp_approval_request", "id": "m"}, {"type": "mcp_approval_response", "approval_request_id": "m"}),
    ],
)
def test_it_stops_until_the_application_has_answered_its_own_item(shop, paid, run, asked, reply):
    model = asking("responses", asked)
    first = run(shop, model, QUESTION, **NAMES)
    assert (first.stopped, first.unanswered, first.messages) == ("unanswered", [asked], [*QUESTION, asked])
    assert run(shop, model, first.messages, **NAMES) == first
    result = run(shop, model, [*first.messages, reply], **NAMES)
    assert (result.stopped, result.unanswered, paid) == ("done", [], [7])


@every_format
def test_our_calls_beside_the_applications_run_once_and_are_answered_once(shop, paid, format):
    others = [wire.theirs(format, pay(9, call_id)) for call_id in "xy"]
    model = asking(format, others[0], wire.ours(format, pay(1)), others[1])
    first = run_loop(shop, model, QUESTION, **NAMES)
    assert (first.stopped, first.unanswered, paid) == ("unanswered", others, [1])
    second = run_loop(shop, model, first.messages + answer(format, "x"), **NAMES)
    assert (second.stopped, second.unanswered, second.outcomes) == ("unanswered", others[1:], [])
    result = run_loop(shop, model, second.messages + answer(format, "y"), **NAMES)
    assert (result.stopped, paid, result.outcomes[0].turn) == ("done", [1, 7], 1)
    assert json.dumps(result.messages).count("call_0") == 4  # two calls, and an answer to each
    if format in ("anthropic", "gemini"):  # they want one message, in call order
        assert re.findall(r'id": "(\w+)"', json.dumps(result.messages[2])) == ["x", "call_0", "y"]


@every_format
@pytest.mark.parametrize("answers_early", [True, False])
def test_a_response_may_need_both_a_person_and_the_application(shop, paid, format, answers_early):
    other = wire.theirs(format, pay(9, "x"))
    model = asking(format, other, wire.ours(format, pay(1, "")), wire.ours(format, pay(500, "")))
    first = run_loop(shop, model, QUESTION, **NAMES)
    assert (first.stopped, first.unanswered, paid) == ("needs_person", [other], [1])
    shop.approve(first.outcomes[1].reference, actor="operator", reason="Checked.")
    messages = first.messages
    if not answers_early:
        second = run_loop(shop, model, messages, **NAMES)
        assert (second.stopped, second.unanswered) == ("unanswered", [other])
        messages = second.messages
    result = run_loop(shop, model, messages + answer(format, "x"), **NAMES)
    assert (result.stopped, paid) == ("done", [1, 500, 7])
    assert len(re.findall("function_call_output|tool_call_id|tool_result|functionResponse", str(result.messages))) == 4


def provider_made(call_id):
    """A call that the provider ran itself, and its result."""
    result = {"type": "function_call_output", "call_id": call_id, "output": "9"}
    return [wire.ours("responses", pay(9, call_id)), result]


@both_twins
@pytest.mark.parametrize("ids", ["ab", ["", ""]], ids=["own IDs", "no IDs"])
@pytest.mark.parametrize("layout", ["pab", "apb", "abp", "abpm", "paqb", "paqbr"])
def test_a_pause_resumes_though_the_provider_wrote_results_into_its_output(shop, paid, run, ids, layout):
    parts = {name: provider_made(name) for name in "pqr"} | {"m": [wire.said("responses", "One moment.")]}
    parts |= {name: [wire.ours("responses", pay(n, id_))] for name, n, id_ in zip("ab", (2, 500), ids, strict=True)}
    earlier = run(shop, Model("responses", [pay(1)]), QUESTION, max_steps=1, **NAMES)
    model = asking("responses", *(item for name in layout for item in parts[name]))
    first = run(shop, model, earlier.messages, **NAMES)
    assert (first.stopped, paid) == ("needs_person", [1, 2])
    assert run(shop, model, first.messages, **NAMES).stopped == "needs_person"
    with pytest.raises(NotFound, match="same request_id"):
        run(shop, model, first.messages, request_id="req-2", principal="bot")

    shop.approve(first.outcomes[1].reference, actor="operator", reason="Checked.")
    result = run(shop, model, first.messages, **NAMES)
    assert (result.stopped, paid) == ("done", [1, 2, 500, 7])
    asked, answered = (
        sorted(item["call_id"] for item in result.messages if item.get("type") == kind)
        for kind in ("function_call", "function_call_output")
    )
    assert asked == answered


@pytest.mark.parametrize("ours", [[], [wire.ours("responses", pay(1))]], ids=["alone", "with ours"])
def test_a_result_that_the_provider_wrote_does_not_hide_the_applications_item(shop, paid, ours):
    model = asking("responses", wire.SHELL, *provider_made("p"), *ours, wire.said("responses", "One moment."))
    first = run_loop(shop, model, QUESTION, **NAMES)
    second = run_loop(shop, model, first.messages, **NAMES)
    assert (second.stopped, second.unanswered, second.messages) == ("unanswered", [wire.SHELL], first.messages)
    reply = {"type": "shell_call_output", "call_id": "s", "output": []}
    assert run_loop(shop, model, [*second.messages, reply], **NAMES).stopped == "done"
    assert paid == [1] * len(ours) + [7]


@pytest.mark.parametrize("call_id", ["call_0", "other"])
def test_a_call_that_was_never_made_is_not_taken_for_part_of_the_turn_before(shop, paid, call_id):
    first = run_loop(shop, Model("responses", [pay(1)]), QUESTION, max_steps=1, **NAMES)
    with pytest.raises(NotFound, match="never made"):
        run_loop(shop, Model("responses"), [*first.messages, wire.ours("responses", pay(2, call_id))], **NAMES)
    assert paid == [1]


def test_a_declined_call_is_not_paid_before_or_after_a_pause(shop, paid):
    declined, *later = (wire.ours("anthropic", pay(n, "")) for n in (12, 1, 500))
    model = asking("anthropic", declined, wire.FALLBACK, *later)
    first = run_loop(shop, model, QUESTION, **NAMES)
    shop.approve(first.outcomes[1].reference, actor="operator", reason="Checked.")
    assert (run_loop(shop, model, first.messages, **NAMES).stopped, paid) == ("done", [1, 500, 7])


def test_a_turn_picked_up_later_has_its_callers_and_knows_what_was_unanswered(shop, make_app):
    call = wire.ours("responses", pay(1)) | {"caller": {"type": "program", "caller_id": "custom unnamed"}}
    turn = shop.execute(wire.envelope("responses", [wire.SHELL, call]), **NAMES)
    later = make_app(Client).turn(**NAMES)
    assert (turn.unanswered, later.unanswered) == ([wire.SHELL], [{"type": "shell_call", "id": "s"}])
    assert later.results == turn.results and later.results[0]["caller"] == later.messages[0]["caller"] == call["caller"]


@both_twins
@pytest.mark.parametrize("queue", [False, True])
@pytest.mark.parametrize("stop", [lambda app: app.pause("pay"), hold], ids=["pause", "hold"])
def test_it_stops_at_a_paused_call_and_goes_on_after_a_resume(shop, paid, start_worker, run, queue, stop):
    if queue:
        start_worker(shop)
    stop(shop)
    model = Model("chat", [pay(1), pay(2, "call_1")])
    first = run(shop, model, QUESTION, queue=queue, **NAMES)
    assert (first.stopped, paid) == ("paused", [])
    assert run(shop, model, first.messages, queue=queue, timeout=60, **NAMES).stopped == "paused"
    shop.resume("*")
    assert (run(shop, model, first.messages, queue=queue, **NAMES).stopped, paid) == ("done", [1, 2])
    assert len(model.seen) == 2


def test_an_approval_that_can_be_given_meanwhile_is_named_before_a_pause(shop):
    shop.tool(effect="external", name="ship")(lambda: None)
    shop.pause("ship")
    model = Model("chat", [("call_1", "ship", "{}"), pay(500)])
    assert run_loop(shop, model, QUESTION, ordered=False, **NAMES).stopped == "needs_person"
