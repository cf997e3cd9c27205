import copy
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired
from uuid import UUID, uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    field_serializer,
    model_validator,
)
from pydantic_core import PydanticCustomError
from typing_extensions import TypedDict

from executor.errors import InvalidArguments
from executor.tools import Tool

ID = "a8098c1a-f86e-11da-bd1a-00112444be1e"
PRIVATE = "hush-hush"


def taking(annotation, *default):
    def tool(x): ...

    tool.__annotations__ = {"x": annotation}
    tool.__defaults__ = default or None
    return Tool(tool, effect="external")


class Size(IntEnum):
    ONE = 1


class Colour(Enum):
    RED = "red"


class Model(BaseModel, extra="allow"):
    n: int
    note: str = "none"
    nonce: UUID = Field(default_factory=uuid4)


@dataclass
class Data:
    n: int
    note: str = "none"
    nonce: UUID = field(default_factory=uuid4)


class Typed(TypedDict):
    n: int
    note: NotRequired[str]


class Point(NamedTuple):
    n: int


class Dated(BaseModel, strict=True):
    day: date
    colour: Colour

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        data["day"] = data.pop("on")
        return data


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]


class Tree(BaseModel):
    n: int
    kids: list["Tree"] = []


class Lossy(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    hidden: int = Field(0, exclude=True)
    rounded: float = 0
    source: str = Field("", alias="from")

    @field_serializer("rounded")
    def round_it(self, value):
        return round(value)


class Moved(BaseModel):
    euros: int | None = None
    cents: int = 0

    @model_validator(mode="after")
    def move(self):
        if self.euros is not None:
            self.euros, self.cents = None, self.euros * 100
        return self


class Paint(BaseModel):
    kind: Literal[Colour.RED]


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


@pytest.mark.parametrize(
    ("annotation", "sent", "received"),
    [
        (int, 5.0, 5),
        (int, 10**40 + 1, 10**40 + 1),
        (float, 5, 5.0),
        (float | int, 2**53 + 1, 2**53 + 1),
        (str, "a\0b", "a\0b"),
        (Decimal, 19.99, Decimal("19.99")),
        (Decimal, "1.100000000000000000000000000000010", Decimal("1.100000000000000000000000000000010")),
        (Decimal, 10**40 + 1, Decimal(10**40 + 1)),
        (date, "2026-01-02", date(2026, 1, 2)),
        (timedelta, "PT1M", timedelta(minutes=1)),
        (Size, 1.0, Size.ONE),
        (Colour, "red", Colour.RED),
        (Literal[Colour.RED], "red", Colour.RED),
        (tuple[int, str], [1.0, "a"], (1, "a")),
        (Sequence[int], [1.0], [1]),
        (deque[int], [1.0], deque([1])),
        (dict[int, int], {"1": 2.0}, {1: 2}),
        (dict[Colour, int], {"red": 2}, {Colour.RED: 2}),
        (bytes, "é", "é".encode()),
        (Path, "a/b", Path("a/b")),
        (IPv4Address, "192.0.2.1", IPv4Address("192.0.2.1")),
        (HttpUrl, "https://example.com", HttpUrl("https://example.com")),
        (Point, [1.0], Point(1)),
        (RootModel[list[int]], [1.0], RootModel[list[int]]([1])),
        (Dated, {"on": "2026-01-02", "colour": "red"}, Dated(on=date(2026, 1, 2), colour=Colour.RED)),
        (Pet, {"kind": "cat", "lives": None}, Cat(kind="cat", lives=9)),
        (Annotated[Paint | Dog, Field(discriminator="kind")], {"kind": "red"}, Paint(kind=Colour.RED)),
        (Annotated[deque[int], Field(strict=True)], [1], deque([1])),
        (Cat | Dog, {"kind": "dog"}, Dog(kind="dog")),
        (Tree, {"n": 1, "kids": [{"n": 2.0, "kids": None}]}, Tree(n=1, kids=[Tree(n=2)])),
    ],
)
def test_json_becomes_the_declared_type_and_the_input_is_untouched(annotation, sent, received):
    before = copy.deepcopy(sent)
    assert repr(taking(annotation).validate({"x": sent}).kwargs["x"]) == repr(received)
    assert repr(sent) == repr(before)


@pytest.mark.parametrize(
    ("annotation", "values"),
    [
        (int, ["5", True, 5.5, 1e23, float(2**53), None]),
        (float, ["5", True, float("nan"), 10**400]),
        (bool, [1, "true"]),
        (str, [5]),
        (Decimal, ["NaN", "Infinity", "1_0", " 1", "1e999999999", True, 0.12345678901234568, [0, [1], 0]]),
        (date, [0, "0", "soon"]),
        (datetime, [1700000000, "1700000000"]),
        (timedelta, [5, True]),
        (Size, [True, "1"]),
        (Literal[1], [True]),
        (int | Literal["all"], ["5"]),
        (IPv4Address, [5]),
        (SecretStr, [5]),
        (list[int], [["5"], "5", {}]),
        (deque[int], [["5"]]),
        (Point, [["5"]]),
        (dict[int, int], [{"1": 1, "01": 2}]),
        *[(kind, [{"n": "5"}, {"n": True}, {"n": 1, "more": 1}, {"n": None}]) for kind in (Model, Data, Typed, Tree)],
    ],
)
def test_nothing_is_coerced_or_ignored(annotation, values):
    for value in values:
        with pytest.raises(InvalidArguments, match=r"tool: x"):
            taking(annotation).validate({"x": value})


def test_the_users_model_stays_as_lax_as_it_was():
    taking(Model)
    assert Model(n="5", more=1).more == 1


@pytest.mark.parametrize("kind", [Model, Data, Typed])
def test_nested_defaults_are_not_explicit(kind):
    tool = taking(list[kind])
    assert tool.validate({"x": [{"n": 1}, {"n": 2, "note": None}]}).explicit == {"x": [{"n": 1}, {"n": 2}]}
    if kind is not Typed:
        arguments = tool.validate({"x": [{"n": 1, "note": "none", "nonce": ID}]})
        assert arguments.explicit == {"x": [{"n": 1, "nonce": ID}]}
        assert arguments.values == {"x": [{"n": 1, "note": "none", "nonce": ID}]}


def test_null_gets_the_default_unless_none_is_allowed():
    assert taking(int, 3).validate({"x": None}).kwargs == {"x": 3}
    assert taking(int | None, 3).validate({"x": None}).explicit == {"x": None}
    assert taking(int, 3).validate({"x": 3.0}).explicit == {}
    assert taking(int | bool, 1).validate({"x": True}).explicit == {"x": True}


def test_a_tool_that_changes_its_arguments_changes_nothing_else():
    tool, sent = taking(Any, [[]]), {"x": [[]]}
    for arguments in (tool.validate({}), tool.validate(sent)):
        arguments.kwargs["x"][0].append(1)
        assert arguments.values == sent == tool.validate({}).kwargs == {"x": [[]]}


@pytest.mark.parametrize(
    ("annotation", "one", "same", "other"),
    [
        (set[int], [0, 8, 16], [16, 8, 0], [0, 8]),
        (set[Decimal], ["1.0", "1.01"], ["1.01", "1.00"], ["1"]),
        (datetime, "2026-01-01T12:00:00Z", "2026-01-01T14:00:00+02:00", "2026-01-01T12:00:00"),
        (time, "12:00:00Z", "14:00:00+02:00", "12:00:00"),
        (UUID, ID, ID.upper(), ID.replace("a", "b")),
        (SecretStr, "a", "a", "b"),
        (SecretBytes, "a", "a", "b"),
        (Secret[int], 1, 1.0, 2),
        (Lossy, {"hidden": 1}, {"hidden": 1.0}, {"hidden": 2}),
        (Lossy, {"rounded": 1.1}, {"rounded": 1.1}, {"rounded": 1.2}),
        (Lossy, {"from": "a"}, {"source": "a"}, {"from": "b"}),
        (Moved, {"euros": 1}, {"cents": 100}, {"euros": 2}),
        (dict[Decimal, int], {"1.0": 1}, {"1": 1}, {"10": 1}),
    ],
)
def test_calls_are_the_same_exactly_when_their_values_are(annotation, one, same, other):
    first, second, third = (taking(annotation).validate({"x": value}) for value in (one, same, other))
    assert first.values == second.values != third.values
    assert first.explicit == second.explicit != third.explicit


def raising(make):
    def check(value):
        raise make(value)

    return Annotated[str, AfterValidator(check)]


@pytest.mark.parametrize(
    ("annotation", "sent", "says"),
    [
        (int, PRIVATE, "x: should be a valid integer"),
        (Annotated[str, Field(pattern="^A$")], PRIVATE, "'^A$'"),
        (Colour, PRIVATE, "one of 'red'"),
        (UUID, PRIVATE, "valid UUID"),
        (Pet, {"kind": PRIVATE}, "'cat', 'dog'"),
        (Pet, {"kind": "cat", "lives": PRIVATE}, "x.lives: "),
        (dict[str, int], {PRIVATE: PRIVATE}, "x.*: "),
        (Model, {"n": 1, "more": PRIVATE}, "x.more: is not a known field"),
        (list[int], [PRIVATE] * 5000, "and more"),
        (raising(ValueError), PRIVATE, "own check"),
        (raising(KeyError), PRIVATE, "KeyError"),
        (raising(InvalidArguments), PRIVATE, "InvalidArguments"),
        (raising(lambda value: PydanticCustomError("int_type", value)), PRIVATE, "valid integer"),
        (raising(lambda value: PydanticCustomError("no_stock", value)), PRIVATE, "no_stock"),
    ],
)
def test_a_refusal_names_the_field_and_rule_but_no_value(annotation, sent, says):
    with pytest.raises(InvalidArguments) as refusal:
        taking(annotation).validate({"x": sent})
    assert says in refusal.value.message
    assert "hush" not in refusal.value.message
    assert len(refusal.value.message) < 1000
    assert refusal.value.__context__ is None


def test_secrets_are_redacted_under_each_of_their_names():
    class Login(BaseModel):
        user: str
        words: list[SecretStr] | None = Field(alias="Words")
        blob: SecretBytes
        digits: Secret[int]

    assert taking(list[Login]).redact == ("Words", "blob", "digits", "words")


INTEGER = taking(int)
ANYTHING = taking(Any)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(JSON)
def test_json_is_kept_whole_and_is_an_integer_only_when_it_exactly_is_one(value):
    assert repr(ANYTHING.validate({"x": value}).values["x"]) == repr(value)
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        assert repr(INTEGER.validate({"x": value}).kwargs["x"]) == repr(int(value))
    else:
        with pytest.raises(InvalidArguments):
            INTEGER.validate({"x": value})
