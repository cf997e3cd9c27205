"""What holds in every framework, in blocking and `async` runs."""

import json
import threading

import pytest
from pydantic import BaseModel

from executor import Client
from executor.errors import ConfigurationError, InvalidRequest
from tests.integrations.agents_under_test import OpenAIAgents
from tests.support.pausing import hold

ORDER = {"order_id": "A", "cents": 500}
REFUND = [("call_1", "refund", ORDER)]
DECISION = {"actor": "operator", "reason": "Checked."}


def hold_refunds(shop):
    shop.policy.add(principal="*", tool="refund", decision="approve", when="args.cents > 100")


def test_a_retried_run_pays_twice_without_us_and_once_with_us(agent, shop, paid):
    def fail_and_retry():
        with pytest.raises(ConnectionError):
            agent.run("req-1", REFUND, ConnectionError("The model went away."))
        agent.run("req-1", [("call_2", "refund", ORDER)])

    def refund(order_id: str, cents: int) -> str:
        """Refund an order."""
        paid.append((order_id, cents))
        return json.dumps({"refunded": cents})

    agent.plain(refund)
    fail_and_retry()
    assert paid == [("A", 500)] * 2

    paid.clear()
    agent.guarded(shop)
    fail_and_retry()
    assert paid == [("A", 500)]
    [answer] = agent.answers
    assert (answer["status"], answer["result"]) == ("duplicate", {"refunded": 500, "api_key": "[REDACTED]"})
    assert [one.call_id for one in shop.outcomes(request_id="req-1")] == ["call_1", "call_2"]


def test_a_repeated_call_is_replayed_and_a_separate_request_runs(guarded, paid):
    for request_id, payments in [("req-1", 1), ("req-1", 1), ("req-2", 2)]:
        guarded.run(request_id, REFUND)
        assert (guarded.answers[0]["refunded"], len(paid)) == (500, payments)
    assert guarded.shown["refund"]["properties"].keys() == {"order_id", "cents"}


def test_a_held_call_pauses_the_run_until_the_ledger_approves_it(guarded, shop, paid):
    hold_refunds(shop)
    guarded.run("req-1", [*REFUND, ("call_2", "refund", {"order_id": "B"})])
    assert guarded.paused
    guarded.resume()
    assert (guarded.paused, paid) == (True, [])

    [held] = shop.outcomes(status="awaiting_approval")
    shop.approve(held.reference, **DECISION)
    guarded.resume()
    assert (guarded.paused, paid) == (False, [("A", 500), ("B", 100)])
    assert [answer["refunded"] for answer in guarded.answers] == [500, 100]
    assert len(list(shop.outcomes())) == 2


def test_a_paused_tool_interrupts_the_run_until_it_is_resumed(guarded, shop, paid, executor_ledger):
    operator = executor_ledger.use(Client())
    operator.pause("refund")
    guarded.run("req-1", [*REFUND, ("call_2", "count_refunds", {})])
    assert guarded.paused
    guarded.resume()
    assert (guarded.paused, paid) == (True, [])

    operator.resume("refund")
    guarded.resume()
    assert (guarded.paused, paid) == (False, [("A", 500)])
    assert (guarded.answers[0]["refunded"], guarded.answers[1]) == (500, 1)


def test_a_hold_lets_reads_by_and_says_that_there_is_nothing_to_approve(agent, shop, paid):
    hold(shop)
    agent.guarded(shop)
    agent.run("req-1", [("call_0", "count_refunds", {})], REFUND)
    assert (agent.paused, agent.answers) == (True, [0])
    [held] = shop.outcomes(status="pending")
    if isinstance(agent, OpenAIAgents):
        agent.resume()
        assert agent.waiting == [held]
    else:
        result = agent.result
        shown = result["__interrupt__"][0].value if isinstance(result, dict) else result.output.metadata["call_1"]
        assert shown == {"reference": held.reference, "tool": "refund", "arguments": ORDER, "paused": True}

    shop.resolve(held.reference, status="succeeded", result="before the restore", **DECISION)
    agent.resume()
    assert (agent.paused, agent.answers, paid) == (False, [0, "before the restore"], [])


def test_without_interruptions_the_model_is_told_that_a_paused_call_is_pending(agent, shop, paid):
    shop.pause("refund")
    agent.guarded(shop, pause=False, timeout=None)
    agent.run("req-1", REFUND)
    assert (agent.paused, agent.answers[0]["status"], paid) == (False, "pending", [])


def test_a_denial_in_the_ledger_reaches_the_model(agent, shop, paid):
    hold_refunds(shop)
    agent.guarded(shop)
    agent.run("req-1", REFUND)
    shop.deny(next(shop.outcomes()).reference, **DECISION)
    agent.resume()
    assert (agent.paused, agent.answers[0]["status"], paid) == (False, "denied", [])


