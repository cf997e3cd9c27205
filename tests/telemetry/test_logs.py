import pytest
import sqlalchemy as sa

from executor.telemetry.logs import describe_exception


def test_a_failure_deep_in_a_library_shows_the_callers_line_and_no_message():
    with (
        sa.create_engine("sqlite://", poolclass=sa.NullPool).connect() as db,
        pytest.raises(sa.exc.DBAPIError) as raised,
    ):
        db.execute(sa.text("SELECT * FROM hunter2"))
    described = describe_exception(raised.value)
    assert len(described["raised_at"]) > 5 and described["raised_at"][0].startswith(__file__)
    assert "hunter2" not in str(described)


def test_a_recursion_is_logged_in_a_few_lines():
    def again():
        again()

    with pytest.raises(RecursionError) as raised:
        again()
    assert len(describe_exception(raised.value)["raised_at"]) == 2
