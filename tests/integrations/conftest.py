import os
import time
from importlib import import_module

import pytest

from executor import Client, Executor, ToolError, Unknown

# Before any framework is imported, so that nothing is sent anywhere.
os.environ |= {
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
}


@pytest.fixture(scope="session")
def executor_server_url(postgres_url):
    return postgres_url


@pytest.fixture
def paid():
    """The far side: one item for each refund that was really made."""
    return []


@pytest.fixture
def shop(executor_ledger, paid):
    app = executor_ledger.use(Executor(), allow_all=True)

    @app.tool(effect="external")
    def refund(order_id: str, cents: int = 100):
        """Refund an order."""
        if order_id == "closed":
            raise ToolError("That order is closed.")
        if order_id == "lost":
            raise Unknown("The line went dead.")
        if order_id == "slow":
            time.sleep(0.2)
        paid.append((order_id, cents))
        return {"refunded": cents, "api_key": "not-for-the-model"}

    @app.tool(effect="read")
    async def count_refunds():
        return len(paid)

    return app


@pytest.fixture(params=["OpenAIAgents", "PydanticAI", "LangGraph"])
def kind(request):
    return getattr(import_module("tests.integrations.agents_under_test"), request.param)


@pytest.fixture(params=["sync", "async"])
def agent(request, kind):
    return kind(asynchronous=request.param == "async")


@pytest.fixture(params=["in process", "bare client"])
def guarded(request, agent, shop, executor_ledger):
    if request.param == "in process":
        agent.guarded(shop)
    else:
        executor_ledger.start_worker(shop)
        agent.guarded(executor_ledger.use(Client()))
    return agent
