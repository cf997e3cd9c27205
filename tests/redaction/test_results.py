import dataclasses
import datetime
import enum
import json
import uuid
from collections import namedtuple
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr, computed_field

from executor.redaction import REDACTED, Redactor, storable

REDACTOR = Redactor()
KEY = "sk_" + "live_" + "FAKE0fake" * 3


def stored(result, limit=1 << 20):
    text, cut = storable(result, REDACTOR, limit)
    assert text.isascii() and "\0" not in text and len(text) <= limit
    return json.loads(text, parse_constant=pytest.fail), cut


class Receipt(BaseModel):
    amount: Decimal
    hint: SecretStr
    internal: str = Field("x", exclude=True)


class Broken(Receipt):
    @computed_field
    def boom(self) -> int:
        raise ValueError(KEY)


class Lines(BaseModel):
    items: Any


@dataclasses.dataclass
class Login:
    user: str
    password: str


class Hostile:
    def __str__(self):
        raise SystemExit(KEY)


class Liar:
    @property
    def __class__(self):
        raise RuntimeError


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("leaf", "expected"),
    [
        (Receipt(amount="1.10", hint="x"), {"amount": "1.10", "hint": REDACTED}),
        (Broken(amount="1.10", hint="x"), {"amount": "1.10", "hint": REDACTED}),
        (Lines(items={2, 1}), {"items": [1, 2]}),
        (Login("ann", "x"), {"user": "ann", "password": REDACTED}),
        (namedtuple("Row", "id password")(1, "x"), {"id": 1, "password": REDACTED}),
        (SimpleNamespace(a=1, token="x"), {"a": 1, "token": REDACTED}),
        (datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC), "2026-01-02T00:00:00+00:00"),
        (datetime.timedelta(minutes=1), 60),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Colour.RED, "red"),
        ({"b", "a", 1}, ["a", "b", 1]),
        (b"token=abc", f"token={REDACTED}"),
        (b"\xff\x00", "/wA="),
        (b"\xff" + KEY.encode(), REDACTED),
        ({1: "a", "1": "b", None: "c", (1, 2): "d"}, {"1": "a", "(2).1": "b", "null": "c", "[1,2]": "d"}),
        ({b"password": "x"}, {"password": REDACTED}),
        ([float("nan"), float("-inf")], ["NaN", "-Infinity"]),
        ([2**70, 2**20000], [2**70, "0x1" + "0" * 5000]),
        ("\0\ud800é", "\0\ud800é"),
        (ValueError(f"bad {KEY}"), f"bad {REDACTED}"),
        (Hostile(), "<unreadable Hostile>"),
        (object(), "<object>"),
        (iter(int, 1), "<callable_iterator>"),
    ],
    ids=range(23),
)
def test_an_odd_leaf_is_stored_and_costs_nothing_else(leaf, expected):
    assert stored({"id": "re_1", "leaf": leaf}) == ({"id": "re_1", "leaf": expected}, False)


def test_an_object_that_lies_about_its_class_is_only_named():
    assert stored([1, Liar()]) == ([1, "<unreadable Liar>"], False)


def test_a_cycle_is_marked_but_a_shared_part_is_repeated():
    shared = [1]
    result = {"a": shared, "b": shared}
    result["self"] = result
    assert stored(result) == ({"a": [1], "b": [1], "self": "<cycle>"}, False)


def test_very_deep_nesting_is_cut_where_it_is():
    deep = []
    for _ in range(50_000):
        deep = [deep]
    value, cut = stored({"deep": deep, "id": "re_1"})
    assert cut and value["id"] == "re_1" and "<nested too deeply>" in str(value)


def test_a_result_without_end_is_cut():
    result = ["x" * 10_000]
    for _ in range(100):
        result = [result, result]
    value, cut = stored(result, 1000)
    assert cut and value["truncated"]


def test_a_large_result_is_redacted_before_it_is_cut():
    result = {"note": f"{KEY} " + "x" * 500}
    whole, _ = storable(result, REDACTOR, 1 << 20)
    for limit in range(60, 120):
        value, cut = stored(result, limit)
        assert cut and "sk_" not in value["preview"]
        assert value == {"truncated": True, "original_bytes": len(whole), "preview": whole[: len(value["preview"])]}
    assert len(value["preview"]) > 50


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text(st.sampled_from('a"\\é\0😀')) | st.floats() | st.binary()), st.integers(1, 200))
def test_any_limit_is_kept_and_the_bytes_repeat(result, limit):
    _, cut = stored(result, limit)
    assert cut == (len(storable(result, REDACTOR, 1 << 20)[0]) > limit)
    assert storable(result, REDACTOR, limit) == storable(result, Redactor(), limit)
