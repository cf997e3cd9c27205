"""Bad options and filters are named, with the rule that they broke and never their value."""

import traceback
from datetime import UTC, datetime, timedelta
from enum import Enum
from types import MappingProxyType

import pytest

from executor.errors import InvalidRequest
from executor.testing import propose

SECRET = "hunter2"
GOOD = {"request_id": "r", "principal": "bot"}


def refusal(call):
    with pytest.raises(InvalidRequest) as raised:
        call()
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    return raised.value


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"request_id": None}, "request_id is missing or empty."),
        ({"principal": " \u3000\x1c"}, "principal is missing or empty."),
        ({"tenant": " " * 600}, "tenant is missing or empty."),
        ({"tenant": SECRET.encode()}, "tenant must be text, not bytes."),
        ({"tenant": SECRET + "\0"}, "tenant holds a NUL or a lone surrogate."),
        ({"tenant": SECRET + "\ud800"}, "tenant holds a NUL or a lone surrogate."),
        ({"turn": True}, "turn must be a whole number"),
        ({"turn": "1"}, "turn must be a whole number"),
        ({"turn": 2**63}, "turn must be a whole number"),
        ({"ordered": 0}, "ordered must be true or false."),
        ({"on_failure": [SECRET]}, 'on_failure must be "stop" or "continue".'),
        ({"same_within": float("nan")}, "same_within must be a number of seconds above zero."),
        ({"labels": [(SECRET, "a")]}, "labels must be a mapping of at most 64 names to text."),
        ({"labels": {str(number): "" for number in range(65)}}, "labels must be a mapping of at most 64"),
        ({"labels": {SECRET: None}}, "A label must be text, not NoneType."),
        ({"labels": {"": SECRET}}, "A label's name is missing or empty."),
        ({"context": SECRET}, "context must be a mapping, not str."),
        ({"turn": -1, "tennant": SECRET}, "There is no option 'tennant'. Choose from: request_id, principal,"),
        ({"\ud800": SECRET}, "There is no option '\\ud800'."),
        ({"timeout": timedelta(-1)}, "timeout must be a number of seconds or a timedelta"),
        ({"timeout": True}, "timeout must be a number of seconds or a timedelta"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else value,
)
def test_a_bad_option(app, options, message):
    error = refusal(lambda: app.execute(propose(("pay", {})), **GOOD | options))
    assert (error.code, error.message[: len(message)]) == ("invalid_request", message)


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"status": ["failed", SECRET]}, "status must be one or more of: "),
        ({"since": datetime(2027, 1, 1)}, "since must be a datetime with a time zone."),
        ({"until": "2027-01-01T00:00:00Z"}, "until must be a datetime with a time zone."),
        ({"tool": 5}, "tool must be text, not int."),
        ({"limit": 0}, "limit must be a whole number from 1"),
        ({"state": SECRET}, "There is no filter 'state'."),
    ],
)
def test_a_bad_filter(app, filters, message):
    error = refusal(lambda: app.page(**filters))
    assert (error.code, error.message[: len(message)]) == ("invalid_request", message)


def test_the_limit_on_text_is_the_setting_and_counts_characters(app):
    app.configure(max_id_length=40)
    assert app.page(tool="é" * 40).items == []
    for filters in ({"tool": "é" * 41}, {"labels": {"a": SECRET * 6}}):
        assert refusal(lambda filters=filters: app.page(**filters)).code == "limit_exceeded"


def test_enums_mappings_and_iterators_are_taken_for_what_they_hold(app):
    team = Enum("Team", {"SUPPORT": "support"}, type=str).SUPPORT
    app.execute(propose(("pay", {})), request_id="r", principal=team, labels=MappingProxyType({"team": team}))
    [found] = app.page(
        principal="support",
        labels={"team": "support"},
        status=iter(["rejected", "denied"]),
        until=datetime.max.replace(tzinfo=UTC),
    ).items
    assert found.principal == "support"