def test_the_frameworks_own_approval_runs_nothing(agent, shop, paid):
    hold_refunds(shop)
    agent.guarded(shop)
    agent.run("req-1", REFUND)
    agent.resume(insisting=True)
    assert ([one.status for one in shop.outcomes()], paid) == (["awaiting_approval"], [])
    assert agent.paused or agent.answers[0]["status"] == "awaiting_approval"


def test_without_pauses_the_model_is_told_that_a_person_must_approve(agent, shop, paid):
    hold_refunds(shop)
    agent.guarded(shop, pause=False)
    agent.run("req-1", REFUND)
    assert (agent.paused, agent.answers[0]["status"], paid) == (False, "awaiting_approval", [])


def test_arguments_reach_our_validation_unrepaired(agent, shop, paid):
    texts = [
        '{"order_id": "A", "cents": "500"}',
        '{"order_id": "A", "cents": true}',
        '{"order_id": "A", "cents": 5, "cents": 500}',
        '{"order_id": "A", "cents": 5.00000000000000000001}',
        '{"order_id": "A", "extra": 1}',
        '{"order_id": "A", "cents": 12',
    ]
    agent.guarded(shop)
    agent.run("req-1", [(f"call_{at}", "refund", text) for at, text in enumerate(texts)])
    if isinstance(agent, OpenAIAgents):  # the SDK pauses by itself on text that it cannot read
        agent.resume()
    assert [answer["status"] for answer in agent.answers] == ["rejected"] * len(texts)
    assert ([one.status for one in shop.outcomes()], paid) == (["rejected"] * len(texts), [])


def test_parallel_calls_get_their_own_answers_and_equal_ones_run_once(guarded, paid):
    orders = [{"order_id": "A", "cents": 1}, {"order_id": "A", "cents": 1}, {"order_id": "B", "cents": 2}]
    guarded.run("req-1", [(f"call_{at}", "refund", order) for at, order in enumerate(orders)])
    assert [answer.get("result", answer)["refunded"] for answer in guarded.answers] == [1, 1, 2]
    assert sorted(paid) == [("A", 1), ("B", 2)]


def test_reads_run_side_by_side_whatever_their_arguments_are_called(agent, shop):
    both = threading.Barrier(2, timeout=10)

    @shop.tool(effect="read", attempts=1)
    def echo(config: int, runtime: int, run_manager: int, self: int, arguments: int):
        both.wait()
        return [config, runtime, run_manager, self, arguments]

    arguments = {"config": 1, "runtime": 2, "run_manager": 3, "self": 4, "arguments": 5}
    agent.guarded(shop, only=["echo"])
    agent.run("req-1", [("call_1", "echo", arguments), ("call_2", "echo", arguments)])
    assert (agent.answers, list(agent.shown)) == ([[1, 2, 3, 4, 5]] * 2, ["echo"])


def test_nested_optional_and_free_form_schemas_are_accepted(agent, shop):
    class Node(BaseModel):
        name: str
        children: list["Node"] = []

    @shop.tool(effect="read")
    def walk(tree: Node, depth: int | None = None):
        return tree.children[0].name

    @shop.tool(effect="read")
    def tag(tags: dict[str, str]):
        return tags

    agent.guarded(shop)
    tree = {"name": "a", "children": [{"name": "b", "children": None}]}
    agent.run("req-1", [("call_1", "walk", {"tree": tree, "depth": None}), ("call_2", "tag", {"tags": {"a": "b"}})])
    assert agent.answers == ["b", {"a": "b"}]


def test_facts_about_the_asker_reach_the_ledger(agent, shop):
    shop.policy.add(principal="*", tool="*", decision="deny", when="context.customer != 'c1'")
    agent.guarded(
        shop, principal=lambda run: "p", tenant="t", context=lambda run: {"customer": "c1"}, labels={"a": "b"}
    )
    agent.run("req-1", REFUND)
    [one] = shop.outcomes()
    assert (one.status, one.principal, one.tenant, one.labels) == ("succeeded", "p", "t", {"a": "b"})


def test_with_no_worker_the_model_is_told_not_to_call_again(agent, shop, paid):
    agent.guarded(shop, via_queue=True, timeout=0.1)
    agent.run("req-1", REFUND)
    assert (agent.answers[0]["status"], paid) == ("pending", [])


def test_a_run_with_no_request_id_runs_nothing(agent, shop, paid):
    agent.guarded(shop)
    with pytest.raises(Exception, match="request_id is missing"):
        agent.run(None, REFUND)
    assert paid == []


def test_wrong_options_are_refused_when_the_tools_are_made(kind, shop, executor_ledger):
    agent = kind(asynchronous=False)
    for options, message in [
        ({"principal": None}, "principal= is missing"),
        ({"only": ["refnud"]}, "'refnud', which is no tool"),
        ({"tennant": "t"}, "no option 'tennant'"),
        ({"timeout": "5"}, "timeout must be a number"),
    ]:
        with pytest.raises(InvalidRequest, match=message):
            agent.guarded(shop, **options)
    with pytest.raises(ConfigurationError, match="no worker has published any"):
        agent.guarded(executor_ledger.use(Client()))
