"""Keys, fingerprints and intents.

All of this is a stored format: a change here would let a stored call run again. Known-answer tests pin it.
"""

from collections.abc import Sequence
from decimal import Decimal
from hashlib import sha256
from typing import Any

from executor.ascii_json import encode
from executor.calls import JsonObject, ProposedCall

PREFIX = "op_"
REQUEST_PREFIX_LENGTH = len(PREFIX) + 8

_PLAIN = frozenset({str, int, bool, type(None)})


class _Fraction(float):
    """orjson refuses a subclass, so a fraction is always spelled by Python's `repr`, which cannot change."""


def _hash(*parts: Any) -> str:
    """128 bits over a JSON array, whose quoting keeps any two tuples apart."""
    return sha256(encode(parts, sort_keys=True).encode()).hexdigest()[:32]


def _canonical(value: Any) -> Any:
    """Give each number one spelling: 5, 5.0 and Decimal("5.00") are the same."""
    if isinstance(value, dict):
        return {name: item if type(item) in _PLAIN else _canonical(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) in _PLAIN else _canonical(item) for item in value]
    if isinstance(value, float | Decimal) and not Decimal(value).is_finite():  # only ever a tool's own default
        return str(float(value))
    if isinstance(value, float):
        return int(value) if value.is_integer() else _Fraction(value)
    if isinstance(value, Decimal):
        return _canonical_decimal(value)
    return value


def _canonical_decimal(value: Decimal) -> Any:
    if not value or (abs(value.adjusted()) < 100 and value == int(value)):
        return int(value)
    if Decimal(repr(float(value))) == value:
        return _canonical(float(value))
    digits = "".join(map(str, value.as_tuple().digits)).rstrip("0")
    return f"{'-' if value < 0 else ''}0.{digits}e{value.adjusted() + 1}"


def digest(value: Any) -> str:
    """Hash a JSON value. Key order, white space and the spelling of numbers don't count."""
    return _hash("value", _canonical(value))


def request_prefix(request_id: str) -> str:
    """How every reference of a request begins, so that one index finds a call by its key and by its request."""
    return PREFIX + _hash("request", request_id)[:8]


def reference(
    tenant: str | None, principal: str, request_id: str, turn: int | None, call: ProposedCall, position: int
) -> str:
    """The call's idempotency key, which is also its name in the ledger."""
    place = position + call.others_before if call.positional else None
    return request_prefix(request_id) + _hash("call", tenant, principal, request_id, turn, call.sent_id, place)[:24]


def unnamed_reference(reference: str, response: str) -> str:
    """The key of a call with no ID and no turn: what `reference` gives for it, within one response."""
    return reference[:REQUEST_PREFIX_LENGTH] + _hash("unnamed", reference, response)[:24]


def response_mark(calls: Sequence[ProposedCall], name: str | int) -> str:
    """Tells a response from others: by its calls, and by its own ID or else its number among equal ones."""
    return _hash("response", name, [fingerprint(call, "") for call in calls])


def idempotency_key(reference: str) -> str:
    """The key that a tool passes downstream."""
    return reference.removeprefix(PREFIX)


def conflict_reference(reference: str, fingerprint: str) -> str:
    """The name of a call that came under another call's key. It keeps the request's prefix."""
    return reference[:REQUEST_PREFIX_LENGTH] + _hash("conflict", reference, fingerprint)[:24]


def fingerprint(call: ProposedCall, context_digest: str) -> str:
    """What must be equal for a repeated key to be a replay."""
    arguments = call.refused_text if call.arguments is None else _canonical(call.arguments)
    return _hash("fingerprint", call.name, arguments, context_digest)


def turn_id(members: Sequence[str]) -> str:
    return _hash("turn", members)


def intent(tenant: str | None, principal: str, request_id: str | None, tool: str, arguments_digest: str) -> str:
    """Equal arguments from one principal, within one request or, with no request ID, across them."""
    return _hash("intent", tenant, principal, request_id, tool, arguments_digest)


def once_per(tenant: str | None, tool: str, values: JsonObject) -> str:
    """A tool's `once_per` values, across a tenant's requests and principals."""
    return _hash("once_per", tenant, tool, _canonical(values))


def serial(tenant: str | None, values: JsonObject) -> str:
    """`serialize_by` values. No tool name, so that a debit and a credit on one account take turns."""
    return _hash("serial", tenant, _canonical(values))
