import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from executor.errors import PolicyError
from executor.policy import Budget, Rule
from executor.policy.rule import FIELDS

BASE = {"principal": "bot", "tool": "refund", "decision": "allow"}
BUDGET = {"limit": 5, "per": "1h"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"principal": None}, "principal is missing"),
        ({"tool": ["a", "b"]}, "tool must be one piece of text"),
        ({"tool": "re\u200bfund"}, "tool holds an invisible"),
        ({"decision": "permit"}, "decision is 'permit'"),
        ({"wehn": "true"}, "'wehn' is not a field.*did you mean when"),
        ({"when": " "}, "when is empty"),
        ({"when": "amount < 5"}, "when is not valid CEL.*'amount'"),
        ({"when": "(" * 500 + "true" + ")" * 500}, "when is not valid CEL"),
        ({"when": "size(args)"}, "when gives int"),
        ({"when": "args.a.matches('(')"}, "when holds .* not a regular expression"),
        ({"note": "a\0"}, "note holds a control"),
        ({"per": "1h"}, "per needs a limit"),
        ({"limit": 5}, "per is missing"),
        (BUDGET | {"per": "5"}, "per is wrong"),
        (BUDGET | {"limit": -1}, "limit must be"),
        (BUDGET | {"limit": "1,000"}, "limit must be"),
        (BUDGET | {"limit": 1.5}, "limit counts calls"),
        (BUDGET | {"sum": "a..b"}, "sum is"),
        (BUDGET | {"by": "customer"}, "by is 'customer'"),
        (BUDGET | {"over": "allow"}, "over is 'allow'"),
        (BUDGET | {"decision": "deny"}, "limit has no meaning"),
    ],
)
def test_a_wrong_field_is_named(fields, message):
    with pytest.raises(PolicyError, match=f"^{message}"):
        Rule.from_fields(BASE | fields)


def test_a_rule_survives_json_and_reads_as_one_line():
    fields = {"when": "args.a < 5\n  && true", "limit": 49.99, "per": "90m", "sum": "a", "by": "context.c"}
    rule = Rule.from_fields(BASE | fields | {"over": "approve", "note": "why"}, id=7)
    assert rule.budget == Budget(Decimal("49.99"), 5400, "a", "context.c", "approve")
    assert Rule.from_fields(json.loads(json.dumps(rule.fields()))) == rule
    assert str(rule) == (
        "allow bot to call refund when args.a < 5 && true, up to 49.99 a per 90m for each context.c, then approve (why)"
    )


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("bot-*", "bot-\n1", True),
        ("bot", "Bot", False),
        ("bot", "bot\n", False),
        ("b.t", "bot", False),
        ("b?[st]", "bot", True),
        ("deploy[bot]", "deploy[bot]", True),
        ("*a" * 30 + "*b", "a" * 500, False),
    ],
)
def test_patterns_match_whole_names(pattern, name, expected):
    assert Rule(pattern, "*", "allow").covers(name, "t") is expected


@pytest.mark.parametrize("value", [19.99, "19.99", "1.999E+1", Decimal("19.99")])
def test_an_amount_is_exact(value):
    assert Budget(Decimal(1), 1, "pay.amount").amount({"pay": {"amount": value}}) == Decimal("19.99")


@pytest.mark.parametrize("value", [None, -1, "-0.1", True, "NaN", float("inf"), "1_0", " 1", "1e99999", [1], "ten"])
def test_an_unusable_amount_is_none(value):
    assert Budget(Decimal(1), 1, "amount").amount({"amount": value}) is None


def test_a_call_counts_one_and_a_missing_amount_is_none():
    assert Budget(Decimal(1), 1).amount({}) == 1
    assert Budget(Decimal(1), 1, "pay.amount").amount({"pay": 5}) is None


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.decimals(-(10**30), 10**30, places=6) | st.integers() | st.floats(allow_nan=False, allow_infinity=False))
def test_an_amount_is_the_number_as_written_and_never_negative(number):
    expected = Decimal(str(number)) if number >= 0 else None
    for value in (number, str(number)):
        assert Budget(Decimal(1), 1, "amount").amount({"amount": value}) == expected


ANYTHING = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.lists(st.integers())


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(FIELDS), ANYTHING)
def test_any_value_in_a_field_is_refused_or_survives_json(name, value):
    try:
        rule = Rule.from_fields(BASE | BUDGET | {name: value})
    except PolicyError:
        return
    assert Rule.from_fields(json.loads(json.dumps(rule.fields()))) == rule
    assert str(rule).isprintable()
