"""A small shop's tools, which docker-compose.yml runs. A file stands in for the payment provider.

executor -A examples.shop:app tools
"""

import json
from pathlib import Path
from typing import Annotated

from pydantic import Field

from executor import Executor, ToolContext, ToolError

app = Executor()

OrderId = Annotated[str, Field(pattern=r"^ORDER-[0-9]{4}$")]
Cents = Annotated[int, Field(gt=0)]

ORDERS = {"ORDER-1001": ("lost", 4200), "ORDER-1002": ("delivered", 90000)}
PROVIDER = Path("refunds.jsonl")


@app.tool(effect="read")
def get_delivery_status(order_id: OrderId) -> dict[str, object]:
    """Return the delivery status of one order, and what was paid for it."""
    status, paid = find_order(order_id)
    return {"order_id": order_id, "status": status, "paid_cents": paid}


@app.tool(effect="external", once_per=("order_id",), timeout="10s")
def refund(ctx: ToolContext, order_id: OrderId, amount_cents: Cents) -> dict[str, object]:
    """Refund an order, in whole or in part. Each order can be refunded once."""
    _, paid = find_order(order_id)
    if amount_cents > paid:
        raise ToolError("That is more than the customer paid.")
    receipt = {"reference": ctx.reference, "order_id": order_id, "refunded_cents": amount_cents}
    with PROVIDER.open("a") as provider:
        provider.write(json.dumps(receipt) + "\n")
    return receipt


@refund.reconcile
def find_refund(ctx: ToolContext, order_id: OrderId, amount_cents: Cents) -> dict[str, object] | None:
    """Asked after a crash. "Not found" is None: the request may still be on its way."""
    receipts = map(json.loads, PROVIDER.read_text().splitlines() if PROVIDER.exists() else ())
    return next((receipt for receipt in receipts if receipt["reference"] == ctx.reference), None)


def find_order(order_id: str) -> tuple[str, int]:
    if order_id not in ORDERS:
        raise ToolError("There is no such order.")
    return ORDERS[order_id]
