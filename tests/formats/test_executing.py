"""The quirks whose outcome is decided past the reader, by validation or the ledger."""

import json
from decimal import Decimal

import pytest

from tests.formats.wire import FORMATS, stream, whole_text

pytestmark = pytest.mark.parametrize("format", FORMATS)
NAMES = {"request_id": "req-1", "principal": "bot"}


@pytest.fixture
def seen(app):
    seen = []

    @app.tool(effect="external", repeatable=True)
    def note(n: int = 0, s: str = "", ids: tuple[int, ...] = (), amount: Decimal = Decimal(0)) -> None:
        seen.append(n or s or ids or amount)

    return seen


def statuses(app, response, **options):
    return [outcome.status for outcome in app.execute(response, **NAMES, **options).outcomes]


def test_ids_that_restart_run_only_under_another_turn(app, seen, format):
    first, second = (stream(format, ("call_0", "note", f'{{"n":{n}}}')) for n in (1, 2))
    assert statuses(app, first, turn=0) == statuses(app, first, turn=0) == ["succeeded"]
    assert statuses(app, second, turn=0) == ["conflict"]
    assert statuses(app, second, turn=1) == ["succeeded"]
    assert seen == [1, 2]


def test_calls_with_no_id_or_one_id_each_run_once_even_when_our_messages_come_back(app, seen, format):
    calls = [(call_id, "note", f'{{"n":{n}}}') for n, call_id in enumerate(["", "", "a", "a"], 1)]
    turn = app.execute(whole_text(format, *calls), **NAMES)
    output = turn.messages[: 4 if format == "responses" else 1]
    assert app.execute(output, **NAMES).results == turn.results
    assert seen == [1, 2, 3, 4]


def test_values_reach_the_tool_exactly_or_not_at_all(app, seen, format):
    exact = ['{"n":9007199254740993}', json.dumps({"s": "a\0"}), '{"amount":"12345678901234567.89"}']
    refused = ['{"ids":"[1]"}', '{"amount":12345678901234567.89}', '{"amount":0.10000000000000000001}']
    calls = [(f"id{n}", "note", arguments) for n, arguments in enumerate(exact + refused)]
    assert statuses(app, whole_text(format, *calls)) == ["succeeded"] * 3 + ["rejected"] * 3
    assert seen == [9007199254740993, "a\0", Decimal("12345678901234567.89")]
