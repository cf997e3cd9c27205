"""A tool of our own beside another server's. Serve both with `executor mcp --app desk:app --principal assistant`."""

import sys

from executor import Executor
from executor.mcp import guard

app = Executor()


@app.tool(effect="external")
def refund(order_id: str, cents: int) -> dict[str, str | int]:
    """Refund an order."""
    with open("refunds.txt", "a", encoding="utf-8") as file:  # stands in for the payment provider
        file.write(f"{order_id} {cents}\n")
    return {"order_id": order_id, "refunded": cents}


guard(app, [sys.executable, "notes_server.py"], prefix="notes_", options={"read": {"effect": "read"}})
