import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from executor.policy import Facts, Policy, Rule

TRUE, FALSE, ERROR = "args.n == 1", "args.n == 2", "args.missing == 1"
CALL = Facts("bot", "acme", "refund", {"n": 1, "note": "private"}, {})


def rule(decision, when=None, **fields):
    return Rule.from_fields({"principal": "*", "tool": "*", "decision": decision, "when": when} | fields)


@pytest.mark.parametrize(
    ("rules", "decision", "decider"),
    [
        ([], "deny", None),
        ([("allow", TRUE)], "allow", 0),
        ([("allow", FALSE)], "deny", None),
        ([("allow", ERROR)], "deny", None),
        ([("allow", ERROR), ("allow", None)], "allow", 1),
        ([("allow", None), ("approve", TRUE)], "approve", 1),
        ([("allow", None), ("approve", ERROR)], "approve", 1),
        ([("allow", None), ("approve", FALSE), ("deny", FALSE)], "allow", 0),
        ([("approve", ERROR)], "deny", None),
        ([("approve", ERROR), ("allow", ERROR)], "deny", None),
        ([("allow", None), ("approve", None), ("deny", None)], "deny", 2),
        ([("approve", None), ("deny", ERROR)], "deny", 1),
    ],
)
def test_the_strictest_rule_decides_in_any_order(rules, decision, decider):
    rules = [rule(*one) for one in rules]
    for ordered in (rules, rules[::-1]):
        verdict = Policy(ordered).decide(CALL)
        assert (verdict.decision, verdict.rule) == (decision, None if decider is None else rules[decider])


def test_every_budget_counts_unless_its_condition_is_false():
    rules = [rule("allow"), *(rule("allow", when, limit=1, per="1h") for when in (None, TRUE, ERROR, FALSE))]
    rules += [rule("approve", limit=2, per="1h"), rule("allow", limit=1, per="1h", tool="other")]
    assert Policy(rules).decide(CALL).budgets == (*rules[1:4], rules[5])


@pytest.mark.parametrize("when", ["args.n ==", "1 + 1", "", "'\ud800'"])
def test_a_stored_rule_that_no_longer_compiles_fails_closed(when):
    def stored(decision):
        return Rule.from_fields({"principal": "*", "tool": "*", "decision": decision, "when": when}, check=False)

    assert Policy([stored("allow")]).decide(CALL).decision == "deny"
    assert Policy([rule("allow"), stored("deny")]).decide(CALL).decision == "deny"


def test_an_explanation_covers_each_rule_and_quotes_no_value():
    rules = [rule("allow", FALSE), rule("deny", "int(args.note) > 1"), rule("allow"), rule("allow", tool="other")]
    explained = Policy(rules).explain(CALL).to_dict()
    assert [one["matched"] for one in explained["rules"]] == [False, None, True]
    assert (explained["decision"], explained["rule"]["when"]) == ("deny", "int(args.note) > 1")
    assert "private" not in json.dumps(explained)


def test_a_tool_is_offered_unless_nothing_could_let_it_run():
    rules = [rule("approve", FALSE, tool="a*"), rule("deny", tool="ab"), rule("deny", TRUE)]
    assert [Policy(rules).could_call("bot", tool) for tool in ("a", "ab", "b")] == [True, False, False]


def test_threads_share_a_policy():
    policy = Policy([rule("allow", "args.n % 2 == 0")])
    with ThreadPoolExecutor(4) as pool:
        verdicts = pool.map(lambda n: policy.decide(Facts(f"p{n}", None, "t", {"n": n}, {})), range(1000))
    assert [verdict.decision for verdict in verdicts] == ["allow", "deny"] * 500


PATTERNS = st.lists(st.sampled_from(["a", "b", "*", "?", "[ab]", "[", "]"]), min_size=1, max_size=3).map("".join)
CONDITIONS = [None, TRUE, FALSE, ERROR, "tenant == 'a'", "tenant == 'b' && args.missing", "context.c == 'a'"]
RULES = st.builds(
    Rule, PATTERNS, st.just("*") | PATTERNS, st.sampled_from(["allow", "approve", "deny"]), st.sampled_from(CONDITIONS)
)
NAMES = st.text("ab[]", max_size=3)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(RULES, max_size=12), NAMES, NAMES, st.sampled_from([None, "a", "b", "a\0"]))
def test_the_indexes_agree_with_reading_every_rule(rules, principal, tool, tenant):
    facts = Facts(principal, tenant, tool, {"n": 1}, {"c": tenant})
    covering = [one for one in rules if one.covers(principal, tool)]
    answers = {(one.decision, one.holds(facts)) for one in covering}
    if answers & {("deny", True), ("deny", None)} or not answers & {("allow", True), ("approve", True)}:
        expected = "deny"
    else:
        expected = "approve" if answers & {("approve", True), ("approve", None)} else "allow"
    explanation = Policy(rules).explain(facts)
    assert explanation.verdict.decision == expected
    assert [finding.rule for finding in explanation.findings] == covering
