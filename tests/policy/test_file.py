from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from executor.errors import PolicyError
from executor.policy import Rule
from executor.policy.file import diff, dump, load

FILE = '''# Support
[[rule]]
principal = "support-*"
tool = "get_*"
decision = "allow"
note = """
[[rule]]
per = "not a key"
"""

[[rule]]
principal = "support-bot"
tool = "refund"
decision = "allow"
when = "args.amount <= 50"
limit = 500.10
per = "1h"
sum = "amount"
'''
RULES, _ = load(FILE, source="policy.toml")


def test_a_file_reads_the_same_as_windows_saves_it():
    assert RULES[1].budget.limit == Decimal("500.10")
    assert load(FILE.replace("\n", "\r\n").encode("utf-8-sig"), source="p") == (RULES, [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"1h"', '"soon"', "line 17, rule 2: per is wrong"),
        ('"1h"', "60", "line 17, rule 2: per needs a unit"),
        ('"1h"', "1h", "line 17, rule 2: this is not valid TOML"),
        (' "1h"', '\xa0"1h"', "line 17, rule 2: .* holds a no-break space"),
        ('"1h"', "\u201c1h\u201d", "line 17, rule 2: .* holds a left double quotation mark"),
        ("# Support", "```toml", "line 1: .* remove the Markdown fence"),
        ("<= 50", "<=", "line 15, rule 2: when is not valid CEL"),
        ("when =", '"if" =', "line 15, rule 2: 'if' is not a field"),
        ('tool = "refund"', "", "line 11, rule 2: tool is missing"),
        ("500.10", "nan", "line 16, rule 2: limit must be"),
        ("\n\n[[rule]]", "\n\n[[rules]]", "line 11: 'rules' is unknown"),
        ("# Support", "version = 1", "line 1: 'version' is unknown"),
        ('sum = "amount"', "[rule.budget]", "line 18, rule 2: 'budget' is not a field"),
        (FILE, "[rule]", "line 1: start each rule with"),
        (FILE, "", "line 1: there is no"),
    ],
)
def test_an_error_has_its_place(old, new, message):
    with pytest.raises(PolicyError, match=f"^policy.toml, {message}"):
        load(FILE.replace(old, new), source="policy.toml")


def test_every_wrong_rule_is_reported_at_once():
    with pytest.raises(PolicyError, match=r"line 5, rule 1: .*\n.*line 14, rule 2: "):
        load(FILE.replace('"allow"', '"yes"'), source="p")


@pytest.mark.parametrize(
    ("data", "message"),
    [(FILE.encode("utf-16"), "save the file as UTF-8"), ("a=" + "[" * 9999, "not valid"), ("#" * (5 << 20), "4 MiB")],
    ids=range(3),
)
def test_an_unreadable_file_says_why(data, message):
    with pytest.raises(PolicyError, match=message):
        load(data, source="p")


def test_an_unknown_tool_and_a_repeat_are_only_warnings():
    rules, warnings = load(FILE + dump(RULES[:1]), source="p", known_tools={"get_order": {}, "Refund": {}})
    assert rules == RULES
    assert [warning.split(";")[0] for warning in warnings] == [
        "p, line 13, rule 2: tool 'refund' matches no known tool",
        "p, line 19, rule 3: repeats rule 1, so it is left out",
    ]


@pytest.mark.parametrize(("old", "new"), [("support-bot", "cafe\u0301"), ("<= 50", "== 'a\xa0b'")])
def test_text_that_only_looks_like_what_was_meant_gets_a_warning(old, new):
    [warning] = load(FILE.replace(old, new), source="p")[1]
    assert "typed text will not match" in warning


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, len(FILE)), st.integers(0, 12), st.text("[]\"'=.#\\\n\r\0 a1-e{},", max_size=4))
def test_a_damaged_file_loads_or_is_refused_with_a_line(at, lost, typed):
    try:
        rules, _ = load(FILE[:at] + typed + FILE[at + lost :], source="p")
    except PolicyError as error:
        assert error.message.startswith("p, line ")
    else:
        assert load(dump(rules), source="p")[0] == rules


def test_a_difference_ignores_order_and_keeps_the_ids_of_what_goes():
    stored = [replace(rule, id=number) for number, rule in enumerate([*RULES, RULES[0]])]
    new = Rule("*", "*", "deny")
    added, removed = diff(stored, [new, RULES[1], RULES[0]])
    assert (added, [rule.id for rule in removed]) == ([new], [2])


NOTES = st.text(st.sampled_from("a\"'\\\n\r\t#é😀\u2028[]")).map(lambda text: f"x{text}")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(NOTES, st.decimals(0, 10**20, places=3), st.floats(0.001, 10**9)), max_size=3))
def test_what_is_dumped_loads_back(cases):
    rules = [
        Rule.from_fields(RULES[1].fields() | {"tool": f"t{number}", "note": note, "limit": limit, "per": per})
        for number, (note, limit, per) in enumerate(cases)
    ]
    assert load(dump(rules), source="p") == (rules, [])
