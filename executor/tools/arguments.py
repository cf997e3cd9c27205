"""Validated arguments, and the one JSON spelling of each value that decides whether two calls are the same."""

from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any

from executor.calls import JsonObject

SCALARS = frozenset({str, int, float, bool, type(None), Decimal})
# From here up, a float may stand for more than one integer.
EXACT_FLOATS = 2**53


@dataclass(slots=True)
class Arguments:
    """One call's arguments. `values` and `explicit` are JSON, except that decimals stay `Decimal`."""

    kwargs: dict[str, Any] = field(repr=False)  # for the function, which may change them
    values: JsonObject = field(repr=False)  # all of them, defaults included
    explicit: JsonObject = field(repr=False)  # without what was not sent, or equals its default


@dataclass(frozen=True, slots=True)
class Member:
    """One argument, or one field of a model, dataclass or TypedDict."""

    name: str  # in Python
    key: str  # in the schema
    spellings: frozenset[str]  # every key that it may be sent under
    null_is_absent: bool
    default: Callable[[Mapping[str, Any]], Any] | None  # given the other members' values


Members = Mapping[str, Member]
# By `id`: the object (held, so that its id stays its own), its members, the keys that were sent for it,
# and its fields before any validator of the whole object saw them.
Sent = dict[int, tuple[Any, Members, Collection[str], Mapping[str, Any]]]


def copy_json(value: Any) -> Any:
    """Copy the containers of a JSON value; many times quicker than `deepcopy`."""
    if isinstance(value, dict):
        return {key: item if type(item) in SCALARS else copy_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [item if type(item) in SCALARS else copy_json(item) for item in value]
    return value


def rank(value: Any) -> tuple[int, Any]:
    """Order JSON values totally. Ranks are equal when values are, but `true` is not 1."""
    if isinstance(value, dict):
        return 5, sorted((key, rank(item)) for key, item in value.items())
    if isinstance(value, list):
        return 4, [rank(item) for item in value]
    if isinstance(value, str):
        return 3, value
    if value is None or isinstance(value, bool):
        return 1, str(value)
    return 2, Decimal(repr(value)) if isinstance(value, float) else value


def instant(moment: datetime) -> str:
    """Spell one instant the same in every time zone."""
    if moment.utcoffset() is None:
        return moment.isoformat()
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


class Speller:
    """Turns validated objects into JSON from their state: a user's serializers may hide or round what differs."""

    __slots__ = ("_classes", "_sent")

    def __init__(self, classes: Mapping[type, Members], sent: Sent) -> None:
        self._classes = classes
        self._sent = sent

    def spell(self, value: Any) -> tuple[Any, Any]:
        """Return the value in full, and without its defaults."""
        if type(value) in SCALARS:
            return value, value
        if id(value) in self._sent:
            return self._record(*self._sent[id(value)])
        if type(value) in self._classes:  # a default, or a copy that a user's validator made
            return self._record(value, self._classes[type(value)], None, {})
        if isinstance(value, Enum):
            return self.spell(value.value)
        if isinstance(value, Mapping):
            pairs = {self._key(key): self.spell(item) for key, item in value.items()}
            return {key: pair[0] for key, pair in pairs.items()}, {key: pair[1] for key, pair in pairs.items()}
        if isinstance(value, list | tuple | deque | set | frozenset):
            items = [self.spell(item) for item in value]
            full, explicit = [item[0] for item in items], [item[1] for item in items]
            if isinstance(value, set | frozenset):
                return sorted(full, key=rank), sorted(explicit, key=rank)
            return full, explicit
        return self.spell(_simplify(value))

    def _record(
        self, record: Any, members: Members, sent: Collection[str] | None, before: Mapping[str, Any]
    ) -> tuple[JsonObject, JsonObject]:
        state = record if isinstance(record, dict) else {name: getattr(record, name, None) for name in members}
        full, explicit, derived, cleared = {}, {}, {}, False
        for name, item in state.items():
            member = members.get(name)
            key = member.key if member else name
            full[key], short = (item, item) if type(item) in SCALARS else self.spell(item)
            if member is None or member.default is None:
                explicit[key] = short
            elif sent is not None and member.spellings.isdisjoint(sent):
                if item is not before.get(name, item):
                    derived[key] = short
            elif rank(full[key]) != rank(self.spell(member.default(state))[0]):
                explicit[key] = short
            elif item != before.get(name, item):
                cleared = True
        # A validator that cleared a field may have moved its value into one that was not sent.
        return full, explicit | derived if cleared else explicit

    def _key(self, key: Any) -> str:
        spelled = self.spell(key)[0]
        if isinstance(spelled, Decimal):
            text = f"{spelled:f}"
            return text.rstrip("0").rstrip(".") if "." in text else text
        return str(spelled).lower() if isinstance(spelled, bool) else str(spelled)


def _simplify(value: Any) -> Any:
    """Take one step from an object towards JSON, losing nothing."""
    from pydantic import BaseModel, RootModel
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    if isinstance(value, datetime):
        return instant(value)
    if isinstance(value, time):
        return instant(datetime.combine(date(2000, 1, 2), value)).partition("T")[2]
    if isinstance(value, bytes | bytearray):
        return value.decode("latin-1")
    if isinstance(value, Decimal):
        return Decimal(value)
    if isinstance(value, str):
        return "".join(value)
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    if isinstance(value, BaseModel):
        return value.root if isinstance(value, RootModel) else dict(value)
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError:
        if (state := value.__getstate__()) is None:
            raise
        return state
