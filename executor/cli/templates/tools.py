"""The tools that your model may call. A signature is the schema, and a docstring the description."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from executor import Executor, ToolError

app = Executor()

OrderId = Annotated[str, Field(pattern=r"^ORDER-[0-9]{4}$")]
ORDERS = {"ORDER-1001": "lost", "ORDER-1002": "delivered"}
ON_HOLD = Path("on-hold")  # stands in for your warehouse


@app.tool(effect="read")  # changes nothing, so it is safe to try again
def get_delivery_status(order_id: OrderId) -> dict[str, str]:
    """Return the delivery status of one order."""
    if order_id not in ORDERS:
        raise ToolError("There is no such order.")
    return {"order_id": order_id, "status": ORDERS[order_id]}


@app.tool(effect="external")  # cannot be undone, so it is never run twice
def message_customer(order_id: OrderId, text: str) -> dict[str, bool]:
    """Send a message to the customer who placed an order."""
    with Path("outbox.txt").open("a", encoding="utf-8") as outbox:  # stands in for your mail service
        print(order_id, repr(text), file=outbox)
    return {"sent": True}


# It sets a state. Twice in a row is the same as once, and hold, release, hold must run all three.
@app.tool(effect="idempotent", repeatable=True)
def set_hold(order_id: OrderId, held: bool) -> dict[str, bool]:
    """Put an order on hold, or release it."""
    ON_HOLD.mkdir(exist_ok=True)
    (ON_HOLD / order_id).write_text("held" if held else "released", encoding="utf-8")
    return {"held": held}
