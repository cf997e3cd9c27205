"""The tools that these examples offer to the model."""

from typing import Annotated

from pydantic import Field

from executor import Executor, ToolError

app = Executor()
OrderId = Annotated[str, Field(pattern=r"^ORDER-[0-9]{4}$")]

DELIVERIES = {"ORDER-1001": {"state": "lost", "paid_cents": 4200}}
QUESTION = "Where are ORDER-1001 and ORDER-9999? If one was lost, refund it."


@app.tool(effect="read")
def get_delivery_status(order_id: OrderId) -> dict[str, object]:
    """Return the delivery status of one order, and what was paid for it."""
    if order_id not in DELIVERIES:
        raise ToolError("There is no such order.")
    return DELIVERIES[order_id]


@app.tool(effect="external")
def refund(order_id: OrderId, amount_cents: Annotated[int, Field(gt=0)]) -> dict[str, str]:
    """Refund an order."""
    print(f"Paid back {amount_cents} cents for {order_id}")  # stands in for the payment provider
    return {"state": "refunded"}
