import html
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from executor.web.console.showing import Shown, visible

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters(exclude_categories=["Cs"])),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


def read_back(markup):
    """What a person who reads the codes would take the value to be."""
    unmarked = re.sub(
        r"<mark>(.*?)</mark>", lambda mark: "".join(chr(int(code[2:], 16)) for code in mark[1].split()), str(markup)
    )
    return json.loads(html.unescape(re.sub(r"<[^>]*>", "", unmarked)))


@given(VALUES)
def test_all_of_a_value_can_be_read_back_from_printable_text(value):
    markup = Shown([value]).html
    assert markup.isprintable()
    assert read_back(markup) == [value]


@pytest.mark.parametrize("char", "\u202e\u2066\u200b\u00ad\u00a0\x7f\x85\u3164\ufe0f\U000e0041\ud800")
def test_a_character_that_cannot_be_seen_is_shown_by_its_code(char):
    code, shown = f"U+{ord(char):04X}", Shown({f"k{char}": f"a{char}b"})
    assert shown.has_hidden and shown.html.count(f"<mark>{code}</mark>") == 2
    assert visible(f"a{char}b") == f"a⟨{code}⟩b"


def test_other_scripts_are_left_alone():
    shown = Shown({"name": "Zoë שלום 東京"})
    assert "Zoë שלום 東京" in shown.html and not shown.has_hidden


def test_deep_nesting_is_shown_whole():
    value = "bottom\u200b"
    for _ in range(200):
        value = [value]
    assert read_back(Shown(value).html) == value
