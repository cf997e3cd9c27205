"""A ledger that a release wrote opens whole, replays the same bytes, and goes on from where it stood."""

import pytest

from executor.errors import SchemaMismatch
from tests.ledger.released import history
from tests.ledger.released.load import WRITTEN, load


@pytest.fixture
def done():
    return []


@pytest.fixture
def app(empty_database_url, done):
    load(empty_database_url)
    with history.application(empty_database_url, done) as app:
        with pytest.raises(SchemaMismatch, match="executor migrate"):
            app.execute(**history.ENDED[0])
        assert app.migrate() == "0001"
        yield app


def statuses(app, request):
    return [outcome.status for outcome in app.execute(**request).outcomes]


def test_everything_is_there_and_replays_the_same_bytes(app, done):
    assert len({outcome["status"] for outcome in WRITTEN["outcomes"]}) == 11
    assert [outcome.to_dict() for outcome in app.outcomes()] == WRITTEN["outcomes"]
    assert [event.to_dict() for event in app.events()] == WRITTEN["events"]
    assert [app.execute(**request).results for request in history.ENDED] == WRITTEN["answers"]
    assert (done, len(list(app.outcomes()))) == ([], len(WRITTEN["outcomes"]))


def test_intents_budgets_denials_and_unknowns_still_hold(app, done):
    assert statuses(app, history.request("later", ("refund", "A", "new"))) == ["duplicate"]
    assert statuses(app, history.request("erased", ("send", "I", "new"))) == ["duplicate"]
    assert statuses(app, history.request("later", ("spend", "N", "newer"))) == ["denied"]
    assert statuses(app, history.request("denied", ("wire", "J", "new"))) == ["denied"]
    assert statuses(app, history.request("unsure", ("bump", "unsure", "new"))) == ["duplicate"]
    assert done == []


def test_open_calls_go_on(app, done):
    assert statuses(app, history.APPROVED) == ["succeeded", "succeeded"]
    assert statuses(app, history.QUEUED) + statuses(app, history.RUNNING) == ["succeeded", "unknown"]
    assert done == ["wire L", "send L", "send M"]


@pytest.mark.parametrize("denied", [0, 1, None])
def test_two_cards_for_one_payment_pay_only_if_neither_is_denied(app, done, denied):
    for place, twin in enumerate(history.TWINS):
        (app.deny if place == denied else app.approve)(app.execute(**twin).references[0], **history.PERSON)
    for twin in history.TWINS:
        assert app.execute(**twin).settled
    assert done == (["wire K"] if denied is None else [])
