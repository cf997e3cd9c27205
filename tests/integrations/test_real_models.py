"""Each framework's own model classes, reading what a provider sends."""

import asyncio
import json

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from executor.integrations import langgraph, openai_agents
from executor.integrations.pydantic_ai import toolset
from tests.integrations.providers import FALLBACK, GOOD, Provider, call
from tests.integrations.test_order import DECISION, OPTIONS, orders

pytestmark = pytest.mark.filterwarnings(
    "ignore:Handling of this content block", "ignore:Pydantic serializer", "ignore:.*v3"
)
PLACE = {"api_key": "none", "base_url": "http://provider.invalid", "max_retries": 0}


async def with_openai_agents(shop, provider, streamed, tools=None):
    kind = agents.OpenAIChatCompletionsModel if provider.api == "chat" else agents.OpenAIResponsesModel
    model = kind("m", openai.AsyncOpenAI(http_client=provider.async_client, **PLACE))
    agent = agents.Agent(name="Support", model=model, tools=tools or openai_agents.tools(shop, **OPTIONS))
    start = "Go"
    while True:
        if streamed:
            result = agents.Runner.run_streamed(agent, start)
            async for _ in result.stream_events():
                pass
        else:
            result = await agents.Runner.run(agent, start)
        if not result.interruptions:
            return
        start = await agents.RunState.from_string(agent, result.to_state().to_string())
        for held in await openai_agents.arelease(start, None):
            await shop.aapprove(held.reference, **DECISION)
        assert await openai_agents.arelease(start, None) == []


async def with_pydantic_ai(shop, provider, streamed):
    if provider.api == "anthropic":
        client = anthropic.AsyncAnthropic(http_client=provider.async_client, **PLACE)
        model = AnthropicModel("m", provider=AnthropicProvider(anthropic_client=client))
    else:
        client = openai.AsyncOpenAI(http_client=provider.async_client, **PLACE)
        kind = OpenAIChatModel if provider.api == "chat" else OpenAIResponsesModel
        model = kind("m", provider=OpenAIProvider(openai_client=client))

    async def watch(ctx, events):
        async for _ in events:
            pass

    agent = pydantic_ai.Agent(model, toolsets=[toolset(shop, **OPTIONS)], model_settings={"max_tokens": 100})
    await agent.run("Go", event_stream_handler=watch if streamed else None)


