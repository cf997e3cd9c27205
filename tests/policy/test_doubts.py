from typing import Any

import pytest
from pydantic import BaseModel

from executor.policy import Rule
from executor.policy.doubts import doubts


class Payment(BaseModel):
    amount: int
    replaces: "Payment | None" = None


class Charge(BaseModel):
    payment: Payment | None
    extra: dict[str, int]
    anything: Any


TOOLS = {
    "charge": Charge.model_json_schema(),
    "mail": {"type": "object", "properties": {"to": {"type": "string"}}},
    "circular": {"$ref": "#"},
}


@pytest.mark.parametrize(
    ("tool", "when", "missing"),
    [
        ("charge", "args.payment.replaces.replaces.amount > 5", None),
        ("charge", "args.extra.x > 5 && args.anything.y.z && context.nonesuch && size(args) > 1", None),
        ("mail", "args.to.endsWith('args.x')", None),
        ("*", "args.to == 'a'", None),
        ("charge", "args.to == 'a'", "to"),
        ("charge", "args.paymnt.amount > 5", "paymnt.amount"),
        ("charge", "args['payment'].amont > 5", "payment.amont"),
        ("mail", "args.to.domain == 'a'", "to.domain"),
    ],
)
def test_only_an_argument_that_no_matching_tool_has_is_doubted(tool, when, missing):
    rule = Rule.from_fields({"principal": "*", "tool": tool, "decision": "deny", "when": when})
    assert [doubt.split("'")[1] for _, doubt in doubts(rule, TOOLS)] == ([missing] if missing else [])
    assert list(doubts(rule, {})) == []
