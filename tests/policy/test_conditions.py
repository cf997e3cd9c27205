import subprocess
import sys
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from executor.policy import Facts, Rule


def holds(when, args=None, **facts):
    rule = Rule.from_fields({"principal": "*", "tool": "*", "decision": "allow", "when": when})
    return rule.holds(Facts(**{"principal": "bot", "tenant": None, "tool": "t", "args": args, "context": {}} | facts))


@pytest.mark.parametrize(
    ("when", "value", "expected"),
    [
        ("args.a <= 50", 50, True),
        ("args.a <= 50", 50.5, False),
        ("args.a <= 50", "5", None),
        ("args.a <= 50", True, None),
        ("args.b <= 50", 1, None),
        ("args.a", "yes", None),
        ("args.a > 50", float("nan"), None),
        ("args.a <= 50", Decimal("50.00"), True),
        ("args.a <= 49.99", Decimal("49.99"), True),
        ("args.a <= 50", Decimal("50.01"), False),
        ("args.a <= 50", Decimal("33.333333333333333333333"), True),
        ("args.a <= 50", Decimal("50.000000000000000001"), None),
        ("args.a > 50", Decimal("50.000000000000000001"), None),
        ("args.a >= 0", Decimal("-1e-999"), None),
        ("args.a <= 50", Decimal("1e999"), False),
        ("args.a <= 50", Decimal("sNaN"), None),
        ("args.a > 50", 2**64 + 5, True),
        ("args.a > 50", -(10**400), False),
        ("args.a == 9007199254740993", 2**53 + 1, True),
        ("args.a == 9007199254740993", 2**53, False),
        ("args.a <= 1e18", 10**18 + 1, None),
        ("args.a <= 9007199254740995", float(2**53 + 4), None),
        ("args.a[0] == args.a[1]", [2**70, 2**70 + 1], None),
        ("args.a == 'ok'", "ok\0more", None),
        ("args['a'].startsWith('ok')", "ok\ud800", None),
        ("'ok' in args.a", {"ok\0more": 1}, None),
        ("args.a.all(x, x == 'ok')", ["ok", "ok\0"], None),
        ("args.a.all(x, x.n <= 5)", [{"n": Decimal(5)}], True),
        ("args.a.b.lowerAscii() == 'é'", {"b": "é", "c": "\0"}, True),
        ("has(args.a.b) || has(args.z)", {"c": 1}, False),
        ("args.a.size() == 2 && args.a.b == 1", {"b": 1, "c": 2}, True),
        ("args.a.size // a method, later\n () == 2", {"b": 1, "c": 2}, True),
        ("// it's\n args.a == 1 // isn't", 1, True),
        ("'\\'' != '' && args.a == 1 && '' == ''", 1, True),
        ("args.a == 'x' && false || true", "y", True),
        ("args.a == 'x' ? false : true", "y", True),
        ("args.a == 'x' && true ? false : true", "y", True),
    ],
)
def test_a_condition_is_true_false_or_an_error(when, value, expected):
    assert holds(when, {"a": value}) is expected


def test_only_what_a_condition_reads_can_spoil_it():
    args = {"a": 1, "note": "\0\ud800", "\0": 1}
    assert holds("args.a == 1 && 'args.note' != ''", args) is True
    assert holds("args.all(key, key != '')", args) is None
    assert holds("principal == 'bot'", principal="bot\0x") is None


def test_a_forgotten_context_is_an_error_only_when_read():
    assert holds("!has(context.banned)", context=None) is None
    assert holds("args.context == 1 && tenant == null && tool == 't'", {"context": 1}, context=None) is True


def test_too_much_to_evaluate_is_an_error():
    deep = []
    for _ in range(5000):
        deep = [deep]
    assert holds("size(args.a) == 1", {"a": deep}) is None
    assert holds("args.a.all(x, x == 0)", {"a": [0] * 20_000}) is None


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.decimals(0, 10**6, places=2), st.integers(-9, 9), st.integers(0, 20))
def test_a_decimal_never_lands_on_the_wrong_side_of_a_threshold(threshold, step, places):
    amount = threshold + Decimal(step).scaleb(-places)
    answer = holds(f"args.a <= {threshold}", {"a": amount})
    assert answer is (amount <= threshold) or (answer is None and places > 7)


def test_cel_is_not_imported_without_a_condition():
    program = (
        "import sys; from executor.policy import *;"
        "Policy([Rule('*', '*', 'allow')]).decide(Facts('a', None, 'b', {}, {}));"
        "sys.exit('cel_expr_python' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