async def with_langgraph(shop, provider, streamed, events=False, **more):
    more |= {"model": "m", "http_client": provider.client, "http_async_client": provider.async_client} | PLACE
    if provider.api == "anthropic":
        model = pytest.importorskip("langchain_anthropic").ChatAnthropic(**more)
    else:
        model = pytest.importorskip("langchain_openai").ChatOpenAI(use_responses_api=provider.api != "chat", **more)
    tools = langgraph.tools(shop, **OPTIONS)

    async def respond(state):
        return {"messages": [await model.bind_tools(tools).ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node("model", respond).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    if events and streamed:
        stream = await graph.compile().astream_events({"messages": ["Go"]}, version="v3")
    else:
        stream = graph.compile().astream({"messages": ["Go"]}, stream_mode="messages" if streamed else "values")
    async for _ in stream:
        pass


async def with_standard_blocks(shop, provider, streamed):
    await with_langgraph(shop, provider, streamed, output_version="v1", require_finish_signal=False)


async def with_event_protocol(shop, provider, streamed):
    await with_langgraph(shop, provider, streamed, events=True)


RUNNERS = [with_openai_agents, with_pydantic_ai, with_langgraph, with_standard_blocks, with_event_protocol]
either_way = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


def cases(*rows):
    """Each row begins with an API, and is tried in every framework that speaks it."""
    return [(run, *row) for run in RUNNERS for row in rows if (run, row[0]) != (with_openai_agents, "anthropic")]


def refused(work):
    """By us or by the framework itself, but never because the stand-in is wrong."""
    with pytest.raises(Exception, match=r"(?i)incomplete|finish.(reason|signal)|final response|content.filter|token"):
        asyncio.run(work)


@either_way
@pytest.mark.parametrize(("run", "api"), cases(*zip(GOOD)))
def test_whole_responses_run_in_order_stop_and_poll(shop, paid, run, api, streamed):
    poll = call("call_0", name="count_refunds", input={})
    first = [call("call_1", "slow"), call("call_2", "B"), call("call_3", "closed"), call("call_4", "D")]
    provider = Provider(api, *[(blocks, GOOD[api]) for blocks in ([poll], first, [poll])])
    asyncio.run(run(shop, provider, streamed))
    assert orders(paid) == ["slow", "B"]
    assert [one.result for one in shop.outcomes(tool="count_refunds")] == [0, 2]
    assert "skipped" in json.dumps(provider.request)


@either_way
@pytest.mark.parametrize(
    ("run", "api", "ending"),
    cases(
        ("chat", "length"),
        ("chat", "content_filter"),
        ("chat", "guardrail_intervened"),
        ("responses", "incomplete"),
        ("anthropic", "max_tokens"),
        ("anthropic", "refusal"),
    ),
)
def test_a_response_that_ended_badly_runs_nothing(shop, paid, run, api, ending, streamed):
    refused(run(shop, Provider(api, ([call("call_0", "A")], ending)), streamed))
    assert (paid, list(shop.outcomes())) == ([], [])


@pytest.mark.parametrize(("run", "api"), cases(*zip(GOOD)))
def test_a_stream_that_stops_runs_nothing(shop, paid, run, api):
    refused(run(shop, Provider(api, ([call("call_0", "A")], None)), True))
    assert paid == []


@pytest.mark.parametrize(("run", "api"), cases(["anthropic"]))
def test_a_block_that_was_cut_runs_nothing(shop, paid, run, api):
    refused(run(shop, Provider(api, ([call("call_0", "A", incomplete=True)], "tool_use")), True))
    assert paid == []


@either_way
@pytest.mark.parametrize(("run", "api"), cases(["anthropic"]))
def test_a_declined_models_call_does_not_run_or_stop_the_next_models(shop, paid, run, api, streamed):
    asyncio.run(run(shop, Provider(api, ([call("a", "A"), FALLBACK, call("b", "B")], "tool_use")), streamed))
    assert (orders(paid), [one.error.code for one in shop.outcomes(status="rejected")]) == (["B"], ["declined"])


@either_way
@pytest.mark.parametrize(("run", "api", "field"), cases(("responses", "namespace"), ("anthropic", "toolset_name")))
def test_a_call_to_someone_elses_tool_does_not_run_ours(shop, paid, run, api, field, streamed):
    work = run(shop, Provider(api, ([call("a", "A", **{field: "sandbox"}), call("b", "B")], GOOD[api])), streamed)
    if run is with_openai_agents:
        with pytest.raises(agents.ModelBehaviorError, match="not found"):
            asyncio.run(work)
        assert paid == []
    else:
        asyncio.run(work)
        assert orders(paid) == ["B"]


def test_openai_agents_runs_our_tools_in_a_namespace_that_the_application_declared(shop, paid):
    tools = agents.tool_namespace(name="shop", description="Ours.", tools=openai_agents.tools(shop, **OPTIONS))
    calls = [call(order, order, namespace="shop") for order in ("A", "closed", "C")]
    asyncio.run(with_openai_agents(shop, Provider("responses", (calls, "completed")), False, tools))
    assert orders(paid) == ["A"]


@either_way
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_openai_agents_knows_a_response_again_after_its_state_was_saved(shop, paid, api, streamed):
    shop.policy.add(principal="*", tool="refund", decision="approve")
    replies = [([call("call_0", first), call("call_1", second)], GOOD[api]) for first, second in ("AB", "CD")]
    asyncio.run(with_openai_agents(shop, Provider(api, *replies), streamed))
    assert (orders(paid), len({one.turn for one in shop.outcomes()})) == (["A", "B", "C", "D"], 2)


@either_way
def test_openai_agents_leaves_a_cut_call_to_another_tool_alone(shop, paid, streamed):
    own = agents.function_tool(lambda: paid.append(("own", 0)), name_override="own")
    provider = Provider("chat", ([call("a", name="own", input={})], "length"))
    asyncio.run(with_openai_agents(shop, provider, streamed, [own, *openai_agents.tools(shop, **OPTIONS)]))
    assert orders(paid) == ["own"]


def test_an_anthropic_stream_with_no_tools_keeps_its_text_as_a_string(shop):
    langgraph.tools(shop, **OPTIONS)
    provider = Provider("anthropic", ([FALLBACK, {"type": "text", "text": "Hello"}], "end_turn"))
    model = pytest.importorskip("langchain_anthropic").ChatAnthropic(model="m", http_client=provider.client, **PLACE)
    assert {type(chunk.content) for chunk in model.stream("Hello")} == {str}
