import os

import pytest

from executor import Executor, ToolError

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
        paid.append((order_id, cents))
        return {"refunded": cents, "api_key": "not-for-the-model"}

    @app.tool(effect="read")
    async def count_refunds():
        return len(paid)

    return app
